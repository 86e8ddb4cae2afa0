"""What a host lacks for its services, and the commands, as root, that supply it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import memlock_file

BUILD_TOOLS = {
    "git": "git",
    "cmake": "cmake",
    "ninja": "ninja-build",
    "c++": "build-essential",
    "cc": "build-essential",
}
VULKAN = ["libvulkan-dev", "glslc", "spirv-headers"]
OPENSSL_HEADER = "/usr/include/openssl/ssl.h"
APT = [
    "env",
    "DEBIAN_FRONTEND=noninteractive",
    "NEEDRESTART_MODE=l",
    "apt-get",
    "--quiet",
    "--yes",
    "-o",
    "DPkg::Lock::Timeout=300",
]
NVIDIA_SITE = "https://nvidia.github.io/libnvidia-container"
NVIDIA_KEY = "/usr/share/keyrings/llamarig-nvidia-container.asc"


@dataclass(frozen=True)
class Command:
    argv: list[str]
    stdin: str = ""
    may_fail: bool = False


@dataclass(frozen=True)
class Step:
    title: str
    commands: list[Command] = field(default_factory=list)  # none where llamarig cannot do it on this system
    optional: bool = False  # the services run without it
    question: str = ""  # to be answered with yes first
    as_user_first: bool = False  # it may work without sudo


def steps(services: Collection[PlannedService], probed: ProbedHost) -> list[Step]:
    facts, found = probed.facts, []
    runtimes = {planned.spec.launch.runtime for planned in services}
    packages = _packages(services, probed)
    if "compose" in runtimes:
        packages += ["docker.io"] * (not facts.docker.installed)
        packages += ["docker-compose-v2"] * ("ubuntu" in facts.os and not facts.docker.compose)
    helpful = _helpful_packages(services, facts)
    if probed.host.variables.rig_gateway and "haproxy" not in facts.commands:
        step = _install(["haproxy"], facts)
        # The package starts a service of its own, which nobody asked for.
        disable = [Command(["systemctl", "disable", "--now", "haproxy"], may_fail=True)] * bool(step.commands)
        found.append(Step(step.title, step.commands + disable))
    if packages or helpful:
        found.insert(0, _install(list(dict.fromkeys(packages + helpful)), facts, optional=not packages))
    if "compose" in runtimes:
        found += _docker_steps(any(each.spec.backend == "cuda" and each.spec.launch.image for each in services), facts)
    if facts.systemd and facts.uid and not facts.linger and runtimes - {"process"}:
        linger = Command(["loginctl", "--no-ask-password", "enable-linger", facts.user])
        found.append(Step("enable lingering, so that services outlive the login", [linger], as_user_first=True))
    if facts.uid and facts.memlock_mib is not None and any(_locks_under_systemd(planned) for planned in services):
        found += [] if facts.memlock_raised else [_memlock_step(facts)]
    return found


def locks_memory(planned: PlannedService) -> bool:
    return "mlock" in str(planned.args.get("load-mode"))


def _locks_under_systemd(planned: PlannedService) -> bool:
    return locks_memory(planned) and planned.spec.launch.runtime == "systemd"


def _builds(services: Collection[PlannedService]) -> bool:
    return any(job.kind == "Build" for planned in services for job in planned.jobs)


def _helpful_packages(services: Collection[PlannedService], facts: Facts) -> list[str]:
    """A build goes on without these."""
    found = []
    if _builds(services) and "ccache" not in facts.commands:
        found.append("ccache")
    on_the_system = [
        job for planned in services for job in planned.jobs if job.kind == "Build" and not job.work.toolkit
    ]
    if on_the_system and OPENSSL_HEADER not in facts.paths:
        found.append("libssl-dev")
    return found


def _packages(services: Collection[PlannedService], probed: ProbedHost) -> list[str]:
    facts, jobs = probed.facts, [job for planned in services for job in planned.jobs]
    fetches = any(job.kind in ("Download", "CondaEnvironment") or getattr(job.work, "toolkit", None) for job in jobs)
    fetches |= any(planned.unresolved for planned in services)
    missing = ["python3"] * (not facts.python)
    converts = any(job.kind == "Download" and job.work.pin.convert_to for job in jobs)
    # A local host borrows the controller's libraries, which are all that it needs but for the converter.
    needs_libraries = converts if probed.host.is_local else fetches
    if needs_libraries and not facts.python_venv:
        missing += ["python3-venv", "ca-certificates"]
    if _builds(services):
        missing += [package for command, package in BUILD_TOOLS.items() if command not in facts.commands]
        missing += ["ca-certificates"] * ("git" in missing)
    wanted = [package for planned in services for package in planned.packages]
    wanted += [package for each in services if each.spec.backend == "vulkan" and _builds([each]) for package in VULKAN]
    missing += [package for package in (*wanted, *probed.host.variables.rig_packages) if package not in facts.packages]
    return list(dict.fromkeys(missing))


def _install(packages: list[str], facts: Facts, optional: bool = False) -> Step:
    commands = _apt(packages) if "apt-get" in facts.commands else []
    return Step(f"install {', '.join(packages)}", commands, optional)


def _apt(packages: list[str]) -> list[Command]:
    # One dead source in the host's list must not stop us.
    update = Command([*APT, "update"], may_fail=True)
    return [update, Command([*APT, "install", "--no-install-recommends", "--no-remove", *packages])]


def _write(path: str, text: str) -> Command:
    return Command(["install", "-D", "--mode=644", "/dev/stdin", path], text)


def _docker_steps(needs_gpu: bool, facts: Facts) -> list[Step]:
    docker, found = facts.docker, []
    if not docker.installed or docker.problem:
        commands = [Command(["systemctl", "enable", "--now", "docker"])] * facts.systemd
        commands += [Command(["usermod", "--append", "--groups", "docker", facts.user])] * bool(facts.uid)
        found.append(Step(f"start Docker and let {facts.user} use it", commands))
    if needs_gpu and not docker.nvidia:
        source = f"deb [signed-by={NVIDIA_KEY}] {NVIDIA_SITE}/stable/deb/$(ARCH) /\n"
        commands = [
            *_apt(["curl", "ca-certificates"]),
            Command(["curl", "--fail", "--silent", "--show-error", "--output", NVIDIA_KEY, f"{NVIDIA_SITE}/gpgkey"]),
            _write("/etc/apt/sources.list.d/llamarig-nvidia-container.list", source),
            *_apt(["nvidia-container-toolkit"]),
            Command(["systemctl", "restart", "docker"]),
        ]
        question = "This restarts Docker, and with it every running container. Go on?"
        # Where Docker did not answer us, there is no telling what it runs.
        asked = question if docker.running or docker.problem else ""
        found.append(
            Step("install the NVIDIA Container Toolkit", commands * ("apt-get" in facts.commands), question=asked)
        )
    return found


def _memlock_step(facts: Facts) -> Step:
    """The running manager's limit is raised in place, since restarting it would end its services."""
    commands = [_write(memlock_file(facts.uid), "[Service]\nLimitMEMLOCK=infinity\n")]
    commands += [Command(["prlimit", "--memlock=unlimited", "--pid", str(facts.user_manager)], may_fail=True)] * bool(
        facts.user_manager
    )
    return Step(f"let {facts.user}'s services lock memory", commands, optional=True)
