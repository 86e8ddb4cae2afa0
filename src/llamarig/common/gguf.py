"""Reads a GGUF header from untrusted bytes, in bounded time and memory, without the tensor data."""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from llamarig.common.errors import InputError

MAX_HEADER = 128 << 20
MAX_ENTRIES = 100_000
MAX_TEXTS = 3_000_000
MAX_KEPT_ITEMS = 1024  # per-layer arrays are kept; vocabularies are skipped
MAX_KEPT_TEXT = 200
CHUNK = 4 << 20

# GGUF's value types, each with its code for `struct`.
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING = 8
_ARRAY = 9
_LENGTH = struct.Struct("<Q")
_TENSOR_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 10: "Q2_K", 11: "Q3_K",
    12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S",
    20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 29: "IQ1_M", 30: "BF16", 39: "MXFP4",
}  # fmt: skip

ReadRange = Callable[[int, int], bytes]  # offset, length -> up to that many bytes


@dataclass(frozen=True)
class Header:
    values: dict[str, Any]  # a list of strings is stored as its length
    sizes: dict[str, int]  # bytes by tensor
    tensor_types: list[str]

    @property
    def architecture(self) -> str:
        return str(self.values.get("general.architecture", ""))

    def get(self, key: str, default: Any = 0) -> Any:
        """Returns one of the values whose key begins with the architecture's name."""
        value = self.values.get(f"{self.architecture}.{key}")
        return default if value is None else value


def join(parts: list[Header]) -> Header:
    """Merges the headers of a split model. Only the first part has the hyper-parameters."""
    sizes = {name: size for part in parts for name, size in part.sizes.items()}
    return Header(parts[0].values, sizes, sorted({kind for part in parts for kind in part.tensor_types}))


def parts_of(name: str) -> list[str]:
    """Returns the names of all parts of the split model that this file belongs to, or just its own."""
    if not (split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", name, re.IGNORECASE | re.DOTALL)):
        return [name]
    stem, count, suffix = split.groups()
    return [f"{stem}-{part:05d}-of-{count}{suffix}" for part in range(1, int(count) + 1)] or [name]


def read_file(path: Path) -> Header:
    with path.open("rb") as file:

        def read_range(offset: int, length: int) -> bytes:
            file.seek(offset)
            return file.read(length)

        return read(read_range, path.stat().st_size, str(path))


def read(read_range: ReadRange, size: int, name: str) -> Header:
    try:
        return _Reader(read_range).header(size)
    except ValueError as error:
        raise InputError(f"{name} is not a usable GGUF file: {error}.", "Check the name, or fetch it again.") from None


class _Tensor(NamedTuple):
    offset: int
    name: str
    kind: int


class _Reader:
    def __init__(self, read_range: ReadRange) -> None:
        self._read_range = read_range
        self._buffer = b""
        self._start = 0  # the buffer's offset in the file
        self._kept_items = self._skipped_texts = 0
        self._position = 0  # within the buffer, or past its end after a skip

    def header(self, file_size: int) -> Header:
        if self._take(4) != b"GGUF":
            raise ValueError("it does not begin with 'GGUF'")
        if (version := self._scalar("I")) not in (2, 3):
            raise ValueError(f"its version is {version}")
        tensor_count = self._count(MAX_ENTRIES)
        entry_count = self._count(MAX_ENTRIES)
        values = {self._text(): self._value(self._scalar("I")) for _ in range(entry_count)}
        by_offset = sorted(self._tensor() for _ in range(tensor_count))
        alignment = values.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError(f"its alignment is {alignment}")
        header_size = self._start + self._position
        data_start = math.ceil(header_size / alignment) * alignment
        data_size = file_size - data_start
        if by_offset and by_offset[-1].offset >= data_size:
            raise ValueError("it ends before its last tensor")
        # Sizes come from the offsets, which works for a fork's own tensor types too.
        ends = [*(tensor.offset for tensor in by_offset[1:]), data_size]
        sizes = {tensor.name: end - tensor.offset for tensor, end in zip(by_offset, ends, strict=False)}
        return Header(values, sizes, sorted({_TENSOR_TYPES.get(tensor.kind, str(tensor.kind)) for tensor in by_offset}))

    def _tensor(self) -> _Tensor:
        name = self._text()
        dimensions = self._count(8, "I")
        self._skip(8 * dimensions)
        kind = self._scalar("I")
        offset = self._scalar("Q")
        return _Tensor(offset, name, kind)

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._text()
        if kind != _ARRAY:
            return self._scalar(self._code(kind))
        kind = self._scalar("I")
        count = self._count(MAX_HEADER)
        if kind == _STRING:
            self._skip_texts(count)
            return count
        size = struct.calcsize(self._code(kind)) * count
        if count > MAX_KEPT_ITEMS or self._kept_items > MAX_KEPT_ITEMS * 100:
            self._skip(size)
            return None
        self._kept_items += count
        return list(struct.unpack(f"<{count}{self._code(kind)}", self._take(size)))

    def _skip_texts(self, count: int) -> None:
        self._skipped_texts += count
        if self._skipped_texts > MAX_TEXTS:
            raise ValueError(f"it claims lists of {self._skipped_texts} strings")
        # Local variables are faster, and this loop runs for each token of a vocabulary.
        unpack = _LENGTH.unpack_from
        buffer, position = self._buffer, self._position
        for _ in range(count):
            if position + 8 > len(buffer):
                self._position = position
                self._ensure_buffered(8)
                buffer, position = self._buffer, self._position
            position += 8 + unpack(buffer, position)[0]
        self._position = position
        self._skip(0)

    def _text(self) -> str:
        length = self._count(MAX_HEADER)
        text = self._take(min(length, MAX_KEPT_TEXT)).decode(errors="replace")
        self._skip(max(0, length - MAX_KEPT_TEXT))
        return text

    def _count(self, limit: int, code: str = "Q") -> int:
        count: int = self._scalar(code)
        if count > limit:
            raise ValueError(f"it claims a count of {count}")
        return count

    @staticmethod
    def _code(kind: int) -> str:
        if kind not in _SCALARS:
            raise ValueError(f"it has a value of the unknown type {kind}")
        return _SCALARS[kind]

    def _scalar(self, code: str) -> Any:
        return struct.unpack("<" + code, self._take(struct.calcsize(code)))[0]

    def _skip(self, size: int) -> None:
        if size:
            self._position += size - 1
            self._take(1)  # proves that the skipped bytes exist
        else:
            self._ensure_buffered(0)

    def _take(self, size: int) -> bytes:
        self._ensure_buffered(size)
        self._position += size
        return self._buffer[self._position - size : self._position]

    def _ensure_buffered(self, size: int) -> None:
        if self._position + size <= len(self._buffer):
            return
        self._start += self._position
        self._position = 0
        if self._start > MAX_HEADER:
            raise ValueError(f"its header is over {MAX_HEADER >> 20} MiB")
        self._buffer = self._read_range(self._start, CHUNK)
        if len(self._buffer) < size:
            raise ValueError("it ends within its header")
