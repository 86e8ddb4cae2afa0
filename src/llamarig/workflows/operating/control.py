"""start, stop, restart, switch and cancel. They use the host's own records, and so need no network."""

from llamarig.common.errors import InputError, RigError
from llamarig.connections.session import Session
from llamarig.protocol.jobs import ACTIVATION, REVERT, Activation
from llamarig.workflows.steps import activating, jobs


def start(session: Session, only: str) -> None:
    take_charge(session)
    everything = session.records()
    running_in_share = {record.current.spec.share: name for name, record in everything.items() if not record.stopped}
    starting = []
    # Of alternatives that are all stopped, the one that ran last.
    for name, record in sorted(session.records(only).items(), key=lambda item: item[1].activated, reverse=True):
        share, condition = record.current.spec.share, session.facts.services[name].condition
        chosen = running_in_share.setdefault(share, name) if share else name
        if chosen != name:
            if only:
                raise InputError(f"{chosen} runs in place of {name}.", f"Use `switch --to {name}`.")
        elif condition in ("stopped", "failing", "blocked"):
            starting.append(name)
        else:
            session.say.ok(f"{name} is {condition}")
    _start(session, "start", [name for name in everything if name in starting])


def restart(session: Session, only: str) -> None:
    take_charge(session)
    running = [name for name, record in session.records(only).items() if not record.stopped]
    if running:
        _start(session, "restart", running)
    else:
        start(session, only)


def stop(session: Session, only: str) -> None:
    activating.catch_up(session)
    records = session.records(only)
    if running := [name for name, record in records.items() if not record.stopped]:
        activating.activate(session, Activation(session.lab.user, "stop", stop=running))
    for name in records:
        if name in running:
            session.say.changed(f"stop {name}")
        else:
            session.say.ok(f"{name} is stopped")


def switch(session: Session, name: str) -> None:
    take_charge(session)
    record = session.records(name)[name]
    if not (share := record.current.spec.share):
        raise InputError(f"{name} has no alternatives.", "Give it and the others the same `share`, and deploy.")
    if not record.stopped:
        start(session, name)
        return
    others = [
        other for other, each in session.records().items() if each.current.spec.share == share and not each.stopped
    ]
    activating.activate(session, Activation(session.lab.user, "switch", [record.current.spec], stop=others))
    session.say.changed(f"switch from {', '.join(others) or 'nothing'} to {name}")


def cancel(session: Session) -> None:
    """It takes no claim, since the controller that holds one may be what is stuck."""
    running = {job.id: job.title for job in session.facts.jobs if job.running}
    for job_id in running:
        session.ask.cancel(job_id)
    for job_id, status in jobs.follow(session, running).items():
        if not status.failure:
            session.say.ok(f"too late to cancel: {running[job_id]}")
            continue
        session.say.changed(f"cancel: {running[job_id]}")
        if job_id in (ACTIVATION, REVERT) and status.failure.remedy:
            session.say.note(status.failure.remedy)
    if not running:
        session.say.ok("no job is running")
    session.probe()
    jobs.undo_abandoned(session)


def _start(session: Session, reason: str, names: list[str]) -> None:
    if names:
        specs = [session.records()[name].current.spec for name in names]
        activating.activate(session, Activation(session.lab.user, reason, specs))
    for name in names:
        session.say.changed(f"{reason} {name}")


def take_charge(session: Session) -> None:
    """A reboot ends the watchdog of the `process` runtime along with its servers."""
    activating.catch_up(session)
    if not session.records():
        raise RigError(f"Nothing is deployed on {session.host.name}.", "Run `deploy`.")
    activating.keep_watch(session)
