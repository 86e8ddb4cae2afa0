"""Finds the foreign servers, as far as any user may see them."""

import os
import re
from collections.abc import Iterator
from typing import Any

from llamarig.agent.runtimes.foreign import ports, supervisors
from llamarig.agent.store.rig import MARKER
from llamarig.agent.system import processes, sockets, systemctl
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.protocol.facts import Listener
from llamarig.protocol.foreign import LLAMA_SERVE, SERVE_COMMANDS, ForeignServer, Supervisor
from llamarig.protocol.names import FOREIGN_LOG

PROGRAMS = ("llama-server", "llama-swap")
SERVER_EXEC_START = re.compile(
    r"""^ExecStart *=.*(?:\b(?P<program>llama-server|llama-swap)\b|(?<![\w.-])llama["']? +server?(?= +[-$]|["' ]*$))""",
    re.MULTILINE,
)


def find_all() -> list[ForeignServer]:
    """Returns the running foreign servers, and the enabled units that would start one."""
    serving = running()
    return [*serving, *_enabled_units(exclude=[server.supervisor for server in serving])]


def running() -> list[ForeignServer]:
    """Returns the running foreign servers. Those that a router or llama-swap has started count as part of it."""
    servers: list[ForeignServer] = []
    for process in processes.running("llama"):
        is_listed = any(process.pid in server.pids for server in servers)
        if not is_listed and (program := _program(process)) and (server := _server(process, program)):
            servers.append(server)
    return servers


def holder_of(port: int) -> ForeignServer | None:
    return next((server for server in running() if server.holds(port)), None)


def _program(process: Process) -> str:
    """Returns the kind of server that the process is, or "" for another tool. `llama cli`, say, may listen too."""
    program = process.program
    if program == "llama" and any(word in SERVE_COMMANDS for word in process.argv[1:2]):
        return LLAMA_SERVE
    return program if program.startswith(PROGRAMS) else ""


def _server(process: Process, program: str) -> ForeignServer | None:
    """Describes the process. Returns None if it is llamarig's own, is in a nested system, or does not listen."""
    is_in_a_container = re.search(r"docker[-/]|libpod-", process.cgroup)
    if process.depth > (1 if is_in_a_container else 0) or _is_under_process_runtime(process):
        return None
    supervisor = supervisors.supervisor_of(process)
    if supervisor and supervisor.name.startswith(supervisors.OWN_PREFIX):
        return None
    is_hidden = False
    try:
        inner = sockets.listeners_of(process.pid)
    except PermissionError:
        is_hidden = True
        inner = ports.listeners_of_hidden(process, supervisor)
    if not inner and not is_hidden:
        return None
    container = supervisors.container_of(process)
    outer = _host_listeners(inner, process, container) or [Listener("", 0)]
    return ForeignServer(
        program=program,
        supervisor=supervisor,
        bind=outer[0].address,
        port=outer[0].port,
        pids=process.family(),
        user=supervisors.user_name(process.uid),
        memory_mib=process.memory_mib(),
        is_hidden=is_hidden or bool(supervisors.DOCKER_ID.search(process.cgroup) and not container),
    )


def _is_under_process_runtime(process: Process) -> bool:
    """Returns whether llamarig's process runtime started it.

    If so, it or the wrapper script that leads its session works in a rig_root, or writes to a log there.
    """
    for member in filter(None, (process, Process.find(process.session))):
        roots = [member.folder, member.output.rpartition("/logs/")[0]]
        is_restored_foreign = member.output.endswith(FOREIGN_LOG)
        if not is_restored_foreign and any(root and os.path.exists(f"{root}/{MARKER}") for root in roots):
            return True
    return False


def _host_listeners(inner: list[Listener], process: Process, container: dict[str, Any]) -> list[Listener]:
    """Translates the process's listening addresses into those that reach it from the host."""
    if not container:
        return [listener for listener in inner if not process.depth or listener in sockets.listeners()]
    if container["HostConfig"]["NetworkMode"] == "host":
        return inner
    published = container["NetworkSettings"]["Ports"] or {}
    bindings = [binding for listener in inner for binding in published.get(f"{listener.port}/tcp") or []]
    return [Listener(binding["HostIp"] or "0.0.0.0", int(binding["HostPort"])) for binding in bindings]


def _enabled_units(exclude: list[Supervisor | None]) -> Iterator[ForeignServer]:
    user = supervisors.user_name(os.getuid())
    units = {Supervisor("unit", file.name): file for file in systemctl.enabled_files("--system")}
    units |= {Supervisor("user unit", file.name, user): file for file in systemctl.enabled_files("--user")}
    for unit, file in units.items():
        text = files.read(file)
        command = SERVER_EXEC_START.search(text.replace("\\\n", " "))
        if command and unit not in exclude and not unit.name.startswith(supervisors.OWN_PREFIX):
            with_drop_ins = supervisors.definition(unit) or text
            yield ForeignServer(command["program"] or LLAMA_SERVE, unit, port=ports.of_unit(with_drop_ins, unit))
