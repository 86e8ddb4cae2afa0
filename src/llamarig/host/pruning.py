"""Frees what neither a current generation nor its rollback target needs."""

import contextlib
import os
import stat
from pathlib import Path

from llamarig.errors import RigError
from llamarig.host import docker, files
from llamarig.host.jobs import runner
from llamarig.host.records import wire
from llamarig.host.records.jobs import Leftover
from llamarig.host.rig import Rig


def prune(rig: Rig, keep: list[str], delete: bool) -> list[Leftover]:
    """`keep` has what the inventory wants and no generation uses yet."""
    state = rig.state()
    if state.trial or any(job.running for job in runner.unfinished(rig)):
        raise RigError("A build, a download or an activation is under way.", "Run again when it has finished.")
    needed = set(keep)
    for record in state.services.values():
        for generation in filter(None, (record.current, record.rollback_target)):
            needed |= {*generation.spec.artefacts, *generation.spec.launch.files, generation.spec.launch.image}
    paths = _unneeded(rig, needed)
    images = {image: size for image, size in _pulled(rig).items() if image not in needed}
    found = [Leftover(str(path.relative_to(rig.root)), _frees(path)) for path in paths]
    if delete:
        for path in paths:
            files.remove(path)
            _remove_empty_parents(rig, path)
        for image in images:
            _remove_image(rig, image)
    return found + [Leftover(image, size) for image, size in images.items()]


def note_pull(rig: Rig, image: str) -> None:
    """An image is ours to delete only if we brought it."""
    files.write_atomic(_pull_note(rig, image), image)


def remove_images(rig: Rig) -> None:
    for image in _pulled(rig):
        _remove_image(rig, image)


def _unneeded(rig: Rig, needed: set[str]) -> list[Path]:
    found = [path for folder in ("engines", "toolkits", "builds") for path in rig.root.glob(f"{folder}/*")]
    found += [path for folder in ("models", "files") for path in rig.root.glob(f"{folder}/**/*") if not path.is_dir()]
    found += rig.root.glob("cache/conda")
    # A model that was adopted from another of ours may be a link to it.
    targets = {(rig.root / name).resolve() for name in needed if name.startswith("models/")}
    return sorted(path for path in found if str(path.relative_to(rig.root)) not in needed and path not in targets)


def _frees(path: Path) -> int:
    inside = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    statuses = [each.lstat() for each in inside or [path]]
    return sum(status.st_size for status in statuses if stat.S_ISREG(status.st_mode) and status.st_nlink == 1)


def _remove_empty_parents(rig: Rig, path: Path) -> None:
    with contextlib.suppress(OSError):
        for parent in path.relative_to(rig.root).parents[:-2]:
            (rig.root / parent).rmdir()


def _pull_note(rig: Rig, image: str) -> Path:
    return rig.root / "cache/pulled" / wire.digest(image)


def _pulled(rig: Rig) -> dict[str, int]:
    images = map(files.read, sorted(rig.root.glob("cache/pulled/[!.]*")))
    with contextlib.suppress(RigError):  # Docker may be gone
        return {image: found["Size"] for image in images if (found := docker.get(f"/images/{image}/json"))}
    return {}


def _remove_image(rig: Rig, image: str) -> None:
    with contextlib.suppress(RigError):  # Docker refuses while someone else's container uses it
        docker.request(f"/images/{image}", "DELETE", timeout=300)
        _pull_note(rig, image).unlink()
