"""The name under which a build is kept.

It is a digest of the CMake command line that the first release would have used. That says all that the service and
the host require, and nothing of today's defaults. So a release that changes those causes no build: they apply at a
service's next one. A change to this file would make every host build again.
"""

from llamarig.config.services import Service
from llamarig.planning.engine import cuda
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
    choice: Choice, service: Service, pin: EnginePin | None, required: dict[str, str], toolkit: cuda.Chosen | None
) -> str:
    serves_tls = "ON" if "ssl-cert-file" in service.args else "OFF"
    cmake = command_line({**CONSTANTS, "LLAMA_OPENSSL": serves_tls, **required, **choice.engine.cmake})
    return choice.artefact(pin, cmake, str(toolkit))


def command_line(options: dict[str, str | None]) -> list[str]:
    return ["-G", "Ninja", *(f"-D{name}={value}" for name, value in options.items() if value is not None)]
