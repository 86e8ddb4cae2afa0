"""Identifies a server's process and files, to tell whether they are still those that passed the test question."""

import os

from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system.processes import Process
from llamarig.protocol.state import Proof


def current(runtime: Runtime, process: Process | None) -> Proof:
    """Returns the process's identity and its files' stamps. The model is mapped, so a changed file changes answers."""
    if not process:
        return Proof()
    return Proof(process.identity, stamps(runtime))


def stamps(runtime: Runtime) -> dict[str, str]:
    """Returns the size and time of each file that the server reads, by path. A missing file has ""."""
    return {path: _stamp(path) for path in (*runtime.spec.launch.stamps, *_downloads(runtime))}


def boot_of(proof: Proof) -> str:
    return proof.process.partition(" ")[0]


def downloads_changed(runtime: Runtime, proof: Proof | None) -> bool:
    recorded = proof.files if proof else {}
    return any(path in recorded and recorded[path] != _stamp(path) for path in _downloads(runtime))


def _downloads(runtime: Runtime) -> list[str]:
    return [f"{runtime.rig.root}/{path}" for pin in runtime.spec.pins.models.values() for path in pin.artefacts]


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
