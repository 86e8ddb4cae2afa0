"""Finds the port of a foreign server whose own sockets cannot be seen: another user's, or a unit that is stopped."""

import contextlib
import os
import pwd
import re
import shutil
from pathlib import Path

from llamarig.agent.runtimes.foreign import supervisors
from llamarig.agent.system import sockets
from llamarig.agent.system.processes import Process, parse_environment
from llamarig.common import commands, files
from llamarig.protocol import unitfile
from llamarig.protocol.facts import Listener
from llamarig.protocol.foreign import USUAL_PORTS, Supervisor

FORMER_PORT, TODAYS_PORT = USUAL_PORTS
HELP_SECONDS = 10
BINARY = re.compile(r"""(?<![^\s"'])(?:[^\s"']*/)?(?:llama-server(?![^\s"'])|llama(?=["']? +server?\b))""")


def listeners_of_hidden(process: Process, supervisor: Supervisor | None) -> list[Listener]:
    """Picks the sockets of another user's server from all that this user listens on."""
    listeners = sockets.listeners_near(process.pid, process.uid)
    argv = process.argv
    unit = supervisor if supervisor and supervisor.kind != "container" else None
    env = _variables(supervisors.definition(unit), unit) if unit else {}
    port = _named_port(" ".join(argv), env)
    if port is None and (process.depth or process.program.startswith("llama-swap")):
        port = next((usual for usual in USUAL_PORTS if any(listener.port == usual for listener in listeners)), 0)
    elif port is None:
        open_ports = {listener.port for listener in listeners}.intersection(USUAL_PORTS)
        # Many other programs use the former default port, and hardly any uses today's.
        port = (_default_port("".join(argv[:1])) or TODAYS_PORT) if len(open_ports) > 1 else max(open_ports, default=0)
    return [listener for listener in listeners if listener.port == port]


def of_unit(text: str, unit: Supervisor) -> int:
    """Returns the port that a unit's server would listen on, or 0 where that cannot be told."""
    text = text.replace("\\\n", " ")
    command = _with_home("".join(_settings(text, "ExecStart")[-1:]).lstrip("-+!@:"), unit)
    env = _variables(text, unit)
    command = re.sub(r"\$\{?(\w+)\}?", lambda variable: env.get(variable[1], variable[0]), command)
    is_a_container = re.search(r"\b(docker|podman) ", command)
    if is_a_container and (published := re.search(r" (?:-p|--publish)[= ]*(?:\S*:)?(\d{1,5}):\d", command)):
        return int(published[1])
    if (port := _named_port(command, env)) is not None:
        return port
    if is_a_container or "llama-swap" in command:
        return FORMER_PORT
    binaries = BINARY.findall(command)
    return _default_port(binaries[-1]) if binaries and "$" not in command else 0


def _named_port(command: str, env: dict[str, str]) -> int | None:
    """Returns the port that a command or its environment names; 0 where a variable stands for it."""
    values = re.findall(r"(?:-port|-listen|LLAMA_ARG_PORT)[= ]+(\S+)", command) or [env.get("LLAMA_ARG_PORT")]
    if not values[-1]:
        return None
    port = values[-1].strip("'\"").rpartition(":")[2]
    return int(port) if re.fullmatch(r"[0-9]{1,5}", port) else 0


def _settings(text: str, name: str) -> list[str]:
    return [value.strip() for value in unitfile.settings(text, f"{name} *")]


def _variables(text: str, unit: Supervisor) -> dict[str, str]:
    """Reads a unit's environment, with those of its files that this user may read."""
    words = unitfile.words(" ".join(_settings(text, "Environment")))
    for file in _settings(text, "EnvironmentFile"):
        words += files.read(_with_home(file.lstrip("-"), unit)).splitlines()
    return {name.strip(): value.strip("\"' ") for name, value in parse_environment(words).items()}


def _with_home(text: str, unit: Supervisor) -> str:
    return text.replace("%h", os.path.expanduser(f"~{unit.owner or 'root'}"))


def _default_port(program: str) -> int:
    """Asks a binary's --help for its default port. Returns 0 where it does not say, or may not be run."""
    name = os.path.basename(program)
    path = (shutil.which(name) or "") if program == name else program
    is_a_server = name in ("llama", "llama-server") and os.path.isabs(path) and os.path.isfile(path)
    if not is_a_server or (as_owner := _run_prefix(path)) is None:
        return 0
    # It loads back ends from its working folder, and would open the GPU.
    argv = [*as_owner, "env", "CUDA_VISIBLE_DEVICES=", path, *(["serve"] if name == "llama" else []), "--help"]
    output = commands.run(argv, HELP_SECONDS, cwd=Path("/")).output
    default = re.search(r"^--port .*\(default: (\d{1,5})\)", output, re.MULTILINE)
    return int(default[1]) if default else 0


def _run_prefix(path: str) -> list[str] | None:
    """Returns the words before a command that run the binary with no more rights than whoever could have replaced it.

    Returns None if there is no such way, or if it is a script.
    """
    with contextlib.suppress(OSError, KeyError), open(path, "rb") as binary:
        if binary.read(4) != b"\x7fELF":  # a script may ignore --help, and start its server
            return None
        real = Path(os.path.realpath(path))
        paths = {Path(path), *Path(path).parents, real, *real.parents}
        other_owners = {part.lstat().st_uid for part in paths} - {0, os.getuid()}
        if not other_owners:
            return []
        if os.getuid() == 0 and len(other_owners) == 1:
            owner = pwd.getpwuid(other_owners.pop())
            return ["setpriv", f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}", "--init-groups", "--reset-env"]
    return None
