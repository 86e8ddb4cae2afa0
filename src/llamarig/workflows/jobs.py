"""Starts jobs on a host, and follows them."""

import contextlib

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.protocol import failures
from llamarig.protocol.jobs import ACTIVATIONS, Download, Failure, HubAccess, Job, JobStatus
from llamarig.workflows.models import peer_copy, upload

POLL_SECONDS = 0.25


def prepare(session: Session, jobs: list[Job]) -> None:
    """Runs builds and downloads in parallel. All run to their end, so that one failure wastes none of the others."""
    access = HubAccess()
    if any(isinstance(job.work, Download) and not _is_upload(job) for job in jobs):
        from llamarig.connections import hub

        access = hub.access()
    with contextlib.closing(peer_copy.Peers(session, jobs)) as peers:
        for job in jobs:
            with peers.offer_for(job) as offer:
                if not session.ask.submit(job, access, offer):
                    session.say.note(f"attached to a job that was running: {job.title}")
    statuses = {job.id: _upload_and_finish(session, job) for job in jobs if _is_upload(job)}
    statuses |= follow(session, {job.id: job.title for job in jobs if job.id not in statuses})
    errors: list[RigError] = []
    for job in jobs:
        if failure := statuses[job.id].failure:
            errors.append(failures.to_exception(failure))
        elif statuses[job.id].changed:
            session.say.changed(job.title)
        else:
            session.say.ok(job.title)
    for error in errors[1:]:
        session.say.failed(error)
    if errors:
        raise errors[0]


def _is_upload(job: Job) -> bool:
    return isinstance(job.work, Download) and job.work.pin.is_sent


def _upload_and_finish(session: Session, job: Job) -> JobStatus:
    """Uploads the files that the job says it lacks, and runs the job again. Returns its final status."""
    status = follow(session, {job.id: job.title})[job.id]
    for _ in range(2):  # the second time from the start, in case the part that was continued was the bad one
        if status.awaited and not status.failure:
            upload.send(session, job.work.pin, status.awaited, job.title)
            status = run(session, job)
    if status.awaited and not status.failure:
        status.failure = Failure(
            f"{job.work.pin.wanted} arrived twice with another checksum than it had.",
            "Wait until nothing writes to it, and run again.",
        )
    return status


def run(session: Session, job: Job) -> JobStatus:
    """Runs a job and returns its final status. It first waits for an earlier job of the same name."""
    while not session.ask.submit(job, HubAccess()):
        follow(session, {job.id: "waiting for earlier work"})
    return follow(session, {job.id: job.title})[job.id]


def require(status: JobStatus) -> JobStatus:
    if status.failure:
        raise failures.to_exception(status.failure)
    return status


def attach(session: Session) -> None:
    """Waits for an activation that an earlier controller left running, since it decides what serves."""
    if running := {job.id: job.title for job in session.facts.jobs if job.running and job.id in ACTIVATIONS}:
        session.say.note("attached to an activation that was running; `cancel` calls it off")
        for status in follow(session, running).values():
            if status.failure:
                session.say.warn(f"It failed: {status.failure.cause} {status.failure.remedy}")
    undo_abandoned(session)


def undo_abandoned(session: Session) -> None:
    if session.facts.state.trial:
        session.ask.undo_abandoned()
        session.say.changed("undo an activation that was cut off")


def follow(session: Session, titles: dict[str, str]) -> dict[str, JobStatus]:
    finished: dict[str, JobStatus] = {}
    while running := [job_id for job_id in titles if job_id not in finished]:
        for job_id, status in session.ask.follow(running, POLL_SECONDS).items():
            session.say.progress(titles[job_id], status)
            if status.finished:
                finished[job_id] = status
                for note in status.notes:
                    session.say.note(note)
                for warning in status.warnings:
                    session.say.warn(warning)
    return finished
