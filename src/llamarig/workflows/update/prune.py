"""Frees the disk space that no generation worth keeping needs."""

import contextlib
import dataclasses

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning import probe_request
from llamarig.planning.leftovers import is_inventory_readable, is_wanted
from llamarig.protocol.jobs import Retention, StoredItem
from llamarig.workflows.deploy import gather
from llamarig.workflows.deploy.gather import LookUp


def prune(session: Session, agreed: bool, ask: bool, rollbacks: bool) -> None:
    retention: Retention = "current" if rollbacks else "rollback"
    if not is_inventory_readable(session.probed):
        session.say.warn("The inventory does not say which services the host has, so its models are kept.")
    stored = [
        dataclasses.replace(item, kept_for="the inventory may still need it")
        if not item.kept_for and is_wanted(item, session.probed)
        else item
        for item in _stored(session, retention)
    ]
    leftovers = [item for item in stored if not item.kept_for]
    if leftovers:
        session.say.table(("not needed", "MiB"), [(item.name, _mib([item])) for item in leftovers])
    if needed := [item for item in stored if item.kept_for]:
        session.say.table(("kept", "MiB", "why"), [(item.name, _mib([item]), item.kept_for) for item in needed])
    if not leftovers:
        session.say.ok("there is nothing to prune")
        return
    size = f"{_mib(leftovers)} MiB"
    if agreed or (ask and session.say.confirm(f"Delete what is not needed, and free {size}?")):
        _delete(session, leftovers, retention)
        session.say.changed(f"free {size}")
    else:
        session.say.note(f"Nothing was deleted. `prune{' --rollbacks' if rollbacks else ''} --yes` frees {size}.")


def free_old_engines(session: Session, keep: set[str]) -> None:
    """Deletes unneeded engines after an update. Models and toolkits take long to fetch, so only `prune` frees those."""
    if not is_inventory_readable(session.probed):
        return
    unneeded = [
        item for item in _stored(session, "recent") if not (item.kept_for or item.history_of or item.name in keep)
    ]
    if engines := [item for item in unneeded if not item.name.startswith(("models/", "toolkits/", "files/"))]:
        _delete(session, engines, "recent")
        session.say.changed(f"free {_mib(engines)} MiB of engines that no recent generation needs")


def _stored(session: Session, retention: Retention) -> list[StoredItem]:
    planned: dict[str, str] = {}
    for service in session.host.services.values():
        with contextlib.suppress(RigError):
            spec = gather.plan_service(session, service, LookUp.NOTHING).spec
            planned |= dict.fromkeys([*spec.artefacts, spec.launch.image], f"the next deploy of {spec.name} needs it")
    return [
        dataclasses.replace(item, kept_for=item.kept_for or planned.get(item.name, ""))
        for item in session.ask.list_stored(probe_request.for_host(session.host).paths, retention)
    ]


def _delete(session: Session, leftovers: list[StoredItem], retention: Retention) -> None:
    session.ask.prune(probe_request.for_host(session.host).paths, retention, [item.name for item in leftovers])


def _mib(items: list[StoredItem]) -> str:
    return f"{sum(item.frees for item in items) / 2**20:,.0f}"
