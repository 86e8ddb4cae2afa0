"""Stores the outputs of the first build that served a service's files and flags, so that drift cannot add up."""

import contextlib
from dataclasses import dataclass, field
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
    setup_digest: str = field(metadata=wire.stored_as("served"))  # of the model's files and the flags
    outputs: Outputs


def for_generation(rig: Rig, old: Generation, outputs: Outputs) -> Reference | None:
    """Returns the first build's outputs, or None if none are stored and `old`'s `outputs` are too few.

    `old` itself becomes the first build if none is stored, or if the user chose other files, flags or outputs.
    """
    stored, is_enough = _read(rig, old.spec), divergence.is_enough(outputs)
    if stored and stored.setup_digest == _digest(rig, old.spec):
        divergences = divergence.between(stored.outputs, outputs).values()
        is_close = bool(divergences) and max(divergences) <= old.spec.gate.max_divergence
        if is_close or old.figures.checks.get(SAME_AS_FIRST) or not is_enough:
            return stored
    if not is_enough:
        return None
    first = Reference(old.spec.build, "", outputs)
    store(rig, first, old.spec)
    return first


def store(rig: Rig, first: Reference, spec: Spec) -> None:
    """Stores `first` as the reference for that spec, since an update may spell the same flags in another way."""
    with contextlib.suppress(OSError):  # on a full disk, the next update starts afresh
        files.write_atomic(_file(rig, spec), wire.dumps(Reference(first.build, _digest(rig, spec), first.outputs)))


def should_compute_the_same(old: Spec, new: Spec) -> bool:
    """Returns whether both specs have the same model, quant and cache types."""
    return _model_setup(old) == _model_setup(new)


def _model_setup(spec: Spec) -> list[str]:
    flags = spec.flags
    path, pin = flags.get("--model", ""), spec.pins.models.get("model")
    model = pin.content if pin else f"{path} {spec.launch.stamps.get(path)}"
    return [model, *(flags.get(flag, "f16") for flag in CACHE_FLAGS)]


def _digest(rig: Rig, spec: Spec) -> str:
    return wire.digest(_model_setup(spec), [arg for arg in spec.launch.argv[1:] if not arg.startswith(f"{rig.root}/")])


def _read(rig: Rig, spec: Spec) -> Reference | None:
    with contextlib.suppress(ValueError, TypeError):
        return wire.loads(Reference, files.read(_file(rig, spec)))
    return None


def _file(rig: Rig, spec: Spec) -> Path:
    return Path(rig.names.service_file(spec.name, "first-build.json"))
