"""The process of one job."""

import importlib
import json
import os
import signal
import sys

from llamarig.common import files, wire
from llamarig.common.errors import Cancelled
from llamarig.host.jobs import runner
from llamarig.host.jobs.context import Context, see_it_through
from llamarig.host.processes import Process
from llamarig.host.rig import Rig
from llamarig.protocol import failures, jobs

# Each has `run(context, work)`.
MODULES = {
    "Activation": "llamarig.host.activation",
    "Archive": "llamarig.host.jobs.archive",
    "Benchmark": "llamarig.host.bench",
    "Contest": "llamarig.host.bench.contest",
    "Build": "llamarig.host.jobs.build",
    "CondaEnvironment": "llamarig.host.jobs.conda",
    "Download": "llamarig.host.jobs.download",
    "Pull": "llamarig.host.jobs.pull",
}


def work(rig: Rig, job_id: str) -> None:
    home = runner.folder(rig, job_id)
    hub, libraries = json.load(sys.stdin)
    context = Context(rig, home, wire.decode(jobs.HubAccess, hub), libraries)
    try:
        signal.signal(signal.SIGTERM, _interrupt)
        if process := Process.find(os.getpid()):
            process.record(home / "pid")
        job = wire.loads(jobs.Job, files.read(home / "job.json"))
        importlib.import_module(MODULES[job.kind]).run(context, job.typed_work())
        see_it_through()
    except Exception as error:
        see_it_through()
        context.status.failure = failures.describe(error)
    context.status.finished = True
    context.report()
    os._exit(0)  # a library's threads must not keep the lock


def _interrupt(*_: object) -> None:
    see_it_through()
    raise Cancelled("The job was cancelled.")
