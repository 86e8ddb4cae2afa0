"""The list of what llamarig made under rig_root. Users keep files there too, and what is not listed is theirs."""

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
class Manifest:
    format: int = FORMAT
    paths: list[str] = field(default_factory=list)  # below rig_root; each is listed before it is created


def store(rig: Rig) -> Store[Manifest]:
    return Store(rig.root / ".made.json", rig.run_file(RunFile.MANIFEST_COPY), Manifest, FORMAT, required_key="paths")


def paths(rig: Rig) -> list[str]:
    return _read(rig).paths


def change(rig: Rig, add: Iterable[str] = (), forget: Iterable[str] = ()) -> None:
    with files.locked(rig.run_file(RunFile.MANIFEST_LOCK)):
        manifest = _read(rig)
        manifest.paths = sorted({*manifest.paths, *add} - set(forget))
        store(rig).write(manifest)


def add_products(rig: Rig, job: jobs.Job) -> None:
    """Lists the files that a job will make. A file that already exists is left out, as someone else put it there."""
    change(rig, add=[path for path in _products(job) if not files.exists(rig.root / path)])


def service_folder(name: str) -> str:
    """Returns a service's entry in the manifest, which stands for its log and its other records too."""
    return f"services/{slug(name)}"


def files_of(rig: Rig, path: str) -> list[Path]:
    """Returns the existing files of an entry: the entry itself, and what is left over from making it."""
    target = rig.root / path
    if path.startswith("models/"):
        candidates = [target, part_file(target), spans_file(target), sum_file(target)]
    elif path.startswith("engines/"):
        candidates = [target, target.with_name(f".{target.name}"), rig.root / "builds" / target.name]
    else:
        candidates = [target, target.with_name(f".{target.name}")]
    return [file for file in candidates if file.exists() or file.is_symlink()]


def in_history(state: State) -> set[str]:
    specs = [
        generation.spec for record in (state.restored | state.services).values() for generation in record.generations
    ]
    return {path for spec in specs for path in (*spec.artefacts, *spec.launch.files)}


def _read(rig: Rig) -> Manifest:
    """Reads the manifest. If there is none, rebuilds it from the history and the jobs."""
    if manifest := store(rig).read().value:
        return manifest
    state = rig.store.read().value or rig.fallback or State()
    entries = in_history(state) | set(map(service_folder, state.services))
    for file in rig.root.glob("jobs/*/job.json"):
        with contextlib.suppress(ValueError, TypeError):
            entries |= set(_products(wire.loads(jobs.Job, files.read(file))))
    return Manifest(paths=sorted(entries))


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
    """Returns the file that is written until the target has been verified."""
    return target.with_name(f".{target.name}.part")


def spans_file(target: Path) -> Path:
    """Returns the file that records which bytes of the part file have arrived."""
    return target.with_name(f".{target.name}.spans")


def sum_file(target: Path) -> Path:
    """Returns the file with a converted model's SHA-256, which the Hub does not have."""
    return target.with_name(f".{target.name}.sha256")
