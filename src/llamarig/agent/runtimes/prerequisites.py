"""Checks what a server needs to start, and may get only late in a boot. The GPU's driver is checked elsewhere."""

import errno
import os
import socket

from llamarig.common import signatures, tcp
from llamarig.common.signatures import Signature
from llamarig.protocol.facts import ANY_ADDRESS
from llamarig.protocol.spec import Spec


def missing(spec: Spec) -> Signature | None:
    """Returns the first prerequisite that is missing: a file, the bind address, or an RPC worker."""
    if absent := [path for path in _files(spec) if not os.path.exists(path)]:
        return _signature(
            "missing-file",
            f"{absent[0]} is not there.",
            "It starts when its disk is mounted. If the file is gone, put it back or run `deploy`.",
        )
    if not _has_address(spec.bind):
        return _signature(
            "missing-address",
            f"This host does not have the address {spec.bind}.",
            "It starts when that network is up. If the address has changed, correct rig_bind and run `deploy`.",
        )
    if not all(map(tcp.accepts, spec.peers)):
        return signatures.table()["rpc-worker"]
    return None


def _files(spec: Spec) -> list[str]:
    """Returns the files that the server needs: the user's own, and the artefacts that its command names."""
    paths = [word for word in spec.launch.argv if word.startswith("/")]
    return [*spec.launch.stamps, *(path for path in paths if any(artefact in path for artefact in spec.artefacts))]


def _has_address(address: str) -> bool:
    if address in ANY_ADDRESS:
        return True
    try:
        socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET).close()
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True


def _signature(name: str, cause: str, remedy: str) -> Signature:
    """Returns a signature with no pattern. No log shows the problem, since the server is not started."""
    return Signature(name, pattern="", cause=cause, remedy=remedy, source="")
