"""Finds a pinned file, by its hash, among the files that the host already has."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from llamarig.agent.jobs import partial
from llamarig.agent.jobs.context import Context
from llamarig.agent.jobs.hashing import Checksum
from llamarig.protocol.pins import PinnedFile

CACHE_VARIABLES = ("LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")


def adopt(context: Context, pinned: PinnedFile, target: Path, folders: list[str]) -> bool:
    """Links the target to a matching file, and returns whether one exists. Removing the link keeps the user's copy."""
    for candidate in _same_size(pinned.size, [str(context.rig.root / "models"), *folders, *_caches()]):
        context.phase(f"hashing {candidate.name}", pinned.size, "bytes")
        with contextlib.suppress(PermissionError):
            if Checksum(pinned).add_file(candidate, context.advance).matches:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)  # a damaged file, or a link whose file has gone
                try:
                    target.hardlink_to(candidate)
                except OSError:
                    target.symlink_to(candidate)
                partial.discard(target)
                context.status.notes.append(f"adopted {candidate}")
                return True
    return False


def _caches() -> list[str]:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{cache}/huggingface")
    configured = [os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name)]
    return [*configured, f"{home}/hub", f"{cache}/llama.cpp"]


def _same_size(size: int, folders: list[str]) -> Iterator[Path]:
    visited = set()
    for folder in folders:
        for parent, _, names in os.walk(os.path.expanduser(folder)):
            for name in names:
                path = Path(os.path.realpath(os.path.join(parent, name)))
                if not name.startswith(".") and path not in visited and path.is_file() and path.stat().st_size == size:
                    visited.add(path)
                    yield path
