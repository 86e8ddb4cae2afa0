"""The name under which a build is kept.

It is a digest of what the service and the host require, and of none of the default options. So a change to those
causes no build, and applies at a service's next one.

After the digest come the pairs of cache types whose kernels were chosen, and the optional kernels that were left out,
as in `llama-cpp-0123456789ab.q5_0-q4_1` and `beellama-0123456789ab.no-GGML_CUDA_KVARN`.
"""

import dataclasses

from llamarig.planning.engine import cuda
from llamarig.planning.engine.extras import Extras
from llamarig.planning.engine.selection import Choice
from llamarig.protocol import migrations
from llamarig.protocol.pins import EnginePin

LEFT_OUT = "no-"


def stems(
    choice: Choice,
    pin: EnginePin | None,
    required: dict[str, str],
    toolkit: cuda.ToolkitChoice | None,
    needs_tls: bool = False,
) -> list[str]:
    """Returns how the name of a build with those CMake options may begin. A new build gets the first."""
    options = {**required, **choice.engine.cmake}
    digest_inputs = [options, *migrations.old_build_digest_inputs(options, needs_tls)]
    return [choice.artefact(pin, inputs, str(toolkit)) for inputs in digest_inputs]


def with_endings(stem: str, extras: Extras) -> str:
    pairs = sorted(pair.replace("/", "-") for pair in extras.pairs)
    return ".".join([stem, *pairs, *sorted(LEFT_OUT + option for option in extras.left_out)])


def extras_in(name: str, stem_extras: Extras) -> Extras:
    """Returns the extras of a build: those that its stem stands for, and those that its endings name."""
    endings = name.split(".")[1:]
    return dataclasses.replace(
        stem_extras,
        pairs=frozenset(ending.replace("-", "/") for ending in endings if not ending.startswith(LEFT_OUT)),
        left_out=frozenset(ending.removeprefix(LEFT_OUT) for ending in endings if ending.startswith(LEFT_OUT)),
    )
