"""Gathers each service's state, from a direct check and from the watchdog's record."""

import dataclasses
import functools

from llamarig.agent import runtimes
from llamarig.agent.activation.gate import placement, verification
from llamarig.agent.probe import health
from llamarig.agent.runtimes import api
from llamarig.agent.runtimes.api import busy_slots
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gpus, processes
from llamarig.agent.system.processes import Process
from llamarig.agent.watchdog import supervision
from llamarig.common.background import Background
from llamarig.common.errors import RigError
from llamarig.protocol import shortcomings
from llamarig.protocol.cards import Holder
from llamarig.protocol.facts import ServiceFacts
from llamarig.protocol.foreign import ForeignServer
from llamarig.protocol.health import Watch
from llamarig.protocol.state import State, Wanted


def observe(
    rig: Rig, state: State, holders: list[Holder], foreign: list[ForeignServer], counts_slots: bool = False
) -> dict[str, ServiceFacts]:
    if not state.services:
        return {}
    watched = bool(supervision.running_version(rig))

    def observe_one(name: str) -> ServiceFacts:
        if state.trial and name in state.trial.names:
            return ServiceFacts("loading", "It is being started, stopped or replaced.")
        try:
            facts = _observe(rig, state, name, holders, watched, counts_slots)
        except RigError as error:
            return ServiceFacts("failing", str(error))
        # A foreign server's answers would pass for ours. Older builds even share a port, and then split its clients.
        other = next((server for server in foreign if server.holds(state.services[name].current.spec.port)), None)
        if other and state.wanted(name) in (Wanted.RUNNING, Wanted.ON_DEMAND):
            return dataclasses.replace(facts, state="blocked", reason=f"{other.port_conflict} {other.takeover_hint}")
        return facts

    pending = {name: Background(observe_one, name) for name in state.services}
    return {name: thread.result() for name, thread in pending.items()}


def with_service_names(holders: list[Holder], running: dict[str, ServiceFacts]) -> list[Holder]:
    """Returns the holders of GPU memory, each with the name of the service that it belongs to."""
    if not holders:
        return []
    owners = {}
    for name, facts in running.items():
        if facts.pid and (process := Process.find(facts.pid)):
            owners.update(dict.fromkeys(process.family(), name))
    return [dataclasses.replace(holder, service=owners.get(holder.pid, "")) for holder in holders]


def _observe(
    rig: Rig, state: State, name: str, holders: list[Holder], watched: bool, counts_slots: bool
) -> ServiceFacts:
    record = state.services[name]
    runtime = runtimes.runtime_for(rig, record.current.spec)
    watch = health_records.read_watch(rig, runtime.spec.name)
    if watch.activated != record.activated or not watched:
        watch = Watch(restarts=watch.restarts)
    changed = verification.downloads_changed(runtime, record.proof)
    if record.stopped:
        return ServiceFacts("stopped", watch=watch, downloads_changed=changed)
    if state.pause and state.wanted(name) is Wanted.PAUSED:
        return ServiceFacts("paused", f"The host is paused {state.pause.end}.", watch=watch, downloads_changed=changed)
    presence = runtime.presence()
    check = health.on_demand if runtime.spec.demand else health.always_loaded
    slots = functools.cache(lambda: runtime.api().slots(health.SILENT_SECONDS))  # so that it is asked once at most
    service_state, reason = check(runtime, record, presence, watch, slots)
    if not (process := presence.process):
        return ServiceFacts(service_state, reason, runtime.definition(), watch=watch, downloads_changed=changed)
    gpu_mib = sum(holder.mib for holder in gpus.held_by(process.family(), holders))
    share = None
    if service_state == "healthy":  # the watchdog's figure also draws on the log
        share = placement.short_share(runtime.spec, gpu_mib, "") or watch.gpu_share
    if share:
        reason = f"{reason} {shortcomings.partly_on_gpu(share)}".strip()
    # Asking would keep a server from sleeping. A server in a long prefill does not answer.
    has_slots = counts_slots and service_state == "healthy" and not runtime.spec.sleep_after and slots().ok
    return ServiceFacts(
        state=service_state,
        reason=reason,
        definition=runtime.definition(),
        pid=process.pid,
        uptime=process.uptime,
        memory_mib=process.memory_mib(),
        gpu_mib=gpu_mib or None,
        memlock_mib=processes.memlock_mib(process.pid),
        watch=watch,
        gpu_share=share,
        busy_slots=len(busy_slots(slots())) if has_slots else None,
        certificate=api.certificate(runtime.spec) if record.kind.serves_a_model else "",
        downloads_changed=changed,
    )
