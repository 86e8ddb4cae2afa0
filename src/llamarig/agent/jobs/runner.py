"""Starts jobs and reports on them. A job is running for as long as its lock is held."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

from llamarig.agent.store import manifest
from llamarig.agent.store.rig import Rig
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files, wire
from llamarig.protocol.facts import JobFacts
from llamarig.protocol.jobs import ACTIVATIONS, Failure, HubAccess, Job, JobStatus, PeerOffer, is_bisection

KEEP_SECONDS = 7 * 86400
START_SECONDS = 10
POLL_SECONDS = 0.25
JOB_ID = re.compile("|".join([*ACTIVATIONS, "[a-z]+-[0-9a-f]{12}"]))


def folder(rig: Rig, job_id: str) -> Path:
    return rig.root / "jobs" / job_id


def submit(rig: Rig, job: Job, hub: HubAccess, libraries: list[str], offer: PeerOffer | None = None) -> bool:
    """Starts a job, and returns False if it was already running. The job's work may be a record, or its JSON."""
    job = wire.loads(Job, wire.dumps(job))
    home = folder(rig, job.id)
    home.mkdir(exist_ok=True)
    while (lock := files.take_lock(home / "lock")) is None:
        if is_running(rig, job.id):
            return False
        time.sleep(0.01)  # another process was only testing the lock
    try:
        manifest.add_products(rig, job)
        _remove_old(rig)  # only now, since a missing manifest is rebuilt from the old jobs
        (home / "collected").unlink(missing_ok=True)
        files.write_atomic(home / "job.json", wire.dumps(job))
        files.write_atomic(home / "status.json", wire.dumps(JobStatus()).ljust(2048))  # padded, for a full disk
        with (home / "log").open("wb") as log:
            child = subprocess.Popen(
                rig.command("job", job.id),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=home,
                pass_fds=[lock],
                start_new_session=True,
            )
    finally:
        os.close(lock)
    threading.Thread(target=child.communicate, args=(wire.dumps([hub, libraries, offer]).encode(),)).start()
    return True


def follow(rig: Rig, job_ids: list[str], seconds: float) -> dict[str, JobStatus]:
    """Returns the jobs' statuses after `seconds`, or as soon as one of the jobs ends."""
    commands.wait_until(lambda: not all(is_running(rig, job_id) for job_id in job_ids), seconds)
    return {job_id: _status(rig, job_id) for job_id in job_ids}


def wait(rig: Rig, job_id: str, on_status: Callable[[JobStatus], None] = lambda _: None) -> JobStatus:
    """Follows a job to its end, and returns its last status. `on_status` gets each one before that."""
    while not (status := follow(rig, [job_id], POLL_SECONDS)[job_id]).finished:
        on_status(status)
    return status


def collect(rig: Rig, job_id: str) -> None:
    """Records that a controller has seen the job's result."""
    with contextlib.suppress(OSError):
        (folder(rig, job_id) / "collected").touch()


def leave_uncollected(rig: Rig, job_id: str) -> None:
    (folder(rig, job_id) / "collected").unlink(missing_ok=True)


def unfinished(rig: Rig) -> list[JobFacts]:
    """Returns the jobs that are running, were killed, or succeeded without a controller seeing it."""
    jobs = []
    for path in sorted(rig.root.glob("jobs/*/job.json")):
        with contextlib.suppress(ValueError, TypeError):
            job = wire.loads(Job, files.read(path))
            running = is_running(rig, job.id)
            status = _written_status(rig, job.id)
            unseen_success = not status.failure and not (path.parent / "collected").exists()
            if running or not status.finished or unseen_success:
                jobs.append(JobFacts(job.id, running, job.pins, job.title, job.by, status.finished))
    return jobs


def cancel(rig: Rig, job_id: str) -> None:
    """Ends a job. An activation or a bisection is only signalled, since it has to restore the old services."""
    if not (process := process_of(rig, job_id)):
        return
    if job_id in ACTIVATIONS or is_bisection(job_id):
        process.send_signal(signal.SIGTERM)
    else:
        process.end(grace=2)


def process_of(rig: Rig, job_id: str) -> Process | None:
    """Returns the job's process. If the job has only just started, waits for its PID file."""
    pid_file = folder(rig, job_id) / "pid"
    commands.wait_until(lambda: Process.recorded(pid_file) or not is_running(rig, job_id), START_SECONDS)
    return Process.recorded(pid_file)


def kill_all(rig: Rig) -> None:
    for home in folders(rig):
        if process := Process.recorded(home / "pid"):
            process.end(grace=2)


def folders(rig: Rig) -> list[Path]:
    return [home for home in rig.root.glob("jobs/*") if JOB_ID.fullmatch(home.name)]


def is_running(rig: Rig, job_id: str) -> bool:
    return files.is_locked(folder(rig, job_id) / "lock")


def _written_status(rig: Rig, job_id: str) -> JobStatus:
    return wire.read(JobStatus, folder(rig, job_id) / "status.json", JobStatus())


def _status(rig: Rig, job_id: str) -> JobStatus:
    running = is_running(rig, job_id)  # checked first: a job writes its last status before it releases the lock
    status = _written_status(rig, job_id)
    if running:
        status.finished = False
    elif not status.finished:
        status.finished = True
        status.failure = Failure(
            f"The job was killed while {status.phase}.",
            "Run again: it continues where it can. If it repeats, look for a shortage of memory.",
            files.tail(folder(rig, job_id) / "log", 20),
        )
    return status


def _remove_old(rig: Rig) -> None:
    for home in folders(rig):
        if time.time() - home.stat().st_mtime > KEEP_SECONDS and not is_running(rig, home.name):
            files.remove(home)
