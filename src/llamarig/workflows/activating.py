"""Has a host replace what serves, with the gateway and the lock file kept in step."""

import dataclasses

from llamarig.config.lock import Locked
from llamarig.decisions import pins
from llamarig.host.records.jobs import Activation, Job
from llamarig.workflows import gateway, jobs
from llamarig.workflows.session import Session


def activate(session: Session, work: Activation) -> None:
    locked = session.lab.project.lock.of(session.host.name)
    work = dataclasses.replace(work, after={name: each.generation for name, each in locked.items()})
    with gateway.attending(session, work.names):
        status = jobs.run(session, Job.of(work, work.reason, None))
        session.probe()
    write_lock(session)
    for name, comparison in status.gates.items():
        if comparison.old:
            session.say.table((name, "old", "new"), comparison.rows())
    jobs.require(status)


def catch_up(session: Session) -> None:
    """With whatever happened on the host while this checkout was not looking."""
    if fault := session.facts.state_fault:
        session.say.warn(fault)
        session.ask.mend_state()
        session.say.changed("write the host's state again")
        session.probe()
    jobs.attach(session)
    locked = session.lab.project.lock.of(session.host.name)
    for name, record in session.records().items():
        now = record.current
        if name in locked and now.number > locked[name].generation and now.spec.pins != locked[name].pins:
            session.say.changed(f"llamarig.lock follows {name} to {now.spec.build}, after a {now.reason} by {now.by}")
    write_lock(session)


def write_lock(session: Session, adjusted: tuple[str, ...] = ()) -> None:
    lock, records = session.lab.project.lock, session.records()
    entries = pins.reconciled(lock.of(session.host.name), session.facts)
    entries |= {name: Locked(records[name].current.number, records[name].current.spec.pins) for name in adjusted}
    if lock.damage:
        return
    try:
        lock.write(
            session.host.name,
            {name: each for name, each in entries.items() if name in records or name in session.host.names},
        )
    except OSError as error:
        session.say.warn(f"llamarig.lock was not updated: {error.strerror}. The next `deploy` brings it up to date.")
