"""Reads YAML as people save it. Scalars stay the text that was typed, and everything knows its line."""

import codecs
import contextlib
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from llamarig.common.errors import InputError

MAX_BYTES = 2**20
BOM = "\ufeff"
MAX_DEPTH = 40
MAX_NODES = 200_000  # with aliases expanded

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD = "tag:yaml.org,2002:"
NULL_TAG = _STANDARD + "null"
UNSAFE_TAG = "!unsafe"  # Ansible's word for a value that is no template
_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one of them begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_PRINTABLE = r"[^\t\n\x20-\x7e\x85\xa0-\ufffd\U00010000-\U0010ffff]"  # slow to compile, and seldom used


class Secrecy(enum.IntEnum):
    NONE = 0
    PRIVATE = 1  # it comes from outside the repository
    SECRET = 2  # it does, and nobody may see it either


class Text(str):
    """A scalar, as it was typed. YAML would turn the commit 1234e56 into a number, and the ref 0.10 into 0.1."""

    tag = _STANDARD + "str"
    where = ""
    is_literal = False  # if set, it is never expanded as a template
    secrecy = Secrecy.NONE

    def changed(self, text: str | None = None, **attributes: Any) -> "Text":
        copy = Text(self if text is None else text)
        vars(copy).update(vars(self), **attributes)
        return copy

    @property
    def value(self) -> Any:
        """The value that a YAML loader would make of the text."""
        if self.tag.removeprefix(_STANDARD) in ("int", "float", "bool"):
            with contextlib.suppress(ValueError, KeyError):
                return yaml.SafeLoader("").construct_object(yaml.ScalarNode(self.tag, str(self)))
        return str(self)


@dataclass(frozen=True)
class Encrypted:
    """A value or a whole file from Ansible's vault."""

    text: str = field(repr=False)
    where: str
    variable: str = ""  # set where this stands for one variable of an encrypted file


class Table(dict[str, Any]):
    """A mapping whose keys are Texts."""

    where = ""


def load(path: Path, name: str = "", is_shared: bool = False) -> Any:
    name = name or str(path)
    text = read(path, name)
    return Encrypted(text, name) if is_encrypted(text) else parse(text, name, is_shared)


def is_encrypted(text: str) -> bool:
    return text.startswith("$ANSIBLE_VAULT;")


def read(path: Path, name: str) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), name)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}.", "Check the path and its permissions.") from None


def decode(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} is larger than {MAX_BYTES // 2**20} MiB.", "Check that it is the right file.")
    try:
        text = data.decode(encoding(data)).removeprefix(BOM)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: this is neither UTF-8 nor UTF-16.", "Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a")


def encoding(data: bytes) -> str:
    """Detects the encoding by YAML's rules. Decoding with it leaves a byte order mark in the text."""
    for mark, codec in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return codec
    if data[:1] == b"\0":
        return "utf-16-be"
    if data[1:2] == b"\0":
        return "utf-16-le"
    return "utf-8"


def parse(text: str, name: str, is_shared: bool = False) -> Any:
    """Parses YAML into Tables, lists, Texts and None. A file shared with Ansible may repeat other tools' keys."""
    # These undo what a copy from a web page brings along: Markdown's fence, and a no-break space after a key.
    text = re.sub(r"(?s)\A(\s*)```\w*(\n.*\n)```\s*\Z", r"\1\2", text)
    text = re.sub(r"(?m)^( *(?:- )?[\w./-]+:)\xa0", r"\1 ", text)
    try:
        _refuse_deep_nesting(text, name)
        documents = [node for node in yaml.compose_all(text, _LOADER) if node.value != ""]
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, name) from None
    if len(documents) > 1:
        raise InputError(f"{name}:{documents[1].start_mark.line + 1}: a second document.", "Remove the `---`.")
    return _Builder(name).build(documents[0], 0, is_shared) if documents else None


