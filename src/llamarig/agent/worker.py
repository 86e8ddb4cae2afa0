"""The main function of a job's process."""

import importlib
import json
import os
import signal
import sys

from llamarig.agent.jobs import runner
from llamarig.agent.jobs.context import Context, ignore_cancellation
from llamarig.agent.store.rig import Rig
from llamarig.agent.system.processes import Process
from llamarig.common import files, wire
from llamarig.common.errors import Cancelled
from llamarig.protocol import failures, jobs

# Each has `run(context, work)`.
MODULES = {
    "Activation": "llamarig.agent.activation.replacement",
    "Archive": "llamarig.agent.jobs.archive",
    "Benchmark": "llamarig.agent.bench",
    "Bisection": "llamarig.agent.activation.bisection",
    "Contest": "llamarig.agent.bench.tune",
    "Build": "llamarig.agent.jobs.build",
    "CondaEnvironment": "llamarig.agent.jobs.conda",
    "Download": "llamarig.agent.jobs.download",
    "Move": "llamarig.agent.maintenance.move",
    "Pull": "llamarig.agent.jobs.pull",
    "Tryout": "llamarig.agent.activation.try_model",
}


def work(rig: Rig, job_id: str) -> None:
    folder = runner.folder(rig, job_id)
    hub, libraries, offer = json.load(sys.stdin)
    context = Context(rig, folder, wire.decode(jobs.HubAccess, hub), libraries)
    context.peer_offer = wire.decode(jobs.PeerOffer, offer) if offer else None
    try:
        signal.signal(signal.SIGTERM, _interrupt)
        if process := Process.find(os.getpid()):
            process.record(folder / "pid")
        job = wire.loads(jobs.Job, files.read(folder / "job.json"))
        importlib.import_module(MODULES[job.kind]).run(context, job.typed_work())
        ignore_cancellation()
    except Exception as error:
        ignore_cancellation()
        context.status.failure = failures.describe(error)
    context.status.finished = True
    context.report()
    os._exit(0)  # a library's threads must not keep the lock


def _interrupt(*_: object) -> None:
    ignore_cancellation()
    raise Cancelled("The job was cancelled.")
