"""The controller's cache. Everything in it can be fetched again."""

import contextlib
from pathlib import Path
from typing import TypeVar

from llamarig.common import files, wire
from llamarig.common.gguf import Header
from llamarig.common.server_options import ServerOptions
from llamarig.protocol.pins import ModelPin

T = TypeVar("T")


def header(pin: ModelPin) -> Header | None:
    return _read(Header, _header_file(pin))


def save_header(pin: ModelPin, model_header: Header) -> Header:
    return _write(_header_file(pin), model_header)


def options(build: str) -> ServerOptions | None:
    return _read(ServerOptions, files.cache_folder() / "options" / build)


def save_options(build: str, server_options: ServerOptions) -> ServerOptions:
    return _write(files.cache_folder() / "options" / build, server_options)


def context_mib(card: str) -> int | None:
    return _read(int, files.cache_folder() / "cuda-contexts" / card)


def save_context_mib(card: str, mib: int) -> int:
    return _write(files.cache_folder() / "cuda-contexts" / card, mib)


def file_sha256(stamp: str) -> str:
    """Returns the cached SHA-256 of one of the user's files, or "". The stamp stands for its path, size and times."""
    return files.read(files.cache_folder() / "sums" / stamp)


def save_file_sha256(stamp: str, sha256: str) -> str:
    with contextlib.suppress(OSError):
        files.write_atomic(files.cache_folder() / "sums" / stamp, sha256)
    return sha256


def _header_file(pin: ModelPin) -> Path:
    return files.cache_folder() / "headers-2" / f"{pin.content}.json"


def _read(kind: type[T], file: Path) -> T | None:
    try:
        return wire.loads(kind, files.read(file))
    except (ValueError, TypeError):
        return None


def _write(file: Path, record: T) -> T:
    with contextlib.suppress(OSError):
        files.write_atomic(file, wire.dumps(record))
    return record
