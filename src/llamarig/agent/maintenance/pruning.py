"""Lists what llamarig made, with why it is kept, and frees the rest."""

import os
import re
import stat
from pathlib import Path

from llamarig.agent.jobs import runner
from llamarig.agent.store import images, manifest, removal
from llamarig.agent.store.rig import Rig
from llamarig.common import gguf
from llamarig.common.errors import RigError
from llamarig.protocol.jobs import Leftover, Retention
from llamarig.protocol.names import PROMPTS, slug
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import State

CONDA_CACHE = "cache/conda"
RECENT_GENERATIONS = 3
CACHES = {
    "cache/ccache": "it makes the next build quicker, and ccache bounds its size",
    "cache/compile-times": "they tell how long the next build will take",
    "cache/git-*": "the next build fetches only what is new",
    "cache/node-*": "it builds the server's web page",
    "cache/pages": "they are the web pages of the latest builds",
    PROMPTS: "keep_cache restores these prompts",
}


def stored(rig: Rig, named: list[str], retention: Retention) -> list[Leftover]:
    """`named` has the paths that the inventory names, which may lead to something of ours."""
    if any(job.running for job in runner.unfinished(rig)):
        raise RigError("A build, a download or a change to a service is under way.", "Wait for it, or run `cancel`.")
    state = rig.state()
    needed = _needed_specs(state, retention)
    in_use = [(why, _in_use(rig, [spec], [])) for why, spec in needed]
    in_use.append(("the inventory names it", _in_use(rig, [], named)))
    served = manifest.in_history(state)
    found = []
    for path in manifest.paths(rig):
        if (traces := manifest.traces(rig, path)) and not path.startswith("services/"):
            why = next((why for why, paths in in_use if _leads_to(rig.root / path, paths)), "")
            found.append(Leftover(path, sum(map(frees, traces)), has_served=path in served, kept_for=why))
    if (rig.root / CONDA_CACHE).exists():
        found.append(Leftover(CONDA_CACHE, frees(rig.root / CONDA_CACHE)))
    for image, size in images.pulled(rig).items():
        why = next((why for why, spec in needed if images.own_name(rig, spec.launch.image) == image), "")
        found.append(Leftover(image, size, kept_for=why))
    for name in state.restored:
        size = sum(frees(path) for path in removal.records_of(rig, slug(name)) if path.exists())
        found.append(Leftover(f"the history and logs of {name}", size, history_of=name))
    for pattern, why in CACHES.items():
        found += [
            Leftover(str(path.relative_to(rig.root)), frees(path), kept_for=why) for path in rig.root.glob(pattern)
        ]
    return found


def delete(rig: Rig, named: list[str], retention: Retention, agreed: list[str]) -> None:
    """Those that were shown, and are still not needed."""
    unneeded = [each for each in stored(rig, named, retention) if each.name in agreed and not each.kept_for]
    for service in filter(None, (each.history_of for each in unneeded)):
        removal.remove_service(rig, service)
        with rig.changing_state() as state:
            state.restored.pop(service, None)
    names = [each.name for each in unneeded if not each.history_of]
    pulled = images.pulled(rig)
    for name in names:
        if name in pulled:
            images.remove_image(rig, name)
        else:
            for path in manifest.traces(rig, name):
                removal.remove(rig, path)
    manifest.change(rig, forget=names)


def frees(path: Path) -> int:
    inside = []
    if not path.is_symlink():
        inside = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    statuses = [each.lstat() for each in inside or [path]]
    return sum(status.st_size for status in statuses if stat.S_ISREG(status.st_mode) and status.st_nlink == 1)


def _needed_specs(state: State, retention: Retention) -> list[tuple[str, Spec]]:
    """Each with the reason, the strongest first."""
    records = state.services.items()
    needed = [(f"{name} uses it", record.current.spec) for name, record in records]
    needed += [(f"{spec.name} is being changed", spec) for spec in (state.trial.candidates if state.trial else [])]
    if retention == "recent":  # only `prune` frees what a removed service had
        needed += [(f"{name} used it", record.current.spec) for name, record in state.restored.items()]
    for name, record in records:
        if retention != "current" and (target := record.rollback_target):
            needed.append((f"a rollback of {name} needs it; --rollbacks frees it", target.spec))
        if retention == "recent":
            needed += [(f"{name} used it lately", each.spec) for each in record.generations[-RECENT_GENERATIONS:]]
    return needed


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
