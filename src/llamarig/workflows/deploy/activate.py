"""Runs an activation on a host, and keeps the gateway and the lock file in step with it."""

import dataclasses

from llamarig.config.lock import HostRecord, Locked
from llamarig.connections.session import Session
from llamarig.planning import ownership, pins, supervision
from llamarig.protocol.activation import (
    Activation,
)
from llamarig.protocol.jobs import Job, JobStatus, Move
from llamarig.workflows import jobs
from llamarig.workflows.gateway import key_history, registration


def activate(session: Session, work: Activation) -> None:
    work = with_generations(session, work)
    with registration.with_routes_updated(session, work.names, [*work.start, *work.park], work.deploy.renamed):
        status = jobs.run(session, Job.create(work, work.purpose.reason, None))
    write_lock(session)
    show_comparisons(session, status)
    jobs.require(status)


def with_generations(session: Session, work: Activation) -> Activation:
    """Adds the generations that the activation was planned from, so that the host refuses it if they have changed."""
    locked = session.lab.project.lock.services(session.host.name)
    records = session.records()
    changing = [spec.name for spec in (*work.start, *work.park)]
    return dataclasses.replace(
        work,
        locked={name: entry.generation for name, entry in locked.items()},
        expected={name: records[name].current.number for name in changing if name in records},
    )


def show_comparisons(session: Session, status: JobStatus) -> None:
    for name, comparison in status.gates.items():
        if comparison.old and comparison.new:
            session.say.table((name, "old", "new"), comparison.rows())


def catch_up(session: Session) -> None:
    """Syncs the host and the lock file after whatever happened on the host since this checkout's last task."""
    recover_state(session)
    jobs.attach(session)
    key_history.sync_to_host(session)
    locked = session.lab.project.lock.services(session.host.name)
    unknown = ownership.unknown_services(session.probed)
    for name, record in session.records().items():
        now = record.current
        entry = locked.get(name)
        has_moved = entry and now.number > entry.generation and now.spec.pins != entry.pins
        if has_moved and name not in unknown:
            session.say.changed(f"llamarig.lock follows {name} to {now.spec.build}, after a {now.reason} by {now.by}")
    write_lock(session)


def recover_state(session: Session) -> None:
    """Repairs a damaged state and follows a changed rig_root, so that the state lists all the project's services."""
    if fault := session.facts.state_fault:
        session.say.warn(fault)
        session.ask.repair_state()
        session.say.changed("write the host's state again")
    if former := ownership.former_root(session.probed):
        if error := ownership.newly_encrypted(session.host, session.checkout):
            raise error  # that file may be what set rig_root
        title = ownership.move_step(former, session.facts.root)
        jobs.require(jobs.run(session, Job.create(Move(former), title, former)))
        session.say.changed(title)


def ensure_watchdog(session: Session) -> None:
    """Starts the watchdog if it is not running."""
    facts = session.facts
    if not facts.watchdog:
        specs = [record.current.spec for record in facts.state.services.values()]
        session.ask.ensure_watchdog(facts.state.watchdog, supervision.supervisor(specs, facts))
        session.say.changed("run the watchdog")


def write_lock(session: Session, adjusted: tuple[str, ...] = ()) -> None:
    """Updates the lock file for the services that this checkout knows. A second run would take others for dropped."""
    host = session.host
    records = session.records()
    checkout = dataclasses.replace(session.checkout, takes_over=False)
    if ownership.newly_encrypted(host, session.checkout):
        return
    own = {name: record for name, record in records.items() if ownership.knows(name, record, host, checkout)}
    reconciled = pins.reconciled(checkout.locked, session.facts)
    entries = checkout.locked | {name: reconciled[name] for name in own}
    entries |= {name: Locked(records[name].current.number, records[name].current.spec.pins) for name in adjusted}
    if host.coverage.lists_services:
        entries = {name: entry for name, entry in entries.items() if name in records or name in host.names}
    sources = checkout.host_record.sources | {
        name: record.source.salted for name, record in own.items() if record.source
    }
    is_deployed_whole = session.lab.task == "deploy" and not ownership.dropped(session.probed)
    ports = checkout.host_record.ports | {name: record.current.spec.port for name, record in own.items()}
    last_seen = HostRecord(
        sources={name: sources[name] for name in sorted(entries) if name in sources},
        connection_vars=host.connection_vars,
        files=host.coverage.files if is_deployed_whole else checkout.host_record.files,
        destroyed=checkout.host_record.destroyed and not records,
        ports={name: ports[name] for name, service in host.services.items() if name in ports and not service.port}
        | {name: port for name, port in checkout.host_record.ports.items() if name in host.unreadable},
    )
    save_lock(session, entries, last_seen)


def save_lock(session: Session, entries: dict[str, Locked], last_seen: HostRecord) -> None:
    with key_history.tolerate_lock_errors(session):
        session.lab.project.lock.write(session.host.name, entries, last_seen)
    key_history.sync_to_lock(session)
