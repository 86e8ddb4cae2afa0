"""Rewrites the branches of cmd's batch files in sh syntax, which the script reader understands."""

import re

BATCH_SYNTAX = re.compile(r"(?mi)^[ \t]*(?:@echo off|setlocal|set \"?\w+=)")
OPERAND = r'(?:"[^"]*"|[^\s"=]+)'
IF = re.compile(
    rf"if\s+(?:/i\s+)?(?P<not>not\s+)?"
    rf"(?:defined\s+(?P<name>\w+)|exist\s+{OPERAND}|(?P<failed>errorlevel\s+\d+)"
    rf"|(?P<left>{OPERAND})\s*(?P<operator>==|equ|neq|[gl]eq|gtr|lss)\s*(?P<right>{OPERAND}))\s+(?P<command>.+)",
    re.IGNORECASE,
)
ELSE = re.compile(r"\)\s*else\s+(?P<rest>.+)", re.IGNORECASE)
COMPARISONS = {"==": "=", "equ": "=", "neq": "!=", "geq": "-ge", "leq": "-le", "gtr": "-gt", "lss": "-lt"}


def recognises(text: str) -> bool:
    return bool(BATCH_SYNTAX.search(text))


def to_sh(text: str) -> str:
    closers: list[str] = []  # the sh keyword that closes each open bracket
    text = re.sub(r"!(\w+)!", r"%\1%", text)
    return "\n".join(_convert_line(line.strip(), closers) for line in text.splitlines())


def _convert_line(line: str, closers: list[str]) -> str:
    if closers and line == ")":
        return closers.pop()
    if closers and (else_line := ELSE.fullmatch(line)):
        chained = IF.fullmatch(else_line["rest"])
        return f"elif {_sh_test(chained)}; then" if chained else "else"
    branch = IF.fullmatch(line)
    if line.endswith(" (") and not line.lower().startswith(("echo", "rem", "::")):
        closers.append("fi")
        return f"if {_sh_test(branch) if branch else '[ -e unknown ]'}; then"
    if not branch or line.endswith("^"):
        return line
    command = re.sub(r"^\((.*)\)$", r"\1", branch["command"])
    then, *others = re.split(r"(?i)\)\s*else\s*\(", command, maxsplit=1)
    return "\n".join([f"if {_sh_test(branch)}; then", then, *(f"else\n{other}" for other in others), "fi"])


def _sh_test(branch: re.Match[str]) -> str:
    """Returns the sh test for an `if`. `[ -e unknown ]` stands for a condition that probably holds."""
    if branch["name"]:
        test = f'[ -n "${branch["name"]}" ]'
    elif branch["operator"] and "errorlevel" not in branch["left"].lower():
        left, right = (re.sub(r"%~?(\d|\w+(?=%))%?", r"${\1}", branch[side].strip('"')) for side in ("left", "right"))
        test = f'[ "{left}" {COMPARISONS[branch["operator"].lower()]} "{right}" ]'
    elif branch["failed"] or (branch["operator"] or "").lower() not in ("", "==", "equ"):
        test = "! [ -e unknown ]"
    else:
        test = "[ -e unknown ]"
    return f"! {test}" if branch["not"] else test
