"""GGUFs that lie on the controller."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from llamarig.common import gguf, wire
from llamarig.common.errors import InputError
from llamarig.config import models
from llamarig.connections import cache
from llamarig.protocol.pins import CONTROLLER, ModelPin, PinnedFile

CHUNK = 1 << 20


def parts(wanted: str, root: Path) -> list[Path]:
    """Returns the paths of the model's files on the controller. `wanted` is its name in the inventory."""
    return [Path(part) for part in gguf.parts_of(str(root / os.path.expanduser(models.parse(wanted).file)))]


def resolve(wanted: str, root: Path, note: Callable[[str], None]) -> ModelPin:
    paths = parts(wanted, root)
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(
            f"There is no {os.path.normpath(missing[0])} on this machine.",
            "Put it there. A file on the host is named by its path there, from / or ~/.",
        )
    try:
        header = gguf.join([gguf.read_file(path) for path in paths])  # first, so that only valid GGUFs are hashed
        files = [PinnedFile(path.name, path.stat().st_size, _sha256(path, note)) for path in paths]
    except OSError as error:
        raise InputError(f"{wanted} cannot be read: {error.strerror}.", "Check its permissions.") from None
    pin = ModelPin(wanted, CONTROLLER, wire.digest([file.sha256 for file in files]), files, companions={})
    cache.save_header(pin, header)
    return pin


def _sha256(path: Path, note: Callable[[str], None]) -> str:
    status = path.stat()
    stamp = wire.digest(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, length=32)
    if cached := cache.file_sha256(stamp):
        return cached
    note(f"hashing {path.name} ...")
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return cache.save_file_sha256(stamp, digest.hexdigest())
