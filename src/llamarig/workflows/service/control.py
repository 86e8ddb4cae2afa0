"""start, stop, restart, switch, pause and cancel. They use the host's own records, and so need no network."""

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.protocol.jobs import ACTIVATIONS
from llamarig.protocol.service_control import Order, Orders
from llamarig.workflows import jobs
from llamarig.workflows.deploy import activate


def start(session: Session, only: str) -> None:
    take_charge(session)
    _carry_out(session, _orders(session, only).start(only))


def restart(session: Session, only: str) -> None:
    take_charge(session)
    _carry_out(session, _orders(session, only).restart(only))


def stop(session: Session, only: str) -> None:
    activate.catch_up(session)
    _carry_out(session, _orders(session, only).stop(only))


def switch(session: Session, name: str) -> None:
    take_charge(session)
    _carry_out(session, _orders(session, name).switch(name))


def pause(session: Session, seconds: float) -> None:
    take_charge(session)
    _carry_out(session, _orders(session).pause(seconds))
    if paused := session.facts.state.pause:
        session.say.note(f"{session.host.name} is paused {paused.end}.")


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
        if job_id in ACTIVATIONS and status.failure.remedy:
            session.say.note(status.failure.remedy)
    if not running:
        session.say.ok("no job is running")
    jobs.undo_abandoned(session)


def _orders(session: Session, only: str = "") -> Orders:
    session.records(only)  # refuses a name that is not deployed
    return Orders(session.facts.state, session.facts.services, session.lab.user)


def _carry_out(session: Session, order: Order) -> None:
    for step in order.ok:
        session.say.ok(step)
    if order.work:
        activate.activate(session, order.work)
    for step in order.changed:
        session.say.changed(step)


def take_charge(session: Session) -> None:
    """A reboot ends the watchdog of the `process` runtime along with its servers."""
    activate.catch_up(session)
    if not session.records():
        raise RigError(f"Nothing is deployed on {session.host.name}.", "Run `deploy`.")
    activate.keep_watch(session)
