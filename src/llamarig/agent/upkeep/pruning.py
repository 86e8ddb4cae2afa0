"""Frees what llamarig made, and neither a current generation nor its rollback target needs."""

import contextlib
import os
import re
import stat
from pathlib import Path

from llamarig.agent.jobs import runner
from llamarig.agent.store import made
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import docker
from llamarig.common import files, gguf, wire
from llamarig.common.errors import RigError
from llamarig.protocol.jobs import Leftover
from llamarig.protocol.spec import Spec

CONDA_CACHE = "cache/conda"


def leftovers(rig: Rig, named: list[str]) -> list[Leftover]:
    """`named` has the paths that the inventory names, which may lead to something of ours."""
    if any(job.running for job in runner.unfinished(rig)):
        raise RigError("A build, a download or an activation is under way.", "Wait for it, or run `cancel`.")
    state = rig.state()
    specs = [
        each.spec for record in state.services.values() for each in (record.current, record.rollback_target) if each
    ]
    specs += state.trial.candidates if state.trial else []
    in_use = _in_use(rig, specs, named)
    served, found = made.in_history(state), []
    for path in made.paths(rig):
        traces = made.traces(rig, path)
        if traces and not path.startswith("services/") and not _leads_to(rig.root / path, in_use):
            found.append(Leftover(path, sum(map(frees, traces)), path in served))
    if (rig.root / CONDA_CACHE).exists():
        found.append(Leftover(CONDA_CACHE, frees(rig.root / CONDA_CACHE)))
    images = {spec.launch.image for spec in specs}
    return found + [Leftover(image, size) for image, size in pulled(rig).items() if image not in images]


def delete(rig: Rig, named: list[str], agreed: list[str]) -> None:
    """Those that were shown, and are still not needed."""
    names, images = [each.name for each in leftovers(rig, named) if each.name in agreed], pulled(rig)
    for name in names:
        if name in images:
            _remove_image(rig, name)
        else:
            for path in made.traces(rig, name):
                remove(rig, path)
    made.change(rig, forget=names)


def remove(rig: Rig, path: Path) -> None:
    """With the folders that this leaves empty, up to those of rig_root."""
    files.remove(path)
    with contextlib.suppress(OSError):
        for parent in path.relative_to(rig.root).parents[:-2]:
            (rig.root / parent).rmdir()


def frees(path: Path) -> int:
    inside = [] if path.is_symlink() else [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    statuses = [each.lstat() for each in inside or [path]]
    return sum(status.st_size for status in statuses if stat.S_ISREG(status.st_mode) and status.st_nlink == 1)


def note_pull(rig: Rig, image: str) -> None:
    """An image is ours to delete only if we brought it."""
    files.write_atomic(_pull_note(rig, image), image)


def remove_images(rig: Rig) -> None:
    for image in pulled(rig):
        _remove_image(rig, image)


def _in_use(rig: Rig, specs: list[Spec], named: list[str]) -> set[Path]:
    """Each path as it is written, and what it links to."""
    paths = [Path(os.path.expanduser(path)) for path in named]
    for spec in specs:
        launch = spec.launch
        paths += [rig.root / path for path in (*spec.artefacts, *launch.files, *launch.stamps)]
        words = [*launch.argv, *launch.env.values()]
        paths += [Path(part) for word in words for part in re.split(r"[,:=]", word) if part.startswith(f"{rig.root}/")]
    parts = [Path(part) for path in paths for part in gguf.parts_of(str(path))]
    return {_place(path) for path in parts} | {Path(os.path.realpath(path)) for path in parts}


def _leads_to(path: Path, in_use: set[Path]) -> bool:
    """Whether it is in use, holds something that is, or lies in a folder that is."""
    place = _place(path)
    return any(used.is_relative_to(place) or place.is_relative_to(used) for used in in_use)


def _place(path: Path) -> Path:
    """Where the entry itself lies, though it may be a link."""
    return Path(os.path.realpath(path.parent), path.name)


def _pull_note(rig: Rig, image: str) -> Path:
    return rig.root / "cache/pulled" / wire.digest(image)


def pulled(rig: Rig) -> dict[str, int]:
    images = map(files.read, sorted(rig.root.glob("cache/pulled/[!.]*")))
    with contextlib.suppress(RigError):  # Docker may be gone
        return {image: found["Size"] for image in images if (found := docker.get(f"/images/{image}/json"))}
    return {}


def _remove_image(rig: Rig, image: str) -> None:
    with contextlib.suppress(RigError):  # Docker refuses while someone else's container uses it
        docker.request(f"/images/{image}", "DELETE", timeout=300)
        _pull_note(rig, image).unlink()
