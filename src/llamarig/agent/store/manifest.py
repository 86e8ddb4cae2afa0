"""The record of what llamarig made under rig_root. Users keep files there too, and what is not listed is theirs."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, wire
from llamarig.common.store import Store
from llamarig.protocol import jobs
from llamarig.protocol.names import slug
from llamarig.protocol.state import State

FORMAT = 1


@dataclass
class Made:
    format: int = FORMAT
    paths: list[str] = field(default_factory=list)  # below rig_root; each is listed before it is begun


def store(rig: Rig) -> Store[Made]:
    return Store(rig.root / ".made.json", rig.run_file(RunFile.MANIFEST_COPY), Made, FORMAT, essential="paths")


def paths(rig: Rig) -> list[str]:
    return _read(rig).paths


def change(rig: Rig, add: Iterable[str] = (), forget: Iterable[str] = ()) -> None:
    with files.locked(rig.run_file(RunFile.MANIFEST_LOCK)):
        made = _read(rig)
        made.paths = sorted({*made.paths, *add} - set(forget))
        store(rig).write(made)


def add_products(rig: Rig, job: jobs.Job) -> None:
    """A file that is there before its job has run was put there by someone else."""
    change(rig, add=[path for path in _products(job) if not files.exists(rig.root / path)])


def service_folder(name: str) -> str:
    """Listed, it stands for the service's log and notes too."""
    return f"services/{slug(name)}"


def traces(rig: Rig, path: str) -> list[Path]:
    """What there is of it: the thing itself, and what is left of making it."""
    whole = rig.root / path
    if path.startswith("models/"):
        found = [whole, part_file(whole), spans_file(whole), sum_file(whole)]
    elif path.startswith("engines/"):
        found = [whole, whole.with_name(f".{whole.name}"), rig.root / "builds" / whole.name]
    else:
        found = [whole, whole.with_name(f".{whole.name}")]
    return [each for each in found if each.exists() or each.is_symlink()]


def in_history(state: State) -> set[str]:
    specs = [
        generation.spec for record in (state.restored | state.services).values() for generation in record.generations
    ]
    return {path for spec in specs for path in (*spec.artefacts, *spec.launch.files)}


def _read(rig: Rig) -> Made:
    """Reads the manifest. Where there is none, the history and the jobs say much the same."""
    if made := store(rig).read().value:
        return made
    state = rig.store.read().value or rig.fallback or State()
    found = in_history(state) | set(map(service_folder, state.services))
    for file in rig.root.glob("jobs/*/job.json"):
        with contextlib.suppress(ValueError, TypeError):
            found |= set(_products(wire.loads(jobs.Job, files.read(file))))
    return Made(paths=sorted(found))


def _products(job: jobs.Job) -> list[str]:
    match job.typed_work():
        case jobs.Download(pin):
            return [*pin.artefacts, *(f"{pin.folder}/{file.path}" for file in pin.files)]
        case jobs.Build(artefact, toolkit=jobs.CondaEnvironment(toolkit)):
            return [artefact, toolkit]
        case jobs.Build(artefact) | jobs.Archive(artefact) | jobs.CondaEnvironment(artefact):
            return [artefact]
    return []


def part_file(target: Path) -> Path:
    """Where a file grows until it has been checked."""
    return target.with_name(f".{target.name}.part")


def spans_file(target: Path) -> Path:
    """Which bytes of that part have arrived."""
    return target.with_name(f".{target.name}.spans")


def sum_file(target: Path) -> Path:
    """The SHA-256 of a converted model, for which the Hub has none."""
    return target.with_name(f".{target.name}.sha256")
