"""Files that are whole or absent, and locks that end with their holder."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


def write_atomic(path: Path, text: str, mode: int = 0o600, encoding: str = "utf-8") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "w", encoding=encoding, newline="") as file:
            os.fchmod(descriptor, mode)
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
    sync(path.parent)


def write_note(path: Path, text: str) -> None:
    """Writes a small, short-lived file, and never raises. On a full disk it overwrites the file in place."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            temporary.unlink(missing_ok=True)
            with path.open("r+", encoding="utf-8") as file:
                file.write(text)
                file.truncate()


def read(path: Path | str) -> str:
    """Returns the file's text, or "" if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            return file.read()
    except OSError:
        return ""


def exists(path: Path) -> bool:
    """Returns whether the path exists. Raises OSError if it cannot tell, unlike Path.exists from Python 3.14 on."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def tail(path: Path, lines: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - max(65536, lines * 1024)))
            return last_lines(file.read().decode(errors="replace"), lines)
    except OSError:
        return ""


def last_lines(text: str, count: int) -> str:
    return "\n".join(text.splitlines()[-count:]) if count else ""


def cache_folder() -> Path:
    """Returns the controller's cache folder. Nothing depends on what is in it."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llamarig"


def require_writable(folder: Path) -> None:
    """Raises OSError unless a test write succeeds. Permissions say nothing of a read-only or full disk."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"\n")


def free_bytes(path: Path) -> int:
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    return shutil.disk_usage(nearest).free


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(staged: Path, target: Path) -> None:
    """Renames a finished file or folder into place, so that one that exists is whole after a power cut."""
    for path in (staged, *staged.rglob("*")):
        if not path.is_symlink():
            sync(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    staged.replace(target)
    sync(target.parent)


def remove(path: Path) -> None:
    """Deletes a file or a folder. Never follows a link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def take_lock(path: Path, wait: bool = False) -> int | None:
    """Takes a flock. Returns the descriptor that holds it, or None if someone else does."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextlib.contextmanager
def locked(*paths: Path, wait: bool = True) -> Iterator[bool]:
    """Holds all of the locks, and yields whether it got them."""
    descriptors = [take_lock(path, wait) for path in sorted(set(paths))]
    try:
        yield None not in descriptors
    finally:
        for descriptor in descriptors:
            if descriptor is not None:
                os.close(descriptor)


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
