"""One file in ranges, from a real HTTP server that misbehaves. A MiB stands for a piece here."""

import hashlib
import random
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import web
from llamarig.agent.jobs import partial, sources, transfer
from llamarig.agent.jobs.context import Context
from llamarig.agent.jobs.partial import Partial, Span
from llamarig.agent.store import manifest
from llamarig.agent.store.rig import Rig
from llamarig.common import retry
from llamarig.common.errors import RigError
from llamarig.common.retry import TransientError
from llamarig.protocol.jobs import HubAccess
from llamarig.protocol.pins import ModelPin, PinnedFile

MIB = 1 << 20
CONTENT = random.Random(1).randbytes(16 * MIB + 5)
FILE = PinnedFile("m.gguf", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
PIN = ModelPin("m", "lab/m", "main", [FILE])


@pytest.fixture
def target(tmp_path):
    return tmp_path / "m.gguf"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "MIN_PIECE_BYTES", MIB)
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.01)
    (tmp_path / "published").write_bytes(CONTENT)
    made = web.Hub()
    made.publish("lab/m", {FILE.path: tmp_path / "published"})
    return made


@pytest.fixture
def fetch(target):
    def fetch(server, seconds=30):
        """Whether the file is published."""
        context = Context(Rig(str(target.parent), ""))
        with web.serving(server) as url:
            source = sources.Hub(HubAccess(url, "hf_sesame", retry_seconds=seconds), PIN)
            if not transfer.fetch(context, source, FILE, target, 0):
                return False
        assert target.read_bytes() == CONTENT and not list(target.parent.glob(".*"))
        return True

    return fetch


def test_eight_ranges_come_at_once_and_each_byte_once(hub, fetch):
    everyone = threading.Barrier(8, timeout=20)

    def together(request):
        end_headers = request.end_headers
        request.end_headers = lambda: (end_headers(), everyone.wait())
        hub(request)

    assert fetch(together) and hub.sent == FILE.size and all(hub.transfers())


@pytest.mark.parametrize("fault", ["cut", "reset", "503", "511", "portal", "garbage"])
@pytest.mark.parametrize("earlier", [0, 3])
def test_trouble_costs_no_byte_that_has_come(hub, fetch, fault, earlier):
    hub.faults = [""] * earlier + [fault, fault]
    assert fetch(hub) and hub.sent == FILE.size and hub.faults == []


def test_nothing_is_asked_until_the_time_that_the_server_named(hub, fetch):
    times, hub.faults = [], ["429 1"]
    assert fetch(lambda request: (times.append(time.monotonic()), hub(request)))
    assert times[1] - times[0] >= 1


def test_a_part_of_an_earlier_release_is_continued(hub, fetch, target):
    manifest.part_file(target).write_bytes(CONTENT[: 5 * MIB + 1])
    assert fetch(hub) and hub.sent == FILE.size - (5 * MIB + 1)


def test_each_range_is_continued(hub, fetch, target):
    begun = Partial(target, FILE.size)
    for start in (0, 4 * MIB, 9 * MIB + 7):
        begun.write(start, CONTENT[start : start + MIB])
    begun.save()
    begun.write(15 * MIB, b"never recorded")
    begun.close()
    assert fetch(hub) and hub.sent == FILE.size - 3 * MIB


@pytest.mark.parametrize("record", ["", "[[0, ", "null", '{"a": 1}', "[[0, 99999999999]]", "[[-5, 3], [9, 2]]"])
def test_a_damaged_record_claims_no_bytes_that_are_not_there(hub, fetch, target, record):
    manifest.part_file(target).write_bytes(CONTENT[:MIB])
    manifest.spans_file(target).write_text(record)
    assert fetch(hub)


def test_a_server_that_ignores_ranges_is_read_in_one_stream(hub, fetch, target):
    manifest.part_file(target).write_bytes(CONTENT[: 5 * MIB])
    hub.ignores_ranges, hub.faults = True, ["cut"]
    assert fetch(hub) and len(hub.transfers()) == 2


def test_a_server_that_ignores_them_now_and_then(hub, fetch):
    def fickle(request):
        if len(hub.transfers()) % 3 == 2:
            del request.headers["Range"]
        hub(request)

    assert fetch(fickle)


def test_a_server_that_takes_two_connections_at_most(hub, fetch):
    room, hub.bytes_per_second = threading.Semaphore(2), 100 * MIB

    def limited(request):
        if not room.acquire(blocking=False):
            return web.reply(request, 503)
        hub(request)
        return room.release()

    assert fetch(limited) and hub.sent == FILE.size


def test_the_storage_behind_the_hub_gets_no_token_and_may_refuse_for_a_moment(hub, fetch):
    tokens, hub.faults = [], ["403"]
    with web.serving(lambda request: (tokens.append(request.headers["Authorization"]), hub(request))) as storage:
        assert fetch(lambda request: web.reply(request, 302, Location=storage + request.path))
    assert set(tokens) == {None}


def test_the_hubs_own_refusal_is_final(hub, fetch):
    hub.faults = ["403", "403"]
    with pytest.raises(RigError, match="The Hub answers 403"):
        fetch(hub)
    assert hub.faults == ["403"]


def test_a_wrong_byte_fails_the_hash(hub, fetch):
    hub.faults = ["", "", "corrupt"]
    assert not fetch(hub)


def test_another_file_is_never_written_over_what_has_come(hub, fetch, target, tmp_path):
    manifest.part_file(target).write_bytes(CONTENT[:MIB])
    (tmp_path / "published").write_bytes(CONTENT[::-1] + b"longer")
    with pytest.raises(TransientError, match="not the part of the file"):
        fetch(hub, seconds=0.1)
    assert manifest.part_file(target).read_bytes() == CONTENT[:MIB]


@given(st.lists(st.tuples(st.integers(0, 1 << 40), st.integers(1, 1 << 34)), min_size=1, max_size=5))
def test_the_pieces_cover_the_gaps_and_nothing_else(drawn):
    gaps = partial.merged([Span(start, start + length) for start, length in drawn])
    pieces = transfer.split_gaps(gaps, 8)
    assert partial.merged(pieces) == gaps and partial.bytes_in(pieces) == partial.bytes_in(gaps)
    assert max(end - start for start, end in pieces) <= transfer.MAX_PIECE_BYTES
