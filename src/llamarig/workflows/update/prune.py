"""Frees the disk space that no generation worth keeping needs."""

import contextlib
import dataclasses

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning import probe_request
from llamarig.planning.leftovers import is_clear, is_wanted
from llamarig.protocol.jobs import Leftover, Retention
from llamarig.workflows.deploy import gather
from llamarig.workflows.deploy.gather import LookUp


def prune(session: Session, agreed: bool, ask: bool, rollbacks: bool) -> None:
    retention: Retention = "current" if rollbacks else "rollback"
    if not is_clear(session.probed):
        session.say.warn("The inventory does not say which services the host has, so its models are kept.")
    stored = [
        dataclasses.replace(each, kept_for="the inventory may still need it")
        if not each.kept_for and is_wanted(each, session.probed)
        else each
        for each in _stored(session, retention)
    ]
    leftovers = [each for each in stored if not each.kept_for]
    if leftovers:
        session.say.table(("not needed", "MiB"), [(each.name, _mib([each])) for each in leftovers])
    if kept := [each for each in stored if each.kept_for]:
        session.say.table(("kept", "MiB", "why"), [(each.name, _mib([each]), each.kept_for) for each in kept])
    if not leftovers:
        session.say.ok("there is nothing to prune")
        return
    size = f"{_mib(leftovers)} MiB"
    if agreed or (ask and session.say.confirm(f"Delete what is not needed, and free {size}?")):
        _delete(session, leftovers, retention)
        session.say.changed(f"free {size}")
    else:
        session.say.note(f"Nothing was deleted. `prune{' --rollbacks' if rollbacks else ''} --yes` frees {size}.")


def free_old_engines(session: Session, but: set[str]) -> None:
    """After an update. Models and toolkits take long to fetch again, so only `prune` frees those."""
    if not is_clear(session.probed):
        return
    unneeded = [
        each for each in _stored(session, "recent") if not (each.kept_for or each.history_of or each.name in but)
    ]
    if engines := [each for each in unneeded if not each.name.startswith(("models/", "toolkits/", "files/"))]:
        _delete(session, engines, "recent")
        session.say.changed(f"free {_mib(engines)} MiB of engines that no recent generation needs")


def _stored(session: Session, retention: Retention) -> list[Leftover]:
    planned: dict[str, str] = {}
    for service in session.host.services.values():
        with contextlib.suppress(RigError):
            spec = gather.plan_service(session, service, LookUp.NOTHING).spec
            planned |= dict.fromkeys([*spec.artefacts, spec.launch.image], f"the next deploy of {spec.name} needs it")
    return [
        dataclasses.replace(each, kept_for=each.kept_for or planned.get(each.name, ""))
        for each in session.ask.stored(probe_request.about(session.host).paths, retention)
    ]


def _delete(session: Session, leftovers: list[Leftover], retention: Retention) -> None:
    session.ask.prune(probe_request.about(session.host).paths, retention, [each.name for each in leftovers])


def _mib(listed: list[Leftover]) -> str:
    return f"{sum(each.frees for each in listed) / 2**20:,.0f}"
