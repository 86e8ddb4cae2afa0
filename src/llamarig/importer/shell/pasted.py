"""Undoes what forums, editors and terminals do to a command."""

import html
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from llamarig.importer.shell.words import ARRAY_START, Style

SERVER_NAME = r"""(?:llama[-_]server|(?<![\w.-])llama(?:\.exe)?["']?[ \t]+server?)"""
SERVER = re.compile(rf"(?:^|[\s/\\\"'=]){SERVER_NAME}\b")
STARTS_WITH_A_SERVER = re.compile(rf"(?:\S*[/\\\"'=])?{SERVER_NAME}\b")
FLAG_FIRST = re.compile(r"""["']?--?[A-Za-z][\w.-]*["']?(?:[\s=]|$)(?!\s*:)""")
CONTINUED = re.compile(r"(?:\\|\s(?P<windows>[`^]))(?:\s+#.*)?\s*$")
STRANDED_CONTINUATION = re.compile(r"\s[\\`^]\s+(?=-)")  # in the middle of a line that was joined in the copy
PROMPT = re.compile(
    r"^\s*(?:\(\S+\) )?(?:"  # (venv)
    r"PS(?: [^>]*)?>"  # PowerShell's
    r"|[A-Za-z]:\\[^>\s]*>"  # C:\llama>
    r"|\[?[\w.-]+@[^$#%]*[$#%]"  # me@box:~$
    r"|~\S*\s?[$#]"  # ~/llama $
    r"|[$%\u276f\u279c>](?=\s)"  # a bare sign
    r")\s*"
)
WINDOWS_SYNTAX = re.compile(
    r"\.exe\b"
    r"""|(?:^|[\s"'=])(?:[A-Za-z]:|\.)\\\w"""  # C:\models, .\build
    r"|%\w\w+%|%~dp0"
    r"|^\$[\w:]+\s*="  # $env:NAME =
    r"|^(?i:set) (?!-)"
)
POWERSHELL_COMMENT = re.compile(r"`\s*#[^`]*`")  # the kind that may stand inside a continued command
TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
LONG_DASH = re.compile(r"""(?<![^\s"'`])-?[\u2013\u2014]-?(\w)""")  # at the start of a word
FENCE = re.compile(r"(?m)^[ \t]*(?:```|~~~)[\w+-]*[ \t]*$")
INLINE_COMMAND = re.compile(  # `llama-server ...` in a sentence
    r"(?s)(?<![^\s(])(?P<ticks>`{1,3})"
    rf"(?P<command>(?=[^\s`#])[^`]*?{SERVER_NAME}\s[^`]*?[^\s`])"
    r"(?P=ticks)"
)
SIX_PLAIN_WORDS = re.compile(r"(?:\s[a-z]+[,.]?){6}")
QUOTED = re.compile(r"""\\["']|'[^']*'|"(?:\\.|[^"\\])*\"""")
VALUE_OPENING_QUOTE = re.compile(r"""(?:\s--?[A-Za-z][\w-]*[\s=]+|^(?:export )?\w+=)["']""")
HEREDOC = re.compile(r"""(?<!<)<<-?\s*(?P<quote>["'\\]?)(?P<end>[A-Za-z_]\w*)""")
RUNS_A_CONTAINER = re.compile(r"(?:docker|podman)\s+(?:container\s+)?(?:run|create)\s")
MAX_JOINED_LINES = 200
MAX_SKIPPED_LINES = 20  # blank lines and comments inside a command

_LOOKALIKES = str.maketrans(
    dict.fromkeys("\u201c\u201d\u201e\u2033", '"')
    | dict.fromkeys("\u2018\u2019\u201a\u2032", "'")
    | dict.fromkeys("\u00a0\u2007\u2009\u202f", " ")
    | dict.fromkeys("\u2010\u2011\u2212", "-")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad\0", "")
)


class Heredoc(NamedTuple):
    text: str
    expands: bool


class Statement(NamedTuple):
    line: int
    text: str
    style: Style
    heredoc: Heredoc | None = None


def blocks(text: str) -> Iterator[str]:
    """Yields Markdown's fenced blocks and the text between them, with HTML escapes, colours and typography undone."""
    if re.search(r"&(?:quot|#39|#x27);", text):
        text = html.unescape(text)
    text = TERMINAL_COLOUR.sub("", text).translate(_LOOKALIKES)
    text = LONG_DASH.sub(_with_plain_dashes, text)
    is_a_quotation = all(line.lstrip().startswith(">") for line in text.splitlines() if line.strip())
    if is_a_quotation:
        text = re.sub(r"(?m)^[ \t]*> ?", "", text)
    for block in FENCE.split(text):
        yield textwrap.dedent(INLINE_COMMAND.sub(r"\n\g<command>\n", block))


