"""The state of each service, as gateways hear it. The format is in `gateway/haproxy/reports.lua`."""

import contextlib
import functools
import http.client
import math
import re
import time
from pathlib import Path

from llamarig.agent.runtimes import api
from llamarig.agent.store import notes, residency
from llamarig.agent.store.residency import Residency
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import HostWord, Uplink, Usage
from llamarig.protocol.health import Watch
from llamarig.protocol.state import Proof, Record, State, Wanted

TIMEOUT = 3
MAX_MESSAGE = 1000
RETRY_SECONDS = 60  # for the clients of a pause with no set end


def lease_file(rig: Rig) -> Path:
    """It has the names of the services that are changing, for as long as it is locked."""
    return rig.run_file("changing.lock")


def compose(rig: Rig) -> str:
    stamp = time.monotonic_ns() // 1000  # first, so that no report outranks one that knew more
    leased = files.read(lease_file(rig)).split() if files.is_locked(lease_file(rig)) else []
    state = current_state(rig)
    loads = residency.read(rig)
    lines = [f"{processes.boot_id()} {stamp}"]
    for name, record in state.services.items():
        word = "changing" if name in leased else word_for(rig, state, loads, name)
        figures = record.current.figures
        lines.append(
            f"{name} {word} {figures.slots or 0} {record.current.context or 0}{_details(state, loads, name, word)}"
        )
    lines += [f"{name} changing 0 0" for name in leased if name not in state.services]
    return "".join(f"{line}\n" for line in lines)


def send(uplink: Uplink, text: str, poll: bool = False) -> list[tuple[str, Usage]]:
    """Returns the use of each service; twice, while its port changes. The gateway holds a poll for up to a second."""
    try:
        status, answer = request(uplink, "/rig/report?poll" if poll else "/rig/report", text)
    except (OSError, http.client.HTTPException) as error:
        remedy = "Check that it runs, and that no firewall is in the way."
        raise RigError(f"It cannot be reached at {uplink.address}, port {uplink.port}: {error}.", remedy) from None
    if status != 200:
        raise RigError(f"It answers this host's report with HTTP {status}.", "Run `deploy` for both hosts.")
    lines = re.findall(r"^(\S+) (\d+)(?: (\S+) (\d))?", answer, re.MULTILINE)
    return [
        (name, Usage(int(requests), int(quiet) / 1000 if quiet.isdigit() else None, waited_for == "1"))
        for name, requests, quiet, waited_for in lines
    ]


def request(uplink: Uplink, path: str, body: str | None = None, timeout: float = TIMEOUT) -> tuple[int, str]:
    """The status and text of the gateway's answer. Raises OSError or HTTPException."""
    with contextlib.closing(api.connect(uplink.address, uplink.port, uplink.tls, timeout)) as connection:
        connection.request("GET" if body is None else "POST", path, body, {"Authorization": f"Bearer {uplink.token}"})
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")


def current_state(rig: Rig) -> State:
    """It is decoded again only when its text has changed, since reports go out every second, or more often."""
    return _decoded_state(rig, files.read(rig.store.file))


def word_for(rig: Rig, state: State, loads: Residency, name: str) -> HostWord:
    record = state.services[name]
    watch = _watch_of(rig, name, record)
    has_passed = _still_runs(watch.proof or record.proof)
    if state.trial and name in state.trial.names:  # its job has died
        if files.is_locked(rig.activation_lock):
            return "changing"
        # Its undo may keep failing, and requests wait for a change without end. On a full disk the trial stays in the
        # state after it was undone.
        if not has_passed:
            return "loading"
    if state.wanted(name) is Wanted.PAUSED:
        return "paused"
    if state.wanted(name) is Wanted.ON_DEMAND:
        return _word_on_demand(loads, name, watch)
    if record.stopped or watch.condition == "stopped":
        return "stopped"
    if watch.condition == "blocked" or (watch.condition == "failing" and watch.streak):
        return "failing"
    if has_passed or watch.condition in ("healthy", "sleeping"):
        return "serving"
    return "unknown" if watch.condition == "failing" else "loading"  # the watchdog's own trouble says nothing of it


def _word_on_demand(loads: Residency, name: str, watch: Watch) -> HostWord:
    stay = loads.stays.get(name)
    if not stay or stay.leaving:
        return "unable" if loads.refusing(name, time.monotonic()) else "idle"
    if not _still_runs(stay.proof):
        return "waking"
    return "failing" if watch.condition == "blocked" else "serving"


def _details(state: State, loads: Residency, name: str, word: HostWord) -> str:
    if word == "waking":
        return f" {state.services[name].current.spec.port}"
    if word == "unable":
        unable = loads.unable[name]
        return _refusal(unable.until - time.monotonic(), f"{name} could not be loaded. {unable.cause}")
    if word == "paused" and state.pause:
        seconds = state.pause.until - time.time() if state.pause.until else RETRY_SECONDS
        return _refusal(seconds, f"The host of {name} is paused {state.pause.end}.")
    return ""


def _refusal(seconds: float, message: str) -> str:
    """In ASCII, as the request is sent, and on one line."""
    words = message[:MAX_MESSAGE].encode("ascii", "replace").decode().split()
    return f" {max(1, math.ceil(seconds))} {' '.join(words)}"


@functools.lru_cache(maxsize=1)
def _decoded_state(rig: Rig, _text: str) -> State:
    return rig.state()


def _watch_of(rig: Rig, name: str, record: Record) -> Watch:
    """Right after an activation, the watchdog's note is still about the server before."""
    watch = notes.read_watch(rig, name)
    return watch if watch.activated == record.activated else Watch()


def _still_runs(proof: Proof | None) -> bool:
    """The process that answered the test question."""
    process = Process.from_identity(proof.process) if proof else None
    return bool(process and process.alive)
