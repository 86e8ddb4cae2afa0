"""Changes values in a YAML file, and leaves every other byte as the user typed it."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import yamlfile

KeyPath = tuple[str, ...]


def write(file: Path, changes: Mapping[KeyPath, Any]) -> None:
    raw = file.read_bytes()
    text = yamlfile.decode(raw, file.name)
    for path, value in changes.items():
        text = changed(text, path, value, file.name)
    encoding = yamlfile.encoding(raw)
    before = raw.decode(encoding)
    if "\r" in before:
        text = text.replace("\n", "\r\n")
    if before.startswith(yamlfile.BOM):
        text = yamlfile.BOM + text
    files.write_atomic(file.resolve(), text, file.stat().st_mode & 0o777, encoding)


def changed(text: str, path: KeyPath, value: Any, name: str) -> str:
    """Refuses where that would change more than the one value, as through an anchor."""
    expected = _with(_comparable(text, name), path, yaml.safe_load(flow(value)))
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
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6, allow_unicode=True).strip()[
        1:-1
    ]


def path_at(tree: Any, where: str, name: str) -> KeyPath:
    """Of the key with that name on that line; empty where there is none."""
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key == name and yamlfile.where(key) == where:
            return (str(key),)
        if inner := path_at(value, where, name):
            return (str(key), *inner)
    return ()


def _comparable(text: str, name: str) -> Any:
    def opened(tree: Any) -> Any:
        if isinstance(tree, dict):
            return {key: opened(value) for key, value in tree.items()}
        return (
            [opened(item) for item in tree]
            if isinstance(tree, list)
            else None
            if isinstance(tree, yamlfile.Encrypted)
            else tree
        )

    return opened(yamlfile.plain(yamlfile.parse(text, name)))


def _with(tree: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    tree = copy.copy(tree) if isinstance(tree, dict) else {}
    tree[path[0]] = _with(tree.get(path[0]), path[1:], value)
    return tree


def _edit(text: str, node: yaml.Node | None, path: Sequence[str], value: Any) -> str:
    if not isinstance(node, yaml.MappingNode):
        return text  # which the check refuses
    for key, inner in node.value:
        if key.value == path[0]:
            if len(path) > 1 and inner.tag != "tag:yaml.org,2002:null":
                return _edit(text, inner, path[1:], value)
            start, end = int(inner.start_mark.index), int(inner.end_mark.index)
            if start == end and path[1:] and not node.flow_style:
                return _insert_after_line(text, end, _nested(path[1:], value, key.start_mark.column + 2))
            return text[:start] + " " * (start == end) + flow(_with(None, path[1:], value)) + text[end:]
    if not node.flow_style:
        return _insert_after_line(text, _end_of(node), _nested(path, value, node.value[0][0].start_mark.column))
    at = int(node.value[-1][1].end_mark.index if node.value else node.end_mark.index - 1)
    return text[:at] + ", " * bool(node.value) + flow(_with(None, path, value))[1:-1] + text[at:]


def _nested(path: Sequence[str], value: Any, column: int) -> str:
    lines = [f"{' ' * (column + 2 * depth)}{flow(key)}:" for depth, key in enumerate(path)]
    return "\n".join(lines) + f" {flow(value)}"


def _end_of(node: yaml.Node) -> int:
    """A block's own end lies past the comments that belong to what follows."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end_of(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index) - (getattr(node, "style", None) in ("|", ">"))


def _insert_after_line(text: str, at: int, lines: str) -> str:
    end = re.compile(r"$", re.MULTILINE).search(text, at)
    cut = end.start() if end else len(text)
    return f"{text[:cut]}\n{lines}{text[cut:]}"