def _with_plain_dashes(match: re.Match[str]) -> str:
    """Replaces a long dash with one hyphen before a number, and with two before a flag."""
    first = match[1]
    return f"-{first}" if first.isdigit() else f"--{first}"


def statements(text: str) -> Iterator[Statement]:
    """Yields whole commands, joining their lines even if the continuation marks are missing or dangling."""
    text, heredocs = without_heredocs(text)
    lines = [PROMPT.sub("", POWERSHELL_COMMENT.sub("", line)).strip() for line in text.splitlines()]
    start = 0
    while start < len(lines):
        statement, start = _statement_at(lines, start)
        heredoc = next((heredocs[index] for index in range(statement.line, start) if index in heredocs), None)
        yield statement._replace(heredoc=heredoc)


def without_heredocs(text: str) -> tuple[str, dict[int, Heredoc]]:
    """Returns the text without the bodies of its heredocs, and those heredocs by the line that opens each."""
    lines = text.splitlines()
    stripped = [line.strip() for line in lines]
    last_line_with = {line: number for number, line in enumerate(stripped)}
    remaining: list[str] = []
    heredocs = {}
    index = 0
    while index < len(lines):
        remaining.append(lines[index])
        opening = None if is_comment(stripped[index]) else HEREDOC.search(lines[index])
        if opening and last_line_with.get(opening["end"], 0) > index:
            end = stripped.index(opening["end"], index + 1)
            heredocs[len(remaining) - 1] = Heredoc(
                "\n".join(lines[index + 1 : end]) + "\n", expands=not opening["quote"]
            )
            index = end
        index += 1
    return "\n".join(remaining) + "\n", heredocs


def _statement_at(lines: list[str], start: int) -> tuple[Statement, int]:
    """Returns the statement that begins on line `start`, and the line on which the next one begins."""
    joined = ""
    has_windows_mark = False
    index = start
    while True:
        line = lines[index]
        continued = None if is_comment(line) else CONTINUED.search(line)
        if continued:
            line = line[: continued.start()]
            if continued["windows"]:
                has_windows_mark = True
        joined += line
        following = _continuation_line(lines, index + 1, joined, continued=bool(continued))
        index = index + 1 if following is None else following
        if following is None or index - start > MAX_JOINED_LINES:
            break
        joined = _without_comment(joined) + " "
    style: Style = "windows" if has_windows_mark or WINDOWS_SYNTAX.search(joined) else "sh"
    return Statement(start, STRANDED_CONTINUATION.sub(" ", joined), style), index


def _continuation_line(lines: list[str], start: int, so_far: str, continued: bool) -> int | None:
    """Returns the line, from `start` on, on which the command continues, or None if it is complete."""
    if not so_far.strip() or is_comment(so_far):
        return None
    nearby = range(start, min(start + MAX_SKIPPED_LINES, len(lines)))
    following = next((index for index in nearby if lines[index] and not is_comment(lines[index])), None)
    if following is None:
        return None
    line = lines[following]
    blanks = lines[start:following].count("")
    has_more_flags = FLAG_FIRST.match(line) and (continued or blanks < 2) and not is_prose(line)
    if _is_unclosed(so_far) or has_more_flags:
        return following
    starts_another = SERVER.search(so_far) and STARTS_WITH_A_SERVER.match(line) and not RUNS_A_CONTAINER.search(so_far)
    return following if continued and not blanks and not starts_another else None


def is_prose(line: str) -> bool:
    return not is_comment(line) and bool(SIX_PLAIN_WORDS.search(_mask_quoted(_without_comment(line))))


def is_comment(line: str) -> bool:
    return bool(re.match(r"#|::|@?rem\b", line, re.IGNORECASE))


def _mask_quoted(text: str) -> str:
    """Replaces quoted text with as many underscores."""
    return QUOTED.sub(lambda match: "_" * len(match[0]), text)


def _without_comment(text: str) -> str:
    comment = re.search(r"""^[^"']*?\s#""", _mask_quoted(text))
    return text[: comment.end() - 1] if comment else text


def _is_unclosed(text: str) -> bool:
    """Returns whether the text ends inside an array or a quoted value. An apostrophe in prose does not count."""
    bare = _mask_quoted(_without_comment(text))
    if ARRAY_START.match(bare):
        return bare.count("(") > bare.count(")")
    return bool(VALUE_OPENING_QUOTE.search(bare))  # closed quotes are masked, so any that is left is open
