"""Runs before a unit's server: waits for its key, the GPU, its prerequisites and, at boot, the services ahead."""

import contextlib
import functools
import time

from llamarig.agent import runtimes
from llamarig.agent.runtimes import prerequisites
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import nvidia, processes, systemctl
from llamarig.common import commands, files
from llamarig.protocol.names import slug
from llamarig.protocol.service_state import NEED_A_START
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Wanted

POLL_SECONDS = 1
LONGEST_WAIT_SECONDS = 600


def wait(rig: Rig, name: str) -> None:
    _wait_for_a_key(rig, name)
    marker = rig.run_file(RunFile.SERVICE_BOOT, slug(name))
    first_of_boot = files.read(marker) != processes.boot_id()
    files.write_note(marker, processes.boot_id())
    if files.is_locked(rig.start_lock(name)):
        return  # an activation or the watchdog is starting it, and has checked the rest
    while _is_left_from_a_takeover(rig, name):  # the port is the old server's, until the watchdog removes this unit
        time.sleep(POLL_SECONDS)
    state = rig.state()
    spec = state.serving(name)
    # CUDA initialises once: a server that starts before the driver stays on the CPU for good.
    while spec and spec.backend == "cuda" and not nvidia.query().gpus:
        time.sleep(POLL_SECONDS)
    while spec and prerequisites.missing(spec):
        time.sleep(POLL_SECONDS)
    if first_of_boot:
        for other in state.names(Wanted.RUNNING):
            if other == name:
                break
            settled = functools.partial(_has_settled, rig, state.services[other].current.spec)
            commands.wait_until(settled, LONGEST_WAIT_SECONDS, POLL_SECONDS / 4)
    if spec:
        runtimes.runtime_for(rig, spec).release_page_cache()


def _wait_for_a_key(rig: Rig, name: str) -> None:
    """Waits until the key file exists, if the unit names one.

    It reads the unit, since that is what will run. systemd ignores this program's exit status, so failing would not
    keep the server from starting.
    """
    while "--api-key-file" in files.read(systemctl.unit_file(rig.names.unit(name))):
        with contextlib.suppress(OSError):
            rig.key_file.ensure()
            return
        time.sleep(POLL_SECONDS)


def _is_left_from_a_takeover(rig: Rig, name: str) -> bool:
    trial = rig.state().trial
    return bool(trial and trial.replaced and any(spec.name == name for spec in trial.candidates))


def _has_settled(rig: Rig, spec: Spec) -> bool:
    """Returns whether a service that is ahead at boot needs no more waiting for: it is up, failing, or not a unit."""
    if spec.launch.runtime != "systemd":
        return True
    if health_records.read_watch(rig, spec.name).state in NEED_A_START:
        return True
    return runtimes.runtime_for(rig, spec).api().health(timeout=1).ok
