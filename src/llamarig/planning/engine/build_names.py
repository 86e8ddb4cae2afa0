"""The name under which a build is kept.

It is a digest of the CMake command line that the first release would have used. That says all that the service and
the host require, and nothing of today's defaults. So a release that changes those causes no build: they apply at a
service's next one. A change to that digest would make every host build again.

After it come the pairs of cache types whose kernels were chosen, as in `llama-cpp-0123456789ab.q5_0-q4_1`.
"""

from llamarig.planning.engine import cuda
from llamarig.planning.engine.extras import Extras
from llamarig.planning.engine.selection import Choice
from llamarig.protocol.pins import EnginePin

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
    return ".".join([choice.artefact(pin, cmake, str(toolkit)), *pairs])


def pairs_in(name: str, without_pairs: str) -> frozenset[str] | None:
    """None if it is the name of another build."""
    if name != without_pairs and not name.startswith(f"{without_pairs}."):
        return None
    return frozenset(each.replace("-", "/") for each in name.removeprefix(without_pairs).split(".") if each)


def command_line(options: dict[str, str | None]) -> list[str]:
    return ["-G", "Ninja", *(f"-D{name}={value}" for name, value in options.items() if value is not None)]
