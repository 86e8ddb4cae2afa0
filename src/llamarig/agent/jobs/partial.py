"""A partly downloaded file, whose bytes arrive in any order, and the record of which have arrived."""

import json
import os
import threading
from pathlib import Path
from typing import NamedTuple

from llamarig.agent.store import manifest
from llamarig.common import files

RECORD_BYTES = 4096  # the record is rewritten in place, which also works on a full disk


class Span(NamedTuple):
    start: int
    end: int  # exclusive


def recorded(target: Path) -> list[Span]:
    """Returns the spans that have arrived. A part file with no record, such as an upload, was written in order."""
    try:
        length = manifest.part_file(target).stat().st_size
    except FileNotFoundError:
        return []
    try:
        spans = [Span(int(start), int(end)) for start, end in json.loads(manifest.spans_file(target).read_bytes())]
    except FileNotFoundError:
        spans = [Span(0, length)]
    except (ValueError, TypeError):
        spans = []
    return merged([Span(max(0, start), min(end, length)) for start, end in spans])


def merged(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in sorted(span for span in spans if span.start < span.end):
        if joined and span.start <= joined[-1].end:
            joined[-1] = Span(joined[-1].start, max(span.end, joined[-1].end))
        else:
            joined.append(span)
    return joined


def bytes_in(spans: list[Span]) -> int:
    return sum(end - start for start, end in spans)


def discard(target: Path) -> None:
    manifest.part_file(target).unlink(missing_ok=True)
    manifest.spans_file(target).unlink(missing_ok=True)


def publish(target: Path) -> None:
    files.publish(manifest.part_file(target), target)
    manifest.spans_file(target).unlink(missing_ok=True)


class Partial:
    """An open part file. Several threads may write to it."""

    def __init__(self, target: Path, size: int) -> None:
        self._size = size
        self._spans = merged([Span(start, min(end, size)) for start, end in recorded(target)])
        self._lock = threading.Lock()
        target.parent.mkdir(parents=True, exist_ok=True)
        self._record = manifest.spans_file(target)
        manifest.part_file(target).touch()
        self._file = manifest.part_file(target).open("r+b", buffering=0)
        self._file.truncate(self._spans[-1].end if self._spans else 0)
        self.save()
        files.sync(self._record)  # a part file with holes must never exist without its record
        files.sync(target.parent)

    @property
    def arrived(self) -> int:
        return bytes_in(self._spans)

    @property
    def prefix_size(self) -> int:
        """The number of bytes before the first gap."""
        spans = self._spans
        return spans[0].end if spans and spans[0].start == 0 else 0

    @property
    def gaps(self) -> list[Span]:
        spans = self._spans
        starts = [0, *(span.end for span in spans)]
        ends = [*(span.start for span in spans), self._size]
        return merged([Span(start, end) for start, end in zip(starts, ends, strict=True)])

    def fileno(self) -> int:
        return self._file.fileno()

    def write(self, offset: int, chunk: bytes) -> None:
        """Writes a chunk. Bytes before the first gap may have been hashed, so they are never overwritten."""
        with self._lock:
            start = max(offset, self.prefix_size)
            rest = memoryview(chunk)[start - offset : self._size - offset]
            while rest:
                written = os.pwrite(self.fileno(), rest, start)
                self._spans = merged([*self._spans, Span(start, start + written)])
                start += written
                rest = rest[written:]

    def save(self) -> None:
        """Saves the record. The data is flushed first, so that the record is still true after a power cut."""
        text = json.dumps(self._spans).ljust(RECORD_BYTES)
        os.fdatasync(self.fileno())
        with open(os.open(self._record, os.O_WRONLY | os.O_CREAT, 0o644), "w") as record:
            record.write(text)
            record.truncate()

    def close(self) -> None:
        with self._lock:
            self._file.close()
