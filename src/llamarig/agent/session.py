"""Answers one controller's requests, a JSON line each, on the standard streams.

Both sides send empty lines as keepalives, since TCP takes hours to notice a closed laptop.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import time
import typing

from llamarig.agent.operations import HostOperations
from llamarig.agent.store.controller_lock import Claim
from llamarig.agent.store.rig import Rig
from llamarig.common import wire
from llamarig.protocol import failures

KEEPALIVE_SECONDS = 1
ABANDONED_SECONDS = 300

_output_lock = threading.Lock()


def serve(root: str, agent_digest: str, source: str, libraries: list[str]) -> None:
    os.umask(0o022)
    rig = Rig(root, agent_digest)
    claim = Claim(rig)
    operations = HostOperations(rig, claim, source, libraries)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests, claim), daemon=True).start()
    threading.Thread(target=_send_keepalives, args=(requests, claim), daemon=True).start()
    while line := requests.get():
        _write_line(_answer(operations, line))
    with contextlib.suppress(Exception):
        operations.close()
    os._exit(0)  # the reading thread may hold standard input, which an orderly exit would wait for


def _answer(operations: HostOperations, line: bytes) -> str:
    try:
        name, arguments = json.loads(line)
        operation = getattr(operations, name)
        hints = typing.get_type_hints(operation)
        result = operation(**{key: wire.decode(hints[key], value) for key, value in arguments.items()})
        return wire.dumps({"result": result})
    except Exception as error:
        return wire.dumps({"failure": failures.describe(error)})


def _read_requests(requests: "queue.SimpleQueue[bytes]", claim: Claim) -> None:
    for line in sys.stdin.buffer:
        claim.renew()
        if line.strip():
            requests.put(line)
    requests.put(b"")


def _send_keepalives(requests: "queue.SimpleQueue[bytes]", claim: Claim) -> None:
    while time.monotonic() - claim.renewed < ABANDONED_SECONDS:
        time.sleep(KEEPALIVE_SECONDS)
        _write_line("")
    requests.put(b"")


def _write_line(text: str) -> None:
    # The mark tells our lines from whatever the login shell's rc files print.
    with _output_lock, contextlib.suppress(BrokenPipeError):
        print("\x1e" + text, flush=True)
