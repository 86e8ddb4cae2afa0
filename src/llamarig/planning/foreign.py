"""What the foreign servers of a host mean for its services."""

import dataclasses
from typing import TypeVar

from llamarig.planning.probed import ProbedHost
from llamarig.protocol.cards import Gpu
from llamarig.protocol.facts import Facts
from llamarig.protocol.foreign import USUAL_PORTS, ForeignServer
from llamarig.protocol.reports.setup import Finding

AnyGpu = TypeVar("AnyGpu", bound=Gpu)


def notices(probed: ProbedHost) -> list[Finding]:
    """Returns a finding for each foreign server, for `init` and `doctor`."""
    return [_notice(server, probed) for server in probed.facts.foreign]


def boot_conflicts(probed: ProbedHost) -> list[str]:
    """Returns a warning for each stopped foreign server that the next boot may start on one of our ports."""
    stopped = [server for server in probed.facts.foreign if not server.pids and _conflicts(server, probed)]
    stopped = [server for server in stopped if server not in probed.replaced]
    return [f"{notice.what} {notice.remedy}" for notice in (_notice(server, probed) for server in stopped)]


def facts_after_takeover(probed: ProbedHost) -> Facts:
    """Returns the facts with the memory freed of the foreign servers that are replaced or have a service's port."""
    facts = probed.facts
    replaced = {pid for server in probed.replaced for pid in server.pids}
    running = [server for server in facts.foreign if server.pids]
    leaving = [server for server in running if server.port in _ports(probed) or replaced.intersection(server.pids)]
    if not leaving:
        return facts
    pids = {pid for server in leaving for pid in server.pids}
    released = [holder for holder in facts.holders if holder.pid in pids]

    def freed(gpu: AnyGpu) -> AnyGpu:
        held = sum(holder.mib for holder in released if facts.cards.devices.get(holder.gpu) == gpu.device)
        # Where nvidia-smi lists no process's memory, as under WSL2, it is unknown how much will be free.
        is_known = gpu.free_mib is not None and any(holder.mib for holder in facts.holders)
        return dataclasses.replace(gpu, free_mib=(gpu.free_mib or 0) + held if is_known else None)

    in_ram = sum(server.memory_mib for server in leaving)
    if facts.nvidia.unified:
        in_ram += sum(holder.mib for holder in released)
    return dataclasses.replace(
        facts,
        nvidia=dataclasses.replace(facts.nvidia, gpus=[freed(gpu) for gpu in facts.nvidia.gpus]),
        amd=[freed(gpu) for gpu in facts.amd],
        holders=[holder for holder in facts.holders if holder not in released],
        available_mib=facts.available_mib + in_ram,
    )


def _notice(server: ForeignServer, probed: ProbedHost) -> Finding:
    where = f" on port {server.port}" if server.port else ""
    conflicts = _conflicts(server, probed)
    if not server.pids:
        message = f"{server} does not serve now, but the next boot starts it{where}."
        if conflicts:
            risk = "It may then take that port from us." if where else "Its port is unknown, and may be one of ours."
            return Finding("warning", f"{message} {risk}", server.takeover_hint)
        return Finding("warning", message, "`import` reads its file, and `deploy --replace` disables it.")
    message = f"{server} serves{where}, and llamarig does not look after it."
    if conflicts:
        return Finding("warning", message, server.takeover_hint)
    return Finding("warning", message, f"`import --host {probed.host.name} --running` makes a service of it.")


def _conflicts(server: ForeignServer, probed: ProbedHost) -> bool:
    """Returns whether the server has one of our ports. A stopped one with no known port may take either default."""
    possible = (server.port,) if server.port or server.pids else USUAL_PORTS
    return not _ports(probed).isdisjoint(possible)


def _ports(probed: ProbedHost) -> set[int]:
    return {*probed.host.named_ports, *(record.current.spec.port for record in probed.facts.state.services.values())}
