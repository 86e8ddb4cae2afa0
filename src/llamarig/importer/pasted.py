"""Undoes what forums, editors and terminals do to a command."""

import html
import re
import textwrap
from collections.abc import Iterator

SERVER = re.compile(r"(?:^|[\s/\\\"'=])llama[-_]server\b")
FLAG_FIRST = re.compile(r"""["']?--?[A-Za-z][\w.-]*["']?(?:[\s=]|$)(?!\s*:)""")
CONTINUED = re.compile(r"(?:(\\)|\s([`^]))(?:\s+#.*)?\s*$")
PROMPT = re.compile(
    r"^\s*(?:\(\S+\) )?(?:PS(?: [^>]*)?>|[A-Za-z]:\\[^>\s]*>|\[?[\w.-]+@[^$#%]*[$#%]"
    r"|~\S*\s?[$#]|[$%\u276f\u279c>](?=\s))\s*"
)
MAX_JOINED_LINES = 200

_LOOKALIKES = str.maketrans(
    dict.fromkeys("\u201c\u201d\u201e\u2033", '"')
    | dict.fromkeys("\u2018\u2019\u201a\u2032", "'")
    | dict.fromkeys("\u00a0\u2007\u2009\u202f", " ")
    | dict.fromkeys("\u2010\u2011\u2212", "-")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad\0", "")
)


def blocks(text: str) -> Iterator[str]:
    """Markdown's fenced blocks, and the text between them."""
    if re.search(r"&(?:quot|#39|#x27);", text):
        text = html.unescape(text)
    text = re.sub(r"\x1b\[[0-9;]*m", "", text).translate(_LOOKALIKES)
    text = re.sub(
        r"""(?<![^\s"'`])-?[\u2013\u2014]-?(\w)""", lambda found: ("-" if found[1].isdigit() else "--") + found[1], text
    )
    if all(line.lstrip().startswith(">") for line in text.splitlines() if line.strip()):
        text = re.sub(r"(?m)^[ \t]*> ?", "", text)
    for block in re.split(r"(?m)^[ \t]*(?:```|~~~)[\w+-]*[ \t]*$", text):
        inline = re.sub(r"(?s)(?<![^\s(])(`{1,3})((?=[^\s`#])[^`]*?llama[-_]server\s[^`]*?[^\s`])\1", "\n\\2\n", block)
        yield textwrap.dedent(inline)


def statements(text: str) -> Iterator[tuple[int, str, bool]]:
    """Whole commands, with their line and whether they are for Windows. Continuations may be lost or left dangling."""
    lines = [PROMPT.sub("", re.sub(r"`\s*#[^`]*`", "", line)).strip() for line in text.splitlines()]
    at = 0
    while at < len(lines):
        start, joined, marks = at, "", ""
        while at < len(lines):
            continued = CONTINUED.search(lines[at])
            mark = (continued[1] or continued[2]) if continued and not _is_comment(lines[at]) else ""
            joined += lines[at][: continued.start()] if continued and mark else lines[at]
            marks, following = marks + mark, _next_part(lines, at + 1, joined, bool(mark))
            at = following or at + 1
            if not following or at - start > MAX_JOINED_LINES:
                break
            joined = _without_comment(joined) + " "
        windows = bool(
            set(marks) & set("`^")
            or re.search(r"\.exe\b|(?:^|[\s\"'=])(?:[A-Za-z]:|\.)\\\w|%\w\w+%|^\$[\w:]+\s*=|^(?i:set) ", joined)
        )
        yield start, re.sub(r"\s[\\`^]\s+(?=-)", " ", joined), windows


def _next_part(lines: list[str], at: int, so_far: str, continued: bool) -> int:
    """The line on which this command goes on, or 0."""
    if not so_far.strip() or _is_comment(so_far):
        return 0
    following = next(
        (each for each in range(at, min(at + 20, len(lines))) if lines[each] and not _is_comment(lines[each])), 0
    )
    if not following:
        return 0
    blanks, line = lines[at:following].count(""), lines[following]
    if _is_open(so_far) or (FLAG_FIRST.match(line) and (blanks < 2 or continued) and not is_prose(line)):
        return following
    another = SERVER.search(so_far) and SERVER.search(line.split()[0])
    return following if continued and not blanks and not another else 0


def is_prose(line: str) -> bool:
    return not _is_comment(line) and bool(re.search(r"(?:\s[a-z]+[,.]?){6}", _unquoted(_without_comment(line))))


def _is_comment(line: str) -> bool:
    return bool(re.match(r"#|::|@?rem\b", line, re.IGNORECASE))


def _unquoted(text: str) -> str:
    """With blanks in place of what is quoted."""
    return re.sub(r"""\\["']|'[^']*'|"(?:\\.|[^"\\])*\"""", lambda found: "_" * len(found[0]), text)


def _without_comment(text: str) -> str:
    comment = re.search(r"""^[^"']*?\s#""", _unquoted(text))
    return text[: comment.end() - 1] if comment else text


def _is_open(text: str) -> bool:
    """An array or a quotation that goes on. An apostrophe in prose is neither."""
    bare = _unquoted(_without_comment(text))
    if re.match(r"(?:declare -a |local )?\$?\w+\s*\+?=\s*@?\(", bare):
        return ")" not in bare
    return bool(re.search(r"""(?:\s--?[A-Za-z][\w-]*[\s=]+|^(?:export )?\w+=)["']""", bare))
