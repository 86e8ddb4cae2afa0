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
from llamarig.protocol.jobs import ACTIVATIONS, Failure, HubAccess, Job, JobStatus, Loan, is_bisection

KEEP_SECONDS = 7 * 86400
START_SECONDS = 10
POLL_SECONDS = 0.25
JOB_ID = re.compile("|".join([*ACTIVATIONS, "[a-z]+-[0-9a-f]{12}"]))


def folder(rig: Rig, job_id: str) -> Path:
    return rig.root / "jobs" / job_id


def submit(rig: Rig, job: Job, hub: HubAccess, libraries: list[str], loan: Loan | None = None) -> bool:
    """False if it was running already. The job's work may be a record, or its JSON."""
    job = wire.loads(Job, wire.dumps(job))
    home = folder(rig, job.id)
    home.mkdir(exist_ok=True)
    while (lock := files.take_lock(home / "lock")) is None:
        if is_running(rig, job.id):
            return False
        time.sleep(0.01)  # someone was only looking
    try:
        manifest.add_products(rig, job)
        _forget_old(rig)  # only now, since the first record of what was made is drawn from them
        (home / "collected").unlink(missing_ok=True)
        files.write_atomic(home / "job.json", wire.dumps(job))
        files.write_atomic(home / "status.json", wire.dumps(JobStatus()).ljust(2048))  # room for a full disk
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
    threading.Thread(target=child.communicate, args=(wire.dumps([hub, libraries, loan]).encode(),)).start()
    return True


def follow(rig: Rig, job_ids: list[str], seconds: float) -> dict[str, JobStatus]:
    """Returns early when one of them ends."""
    commands.wait_until(lambda: not all(is_running(rig, job_id) for job_id in job_ids), seconds)
    return {job_id: _status(rig, job_id) for job_id in job_ids}


def wait(rig: Rig, job_id: str, on_status: Callable[[JobStatus], None] = lambda _: None) -> JobStatus:
    """Follows a job to its end, and returns its last status. `on_status` gets each one before that."""
    while not (status := follow(rig, [job_id], POLL_SECONDS)[job_id]).finished:
        on_status(status)
    return status


def collect(rig: Rig, job_id: str) -> None:
    with contextlib.suppress(OSError):
        (folder(rig, job_id) / "collected").touch()


def leave_uncollected(rig: Rig, job_id: str) -> None:
    (folder(rig, job_id) / "collected").unlink(missing_ok=True)


def unfinished(rig: Rig) -> list[JobFacts]:
    """Those that are running, that were killed, or that succeeded while no controller was looking."""
    found = []
    for path in sorted(rig.root.glob("jobs/*/job.json")):
        with contextlib.suppress(ValueError, TypeError):
            job = wire.loads(Job, files.read(path))
            running = is_running(rig, job.id)
            status = _written_status(rig, job.id)
            unseen_success = not status.failure and not (path.parent / "collected").exists()
            if running or not status.finished or unseen_success:
                found.append(JobFacts(job.id, running, job.pins, job.title, job.by, status.finished))
    return found


def cancel(rig: Rig, job_id: str) -> None:
    """One that replaces services, or waits for such a job, is only told, since the old ones have to come back."""
    if not (process := process_of(rig, job_id)):
        return
    if job_id in ACTIVATIONS or is_bisection(job_id):
        process.send_signal(signal.SIGTERM)
    else:
        process.end(grace=2)


def process_of(rig: Rig, job_id: str) -> Process | None:
    """It waits for one that has only just been started."""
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
    try:
        return wire.loads(JobStatus, files.read(folder(rig, job_id) / "status.json"))
    except ValueError:
        return JobStatus()


def _status(rig: Rig, job_id: str) -> JobStatus:
    running = is_running(rig, job_id)  # asked first: a job writes its last status before it lets go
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


def _forget_old(rig: Rig) -> None:
    for home in folders(rig):
        if time.time() - home.stat().st_mtime > KEEP_SECONDS and not is_running(rig, home.name):
            files.remove(home)
