"""PowerShell's own syntax, put into the terms in which any script is read."""

import re
from collections.abc import Callable, Iterator

from llamarig.importer.shell import words

SIGNS = re.compile(r"(?mi)^[ \t]*(?:(?:\[[\w\[\]]+\])?\$[\w:]+\s*=|param\s*\()")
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
COMPARISON = re.compile(r"""(?P<left>\$[\w:]+)\s+(?P<how>-(?:eq|ne|gt|ge|lt|le))\s+["']?(?P<right>[\w.$-]*)["']?""")
CMDLET = re.compile(r"[A-Z][a-z]+-[A-Z]\w+|\[[\w.]+\]|@\{|\$\w+[.\[]|&")
OF_START_PROCESS = re.compile(
    r"-(Working|Redirect|NoNewWindow|WindowStyle|PassThru|Wait|Verb|FilePath|ArgumentList)\w*"
)

Split = Callable[[str], list[str]]  # into words, with the script's variables filled in


def recognises(text: str) -> bool:
    return bool(SIGNS.search(text))


def in_common_terms(text: str) -> str:
    text = re.sub(r"\$\(\$(\w+)\)", r"${\1}", BLOCK_COMMENT.sub("", text))
    text = PARAMETERS.sub(lambda found: "\n".join(_defaults(found["list"])), text)
    text = ASSIGNED_CHOICE.sub(r"\g<test> { \g<target> \g<then> } else { \g<target> \g<other> }", CAST.sub("", text))
    closers: list[str] = []  # what each open brace will end with
    text = STRUCTURE.sub(lambda found: _keywords(found, closers), text)
    return re.sub(r"(?m)^[ \t]*throw\b.*", "exit", text)


def value(text: str, split: Split) -> list[str] | None:
    """Of what is assigned. Nothing, where only running it would tell."""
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
    """The command that `Start-Process` starts."""
    parts: dict[str, list[str]] = {"FilePath": []}
    current = parts["FilePath"]
    for word in command[1:]:
        if option := OF_START_PROCESS.fullmatch(word):
            current = parts.setdefault(option[1], [])
        elif word := word.removeprefix("@(").strip(",)"):
            current += words.on_windows(word) if re.match("-|server? -", word) else [word.strip('"')]
    return parts["FilePath"] + parts.get("ArgumentList", [])


def _items(text: str, split: Split) -> list[str]:
    def plain(found: re.Match[str]) -> str:
        if found[0] == ",":
            return " "
        if found[0].strip() == "+":
            return ""
        if found[0].startswith("("):
            inner = value(found[0], split)
            return "$(...)" if inner is None else " ".join("'{}'".format(each.replace("'", "''")) for each in inner)
        return found[0]

    return split(re.sub(rf"{STRING}|{PARENTHESES}|,|\s\+\s", plain, text))


def _defaults(parameters: str) -> Iterator[str]:
    without_attributes = re.sub(rf"(?m)\[\w+{PARENTHESES}\]|^[ \t]*#.*", "", parameters)
    for found in PARAMETER.finditer(without_attributes):
        if found["value"] or (found["type"] or "").lower() == "[switch]":
            yield f"${found['name']} = {found['value'] or '$false'}"


def _keywords(found: re.Match[str], closers: list[str]) -> str:
    """For a brace, or the start of a branch. Strings and comments stay."""
    keyword = (found["keyword"] or found["other"] or "").lower()
    if not keyword and not found["brace"]:
        return found[0]
    closer = closers.pop() if closers and (found["closes"] or found["brace"] == "}") else ""
    if not keyword:
        if found["brace"] == "{":
            closers.append("\n}\n")
        return closer or f"{found['brace']}\n"
    closers.append("\nfi\n")
    if keyword == "else":
        return "\nelse\n"
    if keyword == "elseif":
        return f"\nelif {_test(found['test'])}; then\n"
    return f"{closer}\nif {'false' if keyword == 'catch' else _test(found['test'])}; then\n"


def _test(written: str) -> str:
    text = " ".join(written.split())
    if re.fullmatch(PARENTHESES, text):
        return _test(text[1:-1])
    if negated := re.fullmatch(rf"(?i)(?:-not|!) ?({PARENTHESES}|\S+)", text):
        return f"! {_test(negated[1])}"
    if re.fullmatch(r"\$[\w:]+", text):
        return f'[ -n "{text}" ]'
    if empty := re.fullmatch(r"(?i)\[string\]::IsNullOr\w+\((\$[\w:]+)\)", text):
        return f'[ -z "{empty[1]}" ]'
    if compared := COMPARISON.fullmatch(text):
        how = {"-eq": "=", "-ne": "!="}.get(compared["how"], compared["how"])
        right = {"$true": "true", "$false": "", "$null": ""}.get(compared["right"], compared["right"])
        return f'[ "{compared["left"]}" {how} "{right}" ]'
    return "[ -e unknown ]"