def plain(tree: Any) -> Any:
    """Returns the tree as an ordinary YAML loader would give it."""
    if isinstance(tree, dict):
        return {str(key): plain(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [plain(item) for item in tree]
    return tree.value if isinstance(tree, Text) else tree


def text_at(text: str, place: str, kind: str = "str") -> Text:
    scalar = Text(text)
    scalar.where, scalar.tag = place, _STANDARD + kind
    return scalar


def tree_at(value: Any, place: str) -> Any:
    """Converts a plain value to a tree, as if it were written at that place."""
    if isinstance(value, dict):
        table = Table({text_at(str(key), place): tree_at(item, place) for key, item in value.items()})
        table.where = place
        return table
    if isinstance(value, list | tuple):
        return [tree_at(item, place) for item in value]
    kind = type(value).__name__ if isinstance(value, int | float) else "str"
    return None if value is None else text_at(str(value), place, kind)


def set_attributes(tree: Any, **attributes: Any) -> Any:
    """Sets the attributes on each Text value of the tree, in place. Returns the tree."""
    if isinstance(tree, Text):
        vars(tree).update(attributes)
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            set_attributes(item, **attributes)
    return tree


def where(*candidates: object) -> str:
    """Returns the file and line of the first candidate that has them."""
    for candidate in candidates:
        if isinstance(candidate, Text | Table | Encrypted) and candidate.where:
            return candidate.where
    return ""


def where_key(mapping: dict[Any, Any], key: object) -> str:
    """Returns the file and line of the mapping's key that equals this one."""
    return where(*(candidate for candidate in mapping if candidate == key))


def is_rig_key(key: str) -> bool:
    """Returns whether the key is a rig_ variable. A misspelt prefix counts, so that it can be reported."""
    return key.lower().startswith(("rig_", "rig-"))


def _holds_rig_key(tree: Any) -> bool:
    return isinstance(tree, dict) and any(is_rig_key(key) or _holds_rig_key(item) for key, item in tree.items())


def _refuse_deep_nesting(text: str, name: str) -> None:
    """Raises if the text nests too deeply. It counts parser events, as the composer would overflow its stack."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{name}:{line}: nested over {MAX_DEPTH} deep.", "Flatten it.")


def _syntax_error(error: yaml.YAMLError, text: str, name: str) -> InputError:
    if isinstance(error, yaml.reader.ReaderError):
        match = re.search(_NOT_PRINTABLE, text)
        line = text.count("\n", 0, match.start() if match else 0) + 1
        return InputError(f"{name}:{line}: a control character.", "Remove it, and save the file as text.")
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None) or error
    lines = text.split("\n")
    number = min(mark.line if mark else 0, len(lines) - 1)
    if re.match(r" *[\t\xa0]", lines[number]):
        return InputError(f"{name}:{number + 1}: indented with a tab or a no-break space.", "Indent with spaces.")
    remedy = "Check the indentation, and quote a value that holds ': ', ' #' or brackets."
    return InputError(f"{name}:{number + 1}: not valid YAML: {problem}.", remedy)


class _Builder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes = 0

    def build(self, node: yaml.Node, depth: int, may_repeat: bool) -> Any:
        self._nodes += 1
        place = f"{self._name}:{node.start_mark.line + 1}"
        if self._nodes > MAX_NODES or depth > MAX_DEPTH:
            raise InputError(
                f"{place}: with its aliases expanded, it has over {MAX_NODES} values or {MAX_DEPTH} levels.",
                "Look for an alias that refers to itself or to other aliases.",
            )
        if node.tag == UNSAFE_TAG:
            return set_attributes(self._untagged(node, place, depth, may_repeat), is_literal=True)
        return self._untagged(node, place, depth, may_repeat)

    def _untagged(self, node: yaml.Node, place: str, depth: int, may_repeat: bool) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1, may_repeat) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            table = Table(self._entries(node, depth + 1, may_repeat))
            table.where = place
            return table
        if node.tag.startswith("!vault"):
            return Encrypted(node.value, place)
        return None if node.tag == NULL_TAG else self._text(node)

    def _text(self, node: yaml.Node) -> Text:
        text = Text(node.value)
        text.tag = node.tag
        text.where = f"{self._name}:{node.start_mark.line + 1}"
        return text

    def _entries(self, node: yaml.MappingNode, depth: int, may_repeat: bool) -> Iterator[tuple[str, Any]]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = self._text(key_node)
            is_foreign = may_repeat and not is_rig_key(key)
            value = self.build(value_node, depth, is_foreign)
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{key.where}: a key must be plain text.", "Quote a value that starts with '{'.")
            if key.tag == _STANDARD + "merge":
                sources = value if isinstance(value, list) else [value]
                for source in sources:
                    if not isinstance(source, dict):
                        raise InputError(f"{key.where}: `<<` takes mappings.", "Point it at a mapping's anchor.")
                    merged = source | merged
            elif key in own and (not is_foreign or _holds_rig_key(own[key])):
                first = where_key(own, key)
                raise InputError(f"{key.where}: '{key}' is repeated; it is also at {first}.", "Keep one of them.")
            else:
                own.pop(key, None)  # so that the key knows the line that counts
                own[key] = value
        yield from ((key, value) for key, value in merged.items() if key not in own)
        yield from own.items()
