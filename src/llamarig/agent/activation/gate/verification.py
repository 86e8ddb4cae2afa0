"""Tells whether the server that runs now, on the files that are there now, is the one that answered rightly."""

import os

from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system.processes import Process
from llamarig.protocol.state import Proof


def current(runtime: Runtime, process: Process | None) -> Proof:
    """A server maps its model, so a file that changes under it changes its answers."""
    if not process:
        return Proof()
    return Proof(process.identity, stamps(runtime))


def stamps(runtime: Runtime) -> dict[str, str]:
    """Of the files that it reads, by path. One that is gone has none."""
    return {path: _stamp(path) for path in (*runtime.spec.launch.stamps, *_downloads(runtime))}


def boot_of(proof: Proof) -> str:
    return proof.process.partition(" ")[0]


def downloads_changed(runtime: Runtime, proof: Proof | None) -> bool:
    known = proof.files if proof else {}
    return any(path in known and known[path] != _stamp(path) for path in _downloads(runtime))


def _downloads(runtime: Runtime) -> list[str]:
    return [f"{runtime.rig.root}/{each}" for pin in runtime.spec.pins.models.values() for each in pin.artefacts]


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
