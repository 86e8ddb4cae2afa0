"""Brings back earlier generations, from the host's own records."""

from dataclasses import dataclass, field

from llamarig.common.errors import InputError, RigError
from llamarig.connections.session import Session
from llamarig.planning import differences
from llamarig.planning.service import access
from llamarig.protocol.activation import (
    Activation,
    Rollback,
)
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.reports import format_time
from llamarig.protocol.state import Change, Generation, Record
from llamarig.workflows.deploy import activate, rpc_workers
from llamarig.workflows.service import control


@dataclass(frozen=True)
class Undo:
    targets: dict[str, Generation]
    start: list[str] = field(default_factory=list)
    stop: list[str] = field(default_factory=list)


def rollback(session: Session, only: str, number: int, ask: bool) -> None:
    control.prepare_host(session)
    records = {name: record for name, record in session.records(only).items() if only or record.kind.serves_a_model}
    if only == GATEWAY:
        raise InputError("The gateway has no rollback.", "Change rig_gateway in the inventory, and run `deploy`.")
    if number and len(records) > 1:
        raise InputError("Each service counts its own generations.", "Name one with --service.")
    targets = {name: target for name, record in records.items() if (target := _target(name, record, number))}
    if not targets:
        raise RigError(f"{only or session.host.name} has no earlier generation.", "See `history`.")
    if ask and not only:
        rows = [_row(session, records[name], target) for name, target in targets.items()]
        session.say.table(("service", "last changed", "would change"), rows)
        if not session.say.confirm(f"Roll back {', '.join(targets)}?"):
            raise InputError("Nothing was rolled back.", "--last undoes only the latest change, and --service one.")
    _apply(session, Undo(targets))


def undo_latest(session: Session) -> None:
    control.prepare_host(session)
    records = session.records()
    latest = session.facts.state.latest or Change("deploy")
    if latest.reason in ("rollback", "revert"):
        raise RigError(
            f"The latest change on {session.host.name} was itself a {latest.reason}.",
            "To go further back, name a service with --service. "
            "`deploy --force` brings back the inventory's versions, and `start` what was stopped.",
        )
    if latest.took_over:
        raise RigError(
            f"The latest change on {session.host.name} took over from {', '.join(latest.took_over)}, which a rollback "
            "would not bring back.",
            "`stop` the service that has its port, and then enable and start it yourself.",
        )
    models = {name: record for name, record in records.items() if record.kind.serves_a_model}
    undo = Undo(
        {name: target for name in latest.replaced if name in models and (target := models[name].rollback_target)},
        start=[name for name in latest.stopped if name in records],
        stop=[name for name in latest.started if name in records],
    )
    for name in latest.removed:
        session.say.warn(
            f"{name} was removed. To bring it back with its history, put it into the inventory, and deploy."
        )
    if not (undo.targets or undo.start or undo.stop):
        raise RigError(f"The latest change on {session.host.name} left nothing to go back to.", "See `history`.")
    _apply(session, undo)


def _apply(session: Session, undo: Undo) -> None:
    records = session.records()
    services = session.host.services
    specs = {name: records[name].current.spec for name in undo.start} | {
        name: access.carried_over(target.spec, records[name].current.spec, session.probed)
        for name, target in undo.targets.items()
    }
    running = [name for name in specs if name in undo.start or not (records[name].stopped or name in undo.stop)]
    parked = [name for name in specs if name not in running]
    running_instead = {name: other for name in parked if (other := session.facts.state.running_in_place_of(name))}
    evicted = [name for name in records if name in running_instead.values() and name not in (*running, *undo.stop)]
    work = Activation(
        session.lab.user,
        Rollback("rollback", back_to={name: target.number for name, target in undo.targets.items()}),
        start=[*(specs[name] for name in running), *(records[name].current.spec for name in evicted)],
        park=[specs[name] for name in parked],
        check=list(running_instead),
        stop=undo.stop,
        held_inputs={name: services[name].inputs for name in undo.targets if name in services},
    )
    with rpc_workers.on_same_build(session, work.start):
        activate.activate(session, work)
    for name, target in undo.targets.items():
        changes = ", ".join(differences.between(records[name].current.spec, specs[name])) or target.spec.build
        session.say.changed(f"roll {name} back to generation {target.number}: {changes}")
        if target.spec.access != specs[name].access:
            session.say.note(f"{name} keeps the address and key that it had just now. Only `deploy` changes those.")
    for name in undo.stop:
        session.say.changed(f"stop {name}")
    for name in undo.start:
        session.say.changed(f"start {name}")


def _target(name: str, record: Record, number: int) -> Generation | None:
    if number and (not record.generation(number) or number == record.current.number):
        raise InputError(f"{name} has no earlier generation {number}.", "See `history`.")
    return record.generation(number or record.current.replaces)


def _row(session: Session, record: Record, target: Generation) -> tuple[str, str, str]:
    current = record.current
    changes = differences.between(current.spec, access.carried_over(target.spec, current.spec, session.probed))
    return current.spec.name, f"{format_time(current.at)}, by a {current.reason}", ", ".join(changes) or "nothing"
