"""Fetches the missing ranges of one file in parallel, and hashes the file as its gaps close.

huggingface_hub's own download, with Xet or without, is not used because it does not resume after a kill.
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

MIN_PIECE_BYTES = 4 << 20
# Each piece is a request, and the Hub allows 3,000 in five minutes: that is 1.3 GB/s. Larger ones would keep the hash
# further behind, and with it more of the file in the page cache.
MAX_PIECE_BYTES = 128 << 20
SAVE_SECONDS = 1
POLL_SECONDS = 0.02
HASH_STEP_BYTES = 32 << 20


def fetch(context: Context, source: Source, file: PinnedFile, target: Path, before: int) -> bool:
    """Fetches and publishes a file, or returns False if its hash is wrong. `before` is the job's progress so far.

    Raises TransientError when retries run out. What has arrived then stays, for the next source or the next run.
    """
    with _Transfer(context, file, target, before) as transfer:
        if transfer.arrived:
            context.status.notes.append(f"continued {target.name} from {transfer.arrived >> 20} MiB")
        transfer.complete(source)
        is_valid = transfer.matches()
    if is_valid:
        partial.publish(target)
    else:
        partial.discard(target)
    return is_valid


def backoff_for(source: Source, context: Context) -> Backoff:
    return Backoff(source.retry_seconds, source.retry_after_seconds, context.rename_phase)


def split_gaps(gaps: list[Span], connections: int) -> list[Span]:
    """Splits the gaps into pieces: in file order, for the hash, and of one size, so that connections end together."""
    missing = partial.bytes_in(gaps)
    rounds = math.ceil(missing / (connections * MAX_PIECE_BYTES))
    size = max(MIN_PIECE_BYTES, math.ceil(missing / (connections * rounds)))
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
        backoff = backoff_for(source, self._context)
        self._context.rename_phase(source.phase)
        while self._partial.gaps:
            before = self.arrived
            error = self._monitor(_Attempt(source, self._file, self._partial), source.phase)
            if self.arrived > before:
                backoff.reset()
            if error and self._partial.gaps:
                print(f"retrying with {self.arrived} bytes: {error}", flush=True)
                self._partial.save()
                backoff.wait(error)

    def matches(self) -> bool:
        if self._file.size - self._checksum.size > 8 * MAX_PIECE_BYTES:
            self._context.rename_phase(f"hashing {self._file.path}")
        while self._hash_more():
            pass
        return self._checksum.matches

    def _monitor(self, attempt: "_Attempt", phase: str) -> TransientError | None:
        reported = self.arrived
        while attempt.is_running():
            if not self._hash_more():
                time.sleep(POLL_SECONDS)
            if self.arrived > reported:
                reported = self.arrived
                if self._context.status.phase != phase:  # the phase was changed while waiting to retry
                    self._context.rename_phase(phase)
            self._context.advance(self._before + reported)
            if time.monotonic() - self._saved > SAVE_SECONDS:
                self._partial.save()
                self._saved = time.monotonic()
        self._context.advance(self._before + self.arrived)
        return attempt.error()

    def _hash_more(self) -> bool:
        """Hashes more of the file, if it can. It reads back from disk, so no piece has to wait in memory."""
        descriptor = self._partial.fileno()
        start = self._checksum.size
        end = min(self._partial.prefix_size, start + HASH_STEP_BYTES)
        for offset in range(start, end, hashing.CHUNK):
            self._checksum.add(os.pread(descriptor, min(hashing.CHUNK, end - offset), offset), descriptor)
        return self._checksum.size > start


class _Attempt:
    """One pass over the gaps. After a failure no new piece is started, so that a server that asks for a pause gets it.

    It opens one connection, and the others once the source has shown that it supports ranges.
    """

    def __init__(self, source: Source, file: PinnedFile, part: Partial) -> None:
        self._source = source
        self._file = file
        self._partial = part
        self._pieces = collections.deque(split_gaps(part.gaps, source.connections))
        self._ranges_work = False
        self._whole_file = threading.Lock()  # held by the one connection that receives the whole file
        self._workers = [Background(self._work)]

    def is_running(self) -> bool:
        """Starts more workers once ranges are known to work, and returns whether any is still running."""
        while self._ranges_work and len(self._workers) < self._source.connections:
            self._workers.append(Background(self._work))
        return not all(worker.ends_within(0) for worker in self._workers)

    def error(self) -> TransientError | None:
        """Returns the workers' transient error that asks for the longest wait, if any. Raises any other error."""
        errors = []
        for worker in self._workers:
            try:
                worker.result()
            except TransientError as error:
                errors.append(error)
        return max(errors, key=lambda error: error.retry_after, default=None)

    def _work(self) -> None:
        try:
            while piece := self._next_piece():
                with self._source.get(self._file.path, piece) as reply:
                    self._write_reply(reply, piece)
        except Exception:
            self._pieces.clear()
            raise

    def _next_piece(self) -> Span | None:
        try:
            return self._pieces.popleft()
        except IndexError:
            return None

    def _write_reply(self, reply: Reply, requested: Span) -> None:
        sent = self._span_of(reply, requested)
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

    def _span_of(self, reply: Reply, requested: Span) -> Span:
        """Returns the span that the reply holds. Raises TransientError if that, or the file's total size, is wrong."""
        size = self._file.size
        length = reply.headers.get("Content-Length", "")
        content_range = reply.headers.get("Content-Range", "")
        if reply.status == 200 and length in ("", str(size)):
            return Span(0, size)
        if reply.status == 206 and not content_range and length == str(requested.end - requested.start):
            return requested
        match = re.fullmatch(rf"bytes (\d+)-(\d+)/({size}|\*)", content_range)
        if match and int(match[1]) <= requested.start <= int(match[2]) < size:
            return Span(int(match[1]), int(match[2]) + 1)
        raise TransientError(f"what {self._source.name} sends is not the part of the file that was asked for")
