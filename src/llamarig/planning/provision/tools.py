"""Lists the tools that a host lacks to build and to download.

Each is detected by a command or a file, since those have the same names on every system.
"""

from collections.abc import Collection

from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import Facts
from llamarig.protocol.jobs import Build, CondaEnvironment, Download
from llamarig.protocol.spec import Kind

BY_COMMAND = {"git": "git", "cmake": "cmake", "ninja": "ninja", "c++": "compilers", "cc": "compilers"}
OPENSSL_HEADER = "/usr/include/openssl/ssl.h"
VULKAN_HEADERS = {
    "/usr/include/vulkan/vulkan.hpp": "vulkan-headers",
    "/usr/include/spirv/unified1/spirv.hpp": "spirv-headers",
}


def missing_required(services: Collection[PlannedService], probed: ProbedHost) -> list[str]:
    facts = probed.facts
    missing = []
    if not facts.python:
        missing.append("python3")
    if _needs_python_libraries(services, probed) and not facts.python_venv:
        missing += ["venv", "ca-certificates"]
    if _builds(services):
        missing += [need for command, need in BY_COMMAND.items() if command not in facts.commands]
        if "git" in missing:
            missing.append("ca-certificates")
    if _builds([planned for planned in services if planned.spec.tls]) and OPENSSL_HEADER not in facts.paths:
        missing.append("openssl-headers")
    if _builds([planned for planned in services if planned.spec.backend == "vulkan"]):
        missing += [need for header, need in VULKAN_HEADERS.items() if header not in facts.paths]
        if "glslc" not in facts.commands:
            missing.append("glslc")
    return missing


def missing_optional(services: Collection[PlannedService], facts: Facts) -> list[str]:
    """Returns the missing tools that a build would use, but can do without."""
    builds = _builds(services)
    missing = []
    if builds and "ccache" not in facts.commands:
        missing.append("ccache")
    # A private toolkit brings its own OpenSSL.
    wanting_tls = [build for build in builds if not build.toolkit and "-DLLAMA_OPENSSL=OFF" not in build.cmake]
    if wanting_tls and OPENSSL_HEADER not in facts.paths:
        missing.append("openssl-headers")
    return missing


def _builds(services: Collection[PlannedService]) -> list[Build]:
    return [job.work for planned in services for job in planned.jobs if isinstance(job.work, Build)]


def _needs_python_libraries(services: Collection[PlannedService], probed: ProbedHost) -> bool:
    works = [job.work for planned in services for job in planned.jobs]
    if any(planned.spec.kind is Kind.GATEWAY for planned in services):
        return True
    if probed.host.is_local:  # the controller's libraries are used, and lack only the converter's
        return any(isinstance(work, Download) and work.pin.convert_to for work in works)
    return (
        any(isinstance(work, Download) and not work.pin.is_sent for work in works)
        or any(isinstance(work, CondaEnvironment) for work in works)
        or any(build.toolkit for build in _builds(services))
        or any(planned.unresolved for planned in services)
    )
