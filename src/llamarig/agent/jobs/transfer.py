"""Fetches the missing ranges of one file side by side, and hashes it as its gaps close.

The loop is ours, since huggingface_hub's, with Xet or without, does not continue after a kill.
"""

import collections
import math
import os
import re
import threading
import time
from pathlib import Path

from llamarig.agent.jobs import hashing, partial
from llamarig.agent.jobs.context import Context
from llamarig.agent.jobs.partial import Partial, Span
from llamarig.agent.jobs.sources import Reply, Source
from llamarig.agent.system import disk
from llamarig.common.background import Background
from llamarig.common.retry import Backoff, TransientError
from llamarig.protocol.pins import PinnedFile

SMALLEST_PIECE = 4 << 20
# Each piece is a request, and the Hub allows 3,000 in five minutes: that is 1.3 GB/s. Larger ones would keep the hash
# further behind, and with it more of the file in the page cache.
LARGEST_PIECE = 128 << 20
SAVE_SECONDS = 1
LOOK_SECONDS = 0.02
HASHED_AT_A_TIME = 32 << 20


def fetch(context: Context, source: Source, file: PinnedFile, target: Path, before: int) -> bool:
    """Publishes it, or says that its hash is wrong. `before` is the size of the job's earlier files, for its progress.

    Raises TransientError when the source's time is up. What has come then stays, for the next source or the next run.
    """
    with _Transfer(context, file, target, before) as transfer:
        if transfer.arrived:
            context.status.notes.append(f"continued {target.name} from {transfer.arrived >> 20} MiB")
        transfer.complete(source)
        is_sound = transfer.matches()
    if is_sound:
        partial.publish(target)
    else:
        partial.discard(target)
    return is_sound


def patience_with(source: Source, context: Context) -> Backoff:
    return Backoff(source.patience_seconds, source.patience_seconds_if_asked, context.tell)


def pieces(gaps: list[Span], connections: int) -> list[Span]:
    """In the file's order, for the hash; and of one size, so that the connections end together."""
    missing = partial.bytes_in(gaps)
    each = math.ceil(missing / (connections * LARGEST_PIECE))
    size = max(SMALLEST_PIECE, math.ceil(missing / (connections * each)))
    return [Span(start, min(start + size, gap.end)) for gap in gaps for start in range(gap.start, gap.end, size)]


class _Transfer:
    def __init__(self, context: Context, file: PinnedFile, target: Path, before: int) -> None:
        self._context = context
        self._file = file
        self._before = before
        self._partial = Partial(target, file.size)
        self._checksum = hashing.Checksum(file)
        self._saved = time.monotonic()

    def __enter__(self) -> "_Transfer":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._partial.save()
            disk.release_cache(self._partial.fileno())
        finally:
            self._partial.close()

    @property
    def arrived(self) -> int:
        return self._partial.arrived

    def complete(self, source: Source) -> None:
        patience = patience_with(source, self._context)
        self._context.tell(source.phase)
        while self._partial.gaps:
            before = self.arrived
            trouble = self._follow(_Attempt(source, self._file, self._partial), source.phase)
            if self.arrived > before:
                patience.reset()
            if trouble and self._partial.gaps:
                print(f"retrying with {self.arrived} bytes: {trouble}", flush=True)
                self._partial.save()
                patience.wait(trouble)

    def matches(self) -> bool:
        if self._file.size - self._checksum.size > 8 * LARGEST_PIECE:
            self._context.tell(f"hashing {self._file.path}")
        while self._hash_more():
            pass
        return self._checksum.matches

    def _follow(self, attempt: "_Attempt", phase: str) -> TransientError | None:
        reported = self.arrived
        while attempt.goes_on():
            if not self._hash_more():
                time.sleep(LOOK_SECONDS)
            if self.arrived > reported:
                reported = self.arrived
                if self._context.status.phase != phase:  # it has been waiting
                    self._context.tell(phase)
            self._context.advance(self._before + reported)
            if time.monotonic() - self._saved > SAVE_SECONDS:
                self._partial.save()
                self._saved = time.monotonic()
        self._context.advance(self._before + self.arrived)
        return attempt.trouble()

    def _hash_more(self) -> bool:
        """It reads back what has just been written, so no piece waits in memory for its turn."""
        descriptor = self._partial.fileno()
        start = self._checksum.size
        end = min(self._partial.front, start + HASHED_AT_A_TIME)
        for at in range(start, end, hashing.CHUNK):
            self._checksum.add(os.pread(descriptor, min(hashing.CHUNK, end - at), at), descriptor)
        return self._checksum.size > start


class _Attempt:
    """One pass over the gaps. After a failure no further piece is begun, so that a server that asks for a rest gets it.

    It opens one connection, and the others once that has been given a range.
    """

    def __init__(self, source: Source, file: PinnedFile, part: Partial) -> None:
        self._source = source
        self._file = file
        self._partial = part
        self._pieces = collections.deque(pieces(part.gaps, source.connections))
        self._ranges_work = False
        self._whole_file = threading.Lock()  # taken by the connection that is sent all of it
        self._workers = [Background(self._work)]

    def goes_on(self) -> bool:
        while self._ranges_work and len(self._workers) < self._source.connections:
            self._workers.append(Background(self._work))
        return not all(worker.ends_within(0) for worker in self._workers)

    def trouble(self) -> TransientError | None:
        """Of several, the one that asks for the longest wait. Any other error is raised."""
        troubles = []
        for worker in self._workers:
            try:
                worker.result()
            except TransientError as trouble:
                troubles.append(trouble)
        return max(troubles, key=lambda each: each.retry_after, default=None)

    def _work(self) -> None:
        try:
            while piece := self._next_piece():
                with self._source.get(self._file.path, piece) as reply:
                    self._take(reply, piece)
        except Exception:
            self._pieces.clear()
            raise

    def _next_piece(self) -> Span | None:
        try:
            return self._pieces.popleft()
        except IndexError:
            return None

    def _take(self, reply: Reply, asked: Span) -> None:
        sent = self._span_of(reply, asked)
        if reply.status == 206:
            self._ranges_work = True
        elif self._whole_file.acquire(blocking=False):
            self._pieces.clear()
        else:
            return
        offset = sent.start
        for chunk in reply.chunks:
            self._partial.write(offset, chunk[: sent.end - offset])
            offset += len(chunk)
            if offset > sent.end:
                break
        if offset < sent.end:
            raise TransientError(f"the connection to {self._source.name} ends early")

    def _span_of(self, reply: Reply, asked: Span) -> Span:
        """What the reply holds. Nothing is written unless that is of a file of our size."""
        size = self._file.size
        length = reply.headers.get("Content-Length", "")
        stated = reply.headers.get("Content-Range", "")
        if reply.status == 200 and length in ("", str(size)):
            return Span(0, size)
        if reply.status == 206 and not stated and length == str(asked.end - asked.start):
            return asked
        found = re.fullmatch(rf"bytes (\d+)-(\d+)/({size}|\*)", stated)
        if found and int(found[1]) <= asked.start <= int(found[2]) < size:
            return Span(int(found[1]), int(found[2]) + 1)
        raise TransientError(f"what {self._source.name} sends is not the part of the file that was asked for")
