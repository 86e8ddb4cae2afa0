"""Rewrites PowerShell's syntax in sh syntax, which the script reader understands."""

import re
from collections.abc import Callable, Iterator

from llamarig.importer.shell import words

POWERSHELL_SYNTAX = re.compile(r"(?mi)^[ \t]*(?:(?:\[[\w\[\]]+\])?\$[\w:]+\s*=|param\s*\()")
STRING = r"""'(?:''|[^'\n])*'|"(?:`.|[^"`\n])*\""""
PARENTHESES = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
BLOCK_COMMENT = re.compile(r"(?s)<#.*?#>")
PARAMETERS = re.compile(rf"(?mi)^[ \t]*param\s*(?P<list>{PARENTHESES})")
PARAMETER = re.compile(
    rf"(?P<type>\[\w+\])?\s*\$(?P<name>\w+)(?:\s*=\s*(?P<value>(?:{STRING}|{PARENTHESES}|[^,\n#()])+))?"
)
ASSIGNED_CHOICE = re.compile(
    rf"(?P<target>\$[\w:]+\s*=)\s*(?P<test>if\s*{PARENTHESES})\s*\{{(?P<then>[^{{}}]*)\}}\s*else\s*\{{(?P<other>[^{{}}]*)\}}"
)
STRUCTURE = re.compile(
    rf"{STRING}|#.*|\$\{{[^{{}}]*\}}"
    rf"|(?P<closes>\}}\s*)?(?<![\w-])(?:(?P<keyword>if|elseif)\s*(?P<test>{PARENTHESES})|(?P<other>else|catch))\s*\{{"
    r"|(?P<brace>[{}])",
    re.IGNORECASE,
)
CAST = re.compile(r"\[(?:string|int|double|bool)(?:\[\])?\](?=\$)|\.ToString\(\)", re.IGNORECASE)
COMPARISON = re.compile(r"""(?P<left>\$[\w:]+)\s+(?P<op>-(?:eq|ne|gt|ge|lt|le))\s+["']?(?P<right>[\w.$-]*)["']?""")
CMDLET = re.compile(r"[A-Z][a-z]+-[A-Z]\w+|\[[\w.]+\]|@\{|\$\w+[.\[]|&")
START_PROCESS_OPTION = re.compile(
    r"-(Working|Redirect|NoNewWindow|WindowStyle|PassThru|Wait|Verb|FilePath|ArgumentList)\w*"
)

Split = Callable[[str], list[str]]  # splits text into words, and expands the script's variables


def recognises(text: str) -> bool:
    return bool(POWERSHELL_SYNTAX.search(text))


def to_sh(text: str) -> str:
    text = re.sub(r"\$\(\$(\w+)\)", r"${\1}", BLOCK_COMMENT.sub("", text))
    text = PARAMETERS.sub(lambda match: "\n".join(_default_assignments(match["list"])), text)
    text = ASSIGNED_CHOICE.sub(r"\g<test> { \g<target> \g<then> } else { \g<target> \g<other> }", CAST.sub("", text))
    closers: list[str] = []  # the sh text that closes each open brace
    text = STRUCTURE.sub(lambda match: _sh_keywords(match, closers), text)
    return re.sub(r"(?m)^[ \t]*throw\b.*", "exit", text)


def value(text: str, split: Split) -> list[str] | None:
    """Returns the words of an assigned value, or None if only running the script would give them."""
    text = text.strip()
    if inner := re.fullmatch(rf"@?({PARENTHESES})(?:\.Path|\.FullName)?", text):
        return value(inner[1][1:-1], split)
    if text.lower() in ("$false", "$null", "$true"):
        return ["true" if text.lower() == "$true" else ""]
    if path := re.fullmatch(r"(?is)(join|split|resolve)-path\s+(.*)", text):
        operands = [word for word in _items(path[2], split) if not word.startswith("-")]
        if path[1].lower() == "split":
            return [f"{operands[0]}/.." if operands and "\0" not in operands[0] else "."]
        return ["\\".join(operands)]
    return None if CMDLET.match(text) else _items(text, split)


def started_process(command: list[str]) -> list[str]:
    """Returns the command that a `Start-Process` command starts."""
    parts: dict[str, list[str]] = {"FilePath": []}
    current = parts["FilePath"]
    for word in command[1:]:
        if option := START_PROCESS_OPTION.fullmatch(word):
            current = parts.setdefault(option[1], [])
        elif word := word.removeprefix("@(").strip(",)"):
            current += words.split_windows(word) if re.match("-|server? -", word) else [word.strip('"')]
    return parts["FilePath"] + parts.get("ArgumentList", [])


def _items(text: str, split: Split) -> list[str]:
    def plain(match: re.Match[str]) -> str:
        if match[0] == ",":
            return " "
        if match[0].strip() == "+":
            return ""
        if match[0].startswith("("):
            inner = value(match[0], split)
            return "$(...)" if inner is None else " ".join("'{}'".format(word.replace("'", "''")) for word in inner)
        return match[0]

    return split(re.sub(rf"{STRING}|{PARENTHESES}|,|\s\+\s", plain, text))


def _default_assignments(parameters: str) -> Iterator[str]:
    without_attributes = re.sub(rf"(?m)\[\w+{PARENTHESES}\]|^[ \t]*#.*", "", parameters)
    for match in PARAMETER.finditer(without_attributes):
        if match["value"] or (match["type"] or "").lower() == "[switch]":
            yield f"${match['name']} = {match['value'] or '$false'}"


def _sh_keywords(match: re.Match[str], closers: list[str]) -> str:
    """Returns the sh text for a brace or the start of a branch. Strings and comments are returned unchanged."""
    keyword = (match["keyword"] or match["other"] or "").lower()
    if not keyword and not match["brace"]:
        return match[0]
    closer = closers.pop() if closers and (match["closes"] or match["brace"] == "}") else ""
    if not keyword:
        if match["brace"] == "{":
            closers.append("\n}\n")
        return closer or f"{match['brace']}\n"
    closers.append("\nfi\n")
    if keyword == "else":
        return "\nelse\n"
    if keyword == "elseif":
        return f"\nelif {_sh_test(match['test'])}; then\n"
    return f"{closer}\nif {'false' if keyword == 'catch' else _sh_test(match['test'])}; then\n"


def _sh_test(condition: str) -> str:
    """Returns the sh test for a condition. `[ -e unknown ]` stands for one that probably holds."""
    text = " ".join(condition.split())
    if re.fullmatch(PARENTHESES, text):
        return _sh_test(text[1:-1])
    if negated := re.fullmatch(rf"(?i)(?:-not|!) ?({PARENTHESES}|\S+)", text):
        return f"! {_sh_test(negated[1])}"
    if re.fullmatch(r"\$[\w:]+", text):
        return f'[ -n "{text}" ]'
    if empty := re.fullmatch(r"(?i)\[string\]::IsNullOr\w+\((\$[\w:]+)\)", text):
        return f'[ -z "{empty[1]}" ]'
    if compared := COMPARISON.fullmatch(text):
        operator = {"-eq": "=", "-ne": "!="}.get(compared["op"], compared["op"])
        right = {"$true": "true", "$false": "", "$null": ""}.get(compared["right"], compared["right"])
        return f'[ "{compared["left"]}" {operator} "{right}" ]'
    return "[ -e unknown ]"
