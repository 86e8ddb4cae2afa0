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
FOR_WINDOWS = re.compile(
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
QUOTE_AT_A_VALUE = re.compile(r"""(?:\s--?[A-Za-z][\w-]*[\s=]+|^(?:export )?\w+=)["']""")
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
    """Markdown's fenced blocks, and the text between them."""
    if re.search(r"&(?:quot|#39|#x27);", text):
        text = html.unescape(text)
    text = TERMINAL_COLOUR.sub("", text).translate(_LOOKALIKES)
    text = LONG_DASH.sub(_with_plain_dashes, text)
    is_a_quotation = all(line.lstrip().startswith(">") for line in text.splitlines() if line.strip())
    if is_a_quotation:
        text = re.sub(r"(?m)^[ \t]*> ?", "", text)
    for block in FENCE.split(text):
        yield textwrap.dedent(INLINE_COMMAND.sub(r"\n\g<command>\n", block))


def _with_plain_dashes(found: re.Match[str]) -> str:
    """A negative number had one, and a flag two."""
    first = found[1]
    return f"-{first}" if first.isdigit() else f"--{first}"


def statements(text: str) -> Iterator[Statement]:
    """Whole commands. Continuations may be lost or left dangling."""
    text, heredocs = without_heredocs(text)
    lines = [PROMPT.sub("", POWERSHELL_COMMENT.sub("", line)).strip() for line in text.splitlines()]
    start = 0
    while start < len(lines):
        statement, start = _statement_at(lines, start)
        heredoc = next((heredocs[at] for at in range(statement.line, start) if at in heredocs), None)
        yield statement._replace(heredoc=heredoc)


def without_heredocs(text: str) -> tuple[str, dict[int, Heredoc]]:
    """And those, by the line that opens each."""
    lines = text.splitlines()
    stripped = [line.strip() for line in lines]
    last_line_with = {line: at for at, line in enumerate(stripped)}
    kept: list[str] = []
    heredocs = {}
    at = 0
    while at < len(lines):
        kept.append(lines[at])
        opening = None if is_comment(stripped[at]) else HEREDOC.search(lines[at])
        if opening and last_line_with.get(opening["end"], 0) > at:
            end = stripped.index(opening["end"], at + 1)
            heredocs[len(kept) - 1] = Heredoc("\n".join(lines[at + 1 : end]) + "\n", expands=not opening["quote"])
            at = end
        at += 1
    return "\n".join(kept) + "\n", heredocs


def _statement_at(lines: list[str], start: int) -> tuple[Statement, int]:
    """With the line on which the next one begins."""
    joined = ""
    has_windows_mark = False
    at = start
    while True:
        line = lines[at]
        continued = None if is_comment(line) else CONTINUED.search(line)
        if continued:
            line = line[: continued.start()]
            if continued["windows"]:
                has_windows_mark = True
        joined += line
        following = _next_part(lines, at + 1, joined, continued=bool(continued))
        at = at + 1 if following is None else following
        if following is None or at - start > MAX_JOINED_LINES:
            break
        joined = _without_comment(joined) + " "
    style: Style = "windows" if has_windows_mark or FOR_WINDOWS.search(joined) else "sh"
    return Statement(start, STRANDED_CONTINUATION.sub(" ", joined), style), at


def _next_part(lines: list[str], at: int, so_far: str, continued: bool) -> int | None:
    """The line on which this command goes on."""
    if not so_far.strip() or is_comment(so_far):
        return None
    nearby = range(at, min(at + MAX_SKIPPED_LINES, len(lines)))
    following = next((each for each in nearby if lines[each] and not is_comment(lines[each])), None)
    if following is None:
        return None
    line = lines[following]
    blanks = lines[at:following].count("")
    has_more_flags = FLAG_FIRST.match(line) and (continued or blanks < 2) and not is_prose(line)
    if _is_open(so_far) or has_more_flags:
        return following
    starts_another = SERVER.search(so_far) and STARTS_WITH_A_SERVER.match(line) and not RUNS_A_CONTAINER.search(so_far)
    return following if continued and not blanks and not starts_another else None


def is_prose(line: str) -> bool:
    return not is_comment(line) and bool(SIX_PLAIN_WORDS.search(_unquoted(_without_comment(line))))


def is_comment(line: str) -> bool:
    return bool(re.match(r"#|::|@?rem\b", line, re.IGNORECASE))


def _unquoted(text: str) -> str:
    """With blanks in place of what is quoted."""
    return QUOTED.sub(lambda found: "_" * len(found[0]), text)


def _without_comment(text: str) -> str:
    comment = re.search(r"""^[^"']*?\s#""", _unquoted(text))
    return text[: comment.end() - 1] if comment else text


def _is_open(text: str) -> bool:
    """An array or a quotation that goes on. An apostrophe in prose is neither."""
    bare = _unquoted(_without_comment(text))
    if ARRAY_START.match(bare):
        return bare.count("(") > bare.count(")")
    return bool(QUOTE_AT_A_VALUE.search(bare))  # whole quotations are blanked, so this one is not closed
