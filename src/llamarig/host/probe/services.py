"""How each service is doing, from a look at it now and from what the watchdog knows."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

from llamarig.errors import RigError
from llamarig.host import nvidia, processes, runtimes
from llamarig.host.api import SILENT
from llamarig.host.gate import placement
from llamarig.host.processes import Process
from llamarig.host.records import shortcomings
from llamarig.host.records.facts import Condition, Holder, ServiceFacts, Watch
from llamarig.host.records.state import Record, State
from llamarig.host.rig import Rig
from llamarig.host.runtimes.base import Presence, Runtime
from llamarig.host.watchdog import notes, supervision


def observe(rig: Rig, state: State, holders: list[Holder]) -> dict[str, ServiceFacts]:
    if not state.services:
        return {}
    watched = bool(supervision.running(rig))

    def one(name: str) -> ServiceFacts:
        if state.trial and name in state.trial.names:
            return ServiceFacts("loading", "An activation is under way.")
        try:
            return _observe(rig, state.services[name], holders, watched)
        except RigError as error:
            return ServiceFacts("failing", str(error))

    with ThreadPoolExecutor(8) as pool:
        return dict(zip(state.services, pool.map(one, state.services), strict=True))


def attributed(holders: list[Holder], running: dict[str, ServiceFacts]) -> list[Holder]:
    """With the names of the services that they belong to."""
    servers = {
        name: process for name, seen in running.items() if holders and seen.pid and (process := Process.find(seen.pid))
    }
    owners = {pid: name for name, process in servers.items() for pid in process.family()}
    return [dataclasses.replace(each, service=owners.get(each.pid, "")) for each in holders]


def _observe(rig: Rig, record: Record, holders: list[Holder], watched: bool) -> ServiceFacts:
    runtime = runtimes.of(rig, record.current.spec)
    watch = notes.read_watch(rig, runtime.spec.name)
    if watch.activated != record.activated or not watched:
        watch = Watch(restarts=watch.restarts)
    if record.stopped:
        return ServiceFacts("stopped", watch=watch)
    presence = runtime.presence()
    condition, reason = _condition(runtime, presence, watch)
    if not (process := presence.process):
        return ServiceFacts(condition, reason, runtime.definition(), watch=watch)
    gpu_mib = sum(each.mib for each in nvidia.held_by(process.family(), holders))
    share = None
    if condition == "healthy":  # the watchdog has the log as well
        share = placement.short_share(runtime.spec, gpu_mib, "") or watch.gpu_share
    return ServiceFacts(
        condition,
        f"{reason} {shortcomings.partly_on_gpu(share)}".strip() if share else reason,
        runtime.definition(),
        pid=process.pid,
        uptime=process.uptime,
        memory_mib=process.memory_mib(),
        gpu_mib=gpu_mib or None,
        memlock_mib=processes.memlock_mib(process.pid),
        watch=watch,
        gpu_share=share,
    )


def _condition(runtime: Runtime, presence: Presence, watch: Watch) -> tuple[Condition, str]:
    if watch.condition in ("failing", "blocked"):
        return watch.condition, watch.reason
    if presence.state == "halted":
        return "stopped", "It was stopped outside llamarig; `start` brings it back."
    if presence.state == "absent":
        return "failing", "It is not running; `start` or `deploy` brings it back."
    if presence.state == "restarting":
        return "loading", "It is about to start."
    api = runtime.api()
    health = api.health(timeout=1)
    if health.ok:
        return ("sleeping" if api.sleeping() else "healthy"), watch.reason
    if health.status == SILENT and watch.condition == "healthy":
        return "healthy", "It is too busy to answer a health check."
    return "loading", watch.reason
