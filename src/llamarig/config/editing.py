"""Changes values in a YAML file, and leaves every other byte as the user typed it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import yamlfile

KeyPath = tuple[str, ...]

INDENT = 2


def write(file: Path, changes: Mapping[KeyPath, Any]) -> None:
    rewrite(file, lambda text: _set_values(text, changes, file.name))


def check(file: Path, changes: Mapping[KeyPath, Any]) -> None:
    """Raises if `write` would refuse the changes."""
    _set_values(yamlfile.decode(_content(file), file.name), changes, file.name)


def _set_values(text: str, changes: Mapping[KeyPath, Any], name: str) -> str:
    for path, value in changes.items():
        text = set_value(text, path, value, name)
    return text


def rewrite(file: Path, change: Callable[[str], str]) -> None:
    """Applies a change to the file's text, and keeps its encoding and line endings. Creates a missing file."""
    raw = _content(file)
    text = change(yamlfile.decode(raw, file.name))
    encoding = yamlfile.encoding(raw)
    before = raw.decode(encoding)
    if "\r" in before:
        text = text.replace("\n", "\r\n")
    if before.startswith(yamlfile.BOM):
        text = yamlfile.BOM + text
    mode = file.stat().st_mode & 0o777 if file.exists() else 0o644
    files.write_atomic(file.resolve(), text, mode, encoding)


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def set_value(text: str, path: KeyPath, value: Any, name: str) -> str:
    """Returns the text with one value set. Raises if anything else would change too, as through an anchor."""
    expected = _with_value(_comparable(text, name), path, yaml.safe_load(flow(value)))
    if yamlfile.parse(text, name, is_shared=True) is None:  # it may have comments
        edited = _insert_after_line(text, len(text.rstrip()), _block(path, value, 0)).lstrip("\n")
        edited = edited.removesuffix("\n") + "\n"
    else:
        edited = _edit(text, yaml.compose(text, yaml.SafeLoader), path, value)
    try:
        if _comparable(edited, name) == expected:
            return edited
    except InputError:
        pass
    raise InputError(
        f"{name}: {'.'.join(path)} is written in a way that llamarig cannot change safely.", "Change it by hand."
    )


def flow(value: Any) -> str:
    """Returns the value as YAML on one line."""
    # The value goes inside a list, since a bare scalar would be followed by the mark that ends a document.
    dumped = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6, allow_unicode=True)
    return dumped.strip().removeprefix("[").removesuffix("]")


def path_at(tree: Any, where: str, name: str) -> KeyPath:
    """Returns the path to the key with that name on that line, or an empty path if there is none."""
    if not isinstance(tree, dict):
        return ()
    for key, value in tree.items():
        if key == name and yamlfile.where(key) == where:
            return (str(key),)
        if inner := path_at(value, where, name):
            return (str(key), *inner)
    return ()


def _comparable(text: str, name: str) -> Any:
    return _without_encrypted(yamlfile.plain(yamlfile.parse(text, name, is_shared=True)))


def _without_encrypted(tree: Any) -> Any:
    """Replaces each encrypted value with its text, since an edit may move the value to another line."""
    if isinstance(tree, dict):
        return {key: _without_encrypted(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_without_encrypted(item) for item in tree]
    return tree.text if isinstance(tree, yamlfile.Encrypted) else tree


def _with_value(tree: Any, path: Sequence[str], value: Any) -> Any:
    """Returns a copy of the tree that has the value at that path."""
    if not path:
        return value
    tree = copy.copy(tree) if isinstance(tree, dict) else {}
    tree[path[0]] = _with_value(tree.get(path[0]), path[1:], value)
    return tree


def _edit(text: str, node: yaml.Node | None, path: Sequence[str], value: Any) -> str:
    if not isinstance(node, yaml.MappingNode):
        return text  # the caller's comparison then refuses the edit
    first, *rest = path
    for key, inner in reversed(node.value):  # if a key is repeated, the last one counts
        if key.value != first:
            continue
        if rest and inner.tag != yamlfile.NULL_TAG:
            return _edit(text, inner, rest, value)
        if rest and _is_blank(inner) and not node.flow_style:
            return _insert_after_line(text, inner.end_mark.index, _block(rest, value, key.start_mark.column + INDENT))
        return _replace(text, inner, _with_value({}, rest, value))
    return _add_key(text, node, path, value)


def _is_blank(node: yaml.Node) -> bool:
    """Returns whether the node has no text, like the value in `key:`."""
    return bool(node.start_mark.index == node.end_mark.index)


def _replace(text: str, node: yaml.Node, value: Any) -> str:
    space = " " if _is_blank(node) else ""
    return text[: node.start_mark.index] + space + flow(value) + text[node.end_mark.index :]


def _add_key(text: str, mapping: yaml.MappingNode, path: Sequence[str], value: Any) -> str:
    if not mapping.flow_style:
        first_key, _ = mapping.value[0]
        return _insert_after_line(text, _end_of(mapping), _block(path, value, first_key.start_mark.column))
    entry = flow(_with_value({}, path, value)).removeprefix("{").removesuffix("}")
    if not mapping.value:
        closing_brace = mapping.end_mark.index - 1
        return text[:closing_brace] + entry + text[closing_brace:]
    _, last_value = mapping.value[-1]
    end = last_value.end_mark.index
    return f"{text[:end]}, {entry}{text[end:]}"


def _block(path: Sequence[str], value: Any, column: int) -> str:
    """Returns block-style YAML for the path and the value, with each key indented below the one before."""
    lines = []
    for key in path:
        lines.append(" " * column + f"{flow(key)}:")
        column += INDENT
    return "\n".join(lines) + f" {flow(value)}"


def _end_of(node: yaml.Node) -> int:
    """Returns where the node's last value ends. A block's end mark lies past the comments of what follows."""
    if isinstance(node, yaml.MappingNode) and not node.flow_style:
        _, last_value = node.value[-1]
        return _end_of(last_value)
    if isinstance(node, yaml.SequenceNode) and not node.flow_style:
        return _end_of(node.value[-1])
    end = int(node.end_mark.index)
    if isinstance(node, yaml.ScalarNode) and node.style in ("|", ">"):  # it ends after its last newline
        return end - 1
    return end


def _insert_after_line(text: str, position: int, lines: str) -> str:
    end = text.find("\n", position)
    if end < 0:
        end = len(text)
    return f"{text[:end]}\n{lines}{text[end:]}"
