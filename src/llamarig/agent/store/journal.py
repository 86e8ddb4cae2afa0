"""A log of the events that are recorded nowhere else, one JSON line each. Errors in using it are ignored."""

import collections
import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, wire
from llamarig.protocol.logs import LogLine
from llamarig.protocol.timeline import EVIDENCE_LINES, Event, EventKind

MAX_BYTES = 1 << 20  # about 6,000 events; beyond that, the older half is dropped


def file(rig: Rig) -> Path:
    return rig.root / "logs/journal.own.log"


def add(rig: Rig, kind: EventKind, service: str, description: str, evidence: Sequence[LogLine] = ()) -> None:
    event = Event(time.time(), kind, service, description, evidence=list(evidence[-EVIDENCE_LINES:]))
    with contextlib.suppress(OSError), files.locked(rig.run_file(RunFile.JOURNAL_LOCK)):
        with file(rig).open("a", encoding="utf-8") as journal:
            journal.write(f"\n{wire.dumps(event)}")  # the line before may have been cut short
            is_full = journal.tell() > MAX_BYTES
        if is_full:
            files.write_atomic(file(rig), files.read(file(rig))[-MAX_BYTES // 2 :].partition("\n")[2])


def read(rig: Rig, latest: int | None = None) -> list[Event]:
    events = []
    with contextlib.suppress(OSError), file(rig).open(encoding="utf-8", errors="replace") as journal:
        for line in collections.deque(journal, maxlen=latest):
            with contextlib.suppress(ValueError, TypeError):
                events.append(wire.loads(Event, line))
    return events
