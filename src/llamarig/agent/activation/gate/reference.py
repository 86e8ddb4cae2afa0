"""Keeps the outputs of the first build that served a service's files and flags, so that small steps cannot add up."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from llamarig.agent.activation.gate import divergence
from llamarig.agent.activation.gate.outputs import Outputs
from llamarig.agent.store.rig import Rig
from llamarig.common import files, wire
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Generation

SAME_AS_OLD, SAME_AS_FIRST = OUTPUT_CHECKS = ("same output", "same output as the first build")
CACHE_FLAGS = ("--cache-type-k", "--cache-type-v")


@dataclass
class Reference:
    build: str
    served: str  # a digest of the files and flags
    outputs: Outputs


def for_generation(rig: Rig, old: Generation, outputs: Outputs) -> Reference | None:
    """`outputs` are those of that generation. It becomes the first build itself, where the user chose its numbers."""
    kept, is_enough = _read(rig, old.spec), divergence.is_enough(outputs)
    if kept and kept.served == _served(rig, old.spec):
        figures = divergence.between(kept.outputs, outputs).values()
        is_close = bool(figures) and max(figures) <= old.spec.gate.max_divergence
        if is_close or old.figures.checks.get(SAME_AS_FIRST) or not is_enough:
            return kept
    if not is_enough:
        return None
    first = Reference(old.spec.build, "", outputs)
    keep(rig, first, old.spec)
    return first


def keep(rig: Rig, first: Reference, spec: Spec) -> None:
    """Makes it the reference for that spec. An update may spell the same flags in another way."""
    with contextlib.suppress(OSError):  # on a full disk, the next update starts afresh
        files.write_atomic(_file(rig, spec), wire.dumps(Reference(first.build, _served(rig, spec), first.outputs)))


def should_compute_the_same(old: Spec, new: Spec) -> bool:
    """False where the user has chosen another model, quant or cache type."""
    return _choices(old) == _choices(new)


def _choices(spec: Spec) -> list[str]:
    flags = spec.flags
    path, pin = flags.get("--model", ""), spec.pins.models.get("model")
    model = pin.content if pin else f"{path} {spec.launch.stamps.get(path)}"
    return [model, *(flags.get(flag, "f16") for flag in CACHE_FLAGS)]


def _served(rig: Rig, spec: Spec) -> str:
    return wire.digest(_choices(spec), [word for word in spec.launch.argv[1:] if not word.startswith(f"{rig.root}/")])


def _read(rig: Rig, spec: Spec) -> Reference | None:
    with contextlib.suppress(ValueError, TypeError):
        return wire.loads(Reference, files.read(_file(rig, spec)))
    return None


def _file(rig: Rig, spec: Spec) -> Path:
    return Path(rig.names.service_file(spec.name, "first-build.json"))
