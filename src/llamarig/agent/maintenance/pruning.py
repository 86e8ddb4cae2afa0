"""Lists what llamarig made and reason each item is kept, and deletes the rest."""

import os
import re
import stat
from pathlib import Path

from llamarig.agent.jobs import runner
from llamarig.agent.store import images, manifest, removal
from llamarig.agent.store.rig import Rig
from llamarig.common import gguf
from llamarig.common.errors import RigError
from llamarig.protocol.jobs import Retention, StoredItem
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


def list_stored(rig: Rig, named_paths: list[str], retention: Retention) -> list[StoredItem]:
    """Lists what llamarig stores. The paths that the inventory names count as in use, as they may lead to our files."""
    if any(job.running for job in runner.unfinished(rig)):
        raise RigError("A build, a download or a change to a service is under way.", "Wait for it, or run `cancel`.")
    state = rig.state()
    needed = _needed_specs(state, retention)
    in_use = [(reason, _in_use(rig, [spec], [])) for reason, spec in needed]
    in_use.append(("the inventory names it", _in_use(rig, [], named_paths)))
    served = manifest.in_history(state)
    items = []
    for path in manifest.paths(rig):
        if (existing := manifest.files_of(rig, path)) and not path.startswith("services/"):
            reason = next((reason for reason, paths in in_use if _is_needed(rig.root / path, paths)), "")
            items.append(StoredItem(path, sum(map(freed_bytes, existing)), has_served=path in served, kept_for=reason))
    if (rig.root / CONDA_CACHE).exists():
        items.append(StoredItem(CONDA_CACHE, freed_bytes(rig.root / CONDA_CACHE)))
    for image, size in images.pulled(rig).items():
        reason = next((reason for reason, spec in needed if images.removable_name(rig, spec.launch.image) == image), "")
        items.append(StoredItem(image, size, kept_for=reason))
    for name in state.restored:
        size = sum(freed_bytes(path) for path in removal.records_of(rig, slug(name)) if path.exists())
        items.append(StoredItem(f"the history and logs of {name}", size, history_of=name))
    for pattern, reason in CACHES.items():
        items += [
            StoredItem(str(path.relative_to(rig.root)), freed_bytes(path), kept_for=reason)
            for path in rig.root.glob(pattern)
        ]
    return items


def delete(rig: Rig, named_paths: list[str], retention: Retention, confirmed: list[str]) -> None:
    """Deletes the items that the user has confirmed, if they are still not needed."""
    unneeded = [
        item for item in list_stored(rig, named_paths, retention) if item.name in confirmed and not item.kept_for
    ]
    for service in filter(None, (item.history_of for item in unneeded)):
        removal.remove_service(rig, service)
        with rig.changing_state() as state:
            state.restored.pop(service, None)
    names = [item.name for item in unneeded if not item.history_of]
    pulled = images.pulled(rig)
    for name in names:
        if name in pulled:
            images.remove_image(rig, name)
        else:
            for path in manifest.files_of(rig, name):
                removal.remove(rig, path)
    manifest.change(rig, forget=names)


def freed_bytes(path: Path) -> int:
    """Returns the bytes that deleting the path would free. Symbolic links and files with other hard links free none."""
    contents = []
    if not path.is_symlink():
        contents = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    statuses = [file.lstat() for file in contents or [path]]
    return sum(status.st_size for status in statuses if stat.S_ISREG(status.st_mode) and status.st_nlink == 1)


def _needed_specs(state: State, retention: Retention) -> list[tuple[str, Spec]]:
    """Returns the specs whose files must be kept, each with its reason, the strongest reason first."""
    records = state.services.items()
    needed = [(f"{name} uses it", record.current.spec) for name, record in records]
    needed += [(f"{spec.name} is being changed", spec) for spec in (state.trial.candidates if state.trial else [])]
    if retention == "recent":  # only `prune` frees what a removed service had
        needed += [(f"{name} used it", record.current.spec) for name, record in state.restored.items()]
    for name, record in records:
        if retention != "current" and (target := record.rollback_target):
            needed.append((f"a rollback of {name} needs it; --rollbacks frees it", target.spec))
        if retention == "recent":
            needed += [(f"{name} used it lately", past.spec) for past in record.generations[-RECENT_GENERATIONS:]]
    return needed


def _in_use(rig: Rig, specs: list[Spec], named_paths: list[str]) -> set[Path]:
    """Returns the paths that the specs and the inventory use, both as written and with links resolved."""
    paths = [Path(os.path.expanduser(path)) for path in named_paths]
    for spec in specs:
        launch = spec.launch
        paths += [rig.root / path for path in (*spec.artefacts, *launch.files, *launch.stamps)]
        words = [*launch.argv, *launch.env.values()]
        paths += [Path(part) for word in words for part in re.split(r"[,:=]", word) if part.startswith(f"{rig.root}/")]
    parts = [Path(part) for path in paths for part in gguf.parts_of(str(path))]
    return {_resolve_parent(path) for path in parts} | {Path(os.path.realpath(path)) for path in parts}


def _is_needed(path: Path, in_use: set[Path]) -> bool:
    """Returns whether the path is in use, contains something that is, or lies in a folder that is."""
    place = _resolve_parent(path)
    return any(used.is_relative_to(place) or place.is_relative_to(used) for used in in_use)


def _resolve_parent(path: Path) -> Path:
    """Resolves the links in a path's folders, but not in its last part."""
    return Path(os.path.realpath(path.parent), path.name)
