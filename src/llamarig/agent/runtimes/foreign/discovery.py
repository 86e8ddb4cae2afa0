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
from llamarig.protocol.foreign import LLAMA_SERVE, SERVE_COMMANDS, ForeignServer, Keeper
from llamarig.protocol.names import FOREIGN_LOG

PROGRAMS = ("llama-server", "llama-swap")
IN_A_UNIT = re.compile(
    r"""^ExecStart *=.*(?:\b(?P<program>llama-server|llama-swap)\b|(?<![\w.-])llama["']? +server?(?= +[-$]|["' ]*$))""",
    re.MULTILINE,
)


def everything() -> list[ForeignServer]:
    serving = running()
    return [*serving, *_enabled_units(but=[server.keeper for server in serving])]


def running() -> list[ForeignServer]:
    """A router or llama-swap stands for the servers that it has started."""
    found: list[ForeignServer] = []
    for process in processes.running("llama"):
        is_listed = any(process.pid in server.pids for server in found)
        if not is_listed and (program := _program(process)) and (server := _server(process, program)):
            found.append(server)
    return found


def holder_of(port: int) -> ForeignServer | None:
    return next((server for server in running() if server.holds(port)), None)


def _program(process: Process) -> str:
    """Names the kind of server that it is. Nothing for another tool, such as `llama cli`, which may listen too."""
    program = process.program
    if program == "llama" and any(word in SERVE_COMMANDS for word in process.argv[1:2]):
        return LLAMA_SERVE
    return program if program.startswith(PROGRAMS) else ""


def _server(process: Process, program: str) -> ForeignServer | None:
    """None for one of ours, one of a guest system, and one that does not serve."""
    is_in_a_container = re.search(r"docker[-/]|libpod-", process.cgroup)
    if process.depth > (1 if is_in_a_container else 0) or _is_of_the_process_runtime(process):
        return None
    keeper = supervisors.keeper_of(process)
    if keeper and keeper.name.startswith(supervisors.OURS):
        return None
    is_hidden = False
    try:
        inner = sockets.listeners_of(process.pid)
    except PermissionError:
        is_hidden = True
        inner = ports.listeners_of_hidden(process, keeper)
    if not inner and not is_hidden:
        return None
    container = supervisors.container_of(process)
    outer = _as_the_host_sees_them(inner, process, container) or [Listener("", 0)]
    return ForeignServer(
        program=program,
        keeper=keeper,
        bind=outer[0].address,
        port=outer[0].port,
        pids=process.family(),
        user=supervisors.user_name(process.uid),
        memory_mib=process.memory_mib(),
        is_hidden=is_hidden or bool(supervisors.DOCKER_ID.search(process.cgroup) and not container),
    )


def _is_of_the_process_runtime(process: Process) -> bool:
    """It, or the wrapper script that leads its session, works in a rig_root or writes to one of its logs."""
    for each in filter(None, (process, Process.find(process.session))):
        roots = [each.folder, each.output.rpartition("/logs/")[0]]
        is_brought_back = each.output.endswith(FOREIGN_LOG)
        if not is_brought_back and any(root and os.path.exists(f"{root}/{MARKER}") for root in roots):
            return True
    return False


def _as_the_host_sees_them(inner: list[Listener], process: Process, container: dict[str, Any]) -> list[Listener]:
    if not container:
        return [each for each in inner if not process.depth or each in sockets.listeners()]
    if container["HostConfig"]["NetworkMode"] == "host":
        return inner
    published = container["NetworkSettings"]["Ports"] or {}
    bindings = [binding for each in inner for binding in published.get(f"{each.port}/tcp") or []]
    return [Listener(binding["HostIp"] or "0.0.0.0", int(binding["HostPort"])) for binding in bindings]


def _enabled_units(but: list[Keeper | None]) -> Iterator[ForeignServer]:
    me = supervisors.user_name(os.getuid())
    units = {Keeper("unit", file.name): file for file in systemctl.enabled_files("--system")}
    units |= {Keeper("user unit", file.name, me): file for file in systemctl.enabled_files("--user")}
    for unit, file in units.items():
        text = files.read(file)
        command = IN_A_UNIT.search(text.replace("\\\n", " "))
        if command and unit not in but and not unit.name.startswith(supervisors.OURS):
            with_drop_ins = supervisors.definition(unit) or text
            yield ForeignServer(command["program"] or LLAMA_SERVE, unit, port=ports.of_unit(with_drop_ins, unit))
