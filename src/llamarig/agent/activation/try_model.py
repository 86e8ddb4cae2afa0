"""Serves an ad hoc model beside the services until the session that asked for it ends. The state never lists it."""

import contextlib
import os
import signal
import threading
import time

from llamarig.agent import runtimes
from llamarig.agent.activation.gate import checks
from llamarig.agent.jobs import runner
from llamarig.agent.jobs.context import Context, error_from_log, ignore_cancellation
from llamarig.agent.runtimes import ports
from llamarig.agent.store import manifest, removal
from llamarig.agent.store.rig import Rig
from llamarig.common import files, wire
from llamarig.common.errors import RigError
from llamarig.protocol import service_control
from llamarig.protocol.jobs import SERVING, Comparison, Job, Tryout
from llamarig.protocol.spec import Spec

POLL_SECONDS = 0.25


def run(context: Context, work: Tryout) -> None:
    rig, spec = context.rig, work.spec
    threading.Thread(target=_end_with_the_session, args=(os.getppid(),), daemon=True).start()
    runtime = runtimes.runtime_for(rig, spec)
    ports.require_free(rig, spec)
    try:
        runtime.install()
        checks.admit(context, runtime, context.status.gates.setdefault(spec.name, Comparison()), is_new=True)
        server = runtime.presence().process
        context.phase(SERVING)
        keys = rig.key_file.keys() if spec.keyed else []
        while server and server.alive:
            if set(keys) - set(rig.key_file.keys()):
                raise RigError("The host's API key was replaced, and this server has the old one.", "Run `try` again.")
            service_control.refuse_while_paused(rig.state())
            time.sleep(POLL_SECONDS)
        log = "\n".join(line.text for line in runtime.latest_lines(100).lines)
        raise error_from_log("The server has ended.", log, "The end of its log follows.")
    finally:
        ignore_cancellation()
        _remove(rig, spec)


def remove_abandoned(rig: Rig) -> None:
    """Removes the ad hoc servers whose jobs were killed, as by a power cut."""
    for job in runner.unfinished(rig):
        if not job.running and job.id.startswith("tryout-"):
            home = runner.folder(rig, job.id)
            work = wire.loads(Job, files.read(home / "job.json")).typed_work()
            assert isinstance(work, Tryout)
            with contextlib.suppress(RigError):  # the next task tries again
                _remove(rig, work.spec)
                files.remove(home)


def _end_with_the_session(parent_pid: int) -> None:
    """Cancels this job when its parent process ends, since a session that is killed cannot cancel it."""
    while os.getppid() == parent_pid:
        time.sleep(POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


def _remove(rig: Rig, spec: Spec) -> None:
    runtimes.runtime_for(rig, spec).uninstall()
    removal.remove_service(rig, spec.name)
    manifest.change(rig, forget=[manifest.service_folder(spec.name)])
