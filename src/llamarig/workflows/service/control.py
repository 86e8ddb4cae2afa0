"""start, stop, restart, switch, pause and cancel. They use the host's own records, and so need no network."""

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.protocol.jobs import ACTIVATIONS
from llamarig.protocol.service_control import ControlPlan, ServiceControl
from llamarig.workflows import jobs
from llamarig.workflows.deploy import activate


def start(session: Session, only: str) -> None:
    prepare_host(session)
    _apply(session, _control(session, only).start(only))


def restart(session: Session, only: str) -> None:
    prepare_host(session)
    _apply(session, _control(session, only).restart(only))


def stop(session: Session, only: str) -> None:
    activate.catch_up(session)
    _apply(session, _control(session, only).stop(only))


def switch(session: Session, name: str) -> None:
    prepare_host(session)
    _apply(session, _control(session, name).switch(name))


def pause(session: Session, seconds: float) -> None:
    prepare_host(session)
    _apply(session, _control(session).pause(seconds))
    if paused := session.facts.state.pause:
        session.say.note(f"{session.host.name} is paused {paused.end}.")


def cancel(session: Session) -> None:
    """Cancels the running jobs. It takes no claim, since the controller that holds the claim may be what is stuck."""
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


def _control(session: Session, only: str = "") -> ServiceControl:
    session.records(only)  # this refuses a name that is not deployed
    return ServiceControl(session.facts.state, session.facts.services, session.lab.user)


def _apply(session: Session, plan: ControlPlan) -> None:
    for step in plan.ok:
        session.say.ok(step)
    if plan.work:
        activate.activate(session, plan.work)
    for step in plan.changed:
        session.say.changed(step)


def prepare_host(session: Session) -> None:
    """Catches up with a deployed host and starts its watchdog, which a reboot ends under the `process` runtime."""
    activate.catch_up(session)
    if not session.records():
        raise RigError(f"Nothing is deployed on {session.host.name}.", "Run `deploy`.")
    activate.ensure_watchdog(session)
