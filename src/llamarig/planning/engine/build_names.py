"""The name under which a build is kept.

It is a digest of the CMake command line that the first release would have used. That says all that the service and
the host require, and nothing of today's defaults. So a release that changes those causes no build: they apply at a
service's next one. A change to that digest would make every host build again.

After it come the pairs of cache types whose kernels were chosen, and the optional kernels that were left out, as in
`llama-cpp-0123456789ab.q5_0-q4_1` and `beellama-0123456789ab.no-GGML_CUDA_KVARN`.
"""

import dataclasses

from llamarig.planning.engine import cuda
from llamarig.planning.engine.extras import Extras
from llamarig.planning.engine.selection import Choice
from llamarig.protocol.pins import EnginePin

LEFT_OUT = "no-"
CONSTANTS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_SHARED_LIBS": "OFF",
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
    "GGML_NATIVE": "ON",
    "GGML_CCACHE": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_CURL": "OFF",
}


def artefact(
    choice: Choice, pin: EnginePin | None, required: dict[str, str], toolkit: cuda.Chosen | None, extras: Extras
) -> str:
    serves_tls = "ON" if extras.tls else "OFF"
    cmake = command_line({**CONSTANTS, "LLAMA_OPENSSL": serves_tls, **required, **choice.engine.cmake})
    pairs = sorted(pair.replace("/", "-") for pair in extras.pairs)
    left_out = sorted(LEFT_OUT + option for option in extras.left_out)
    return ".".join([choice.artefact(pin, cmake, str(toolkit)), *pairs, *left_out])


def extras_in(name: str, stem: str, of_the_stem: Extras) -> Extras | None:
    """Adds what the endings of a build's name say. Returns None if the name has another stem."""
    if name != stem and not name.startswith(f"{stem}."):
        return None
    endings = name.removeprefix(stem).split(".")[1:]
    return dataclasses.replace(
        of_the_stem,
        pairs=frozenset(ending.replace("-", "/") for ending in endings if not ending.startswith(LEFT_OUT)),
        left_out=frozenset(ending.removeprefix(LEFT_OUT) for ending in endings if ending.startswith(LEFT_OUT)),
    )


def command_line(options: dict[str, str | None]) -> list[str]:
    return ["-G", "Ninja", *(f"-D{name}={value}" for name, value in options.items() if value is not None)]
