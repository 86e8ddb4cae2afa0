"""Log files as people are shown them."""

import os
import time

import pytest

from llamarig.agent.store import logs
from llamarig.agent.store.rig import Rig
from llamarig.common.signatures import NOISE
from llamarig.protocol.logs import LogLine

IDLE = "0.00.649.578 I srv  update_slots: all slots are idle\n"


class Log:
    def __init__(self, folder):
        self.rig, self.file = Rig(str(folder), ""), folder / "chat.log"
        self.clock = logs.Clock(self.file, was_watching=False)

    def write(self, text, at, is_seen=True):
        with self.file.open("a") as file:
            file.write(text)
        os.utime(self.file, (at, at))
        if is_seen:
            self.clock.tick()

    def latest(self, count=99, since=0):
        return [(line.at, line.text) for line in logs.latest(self.rig, self.file, count, since).lines]


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def test_a_line_has_the_time_at_which_it_was_seen_or_none(log):
    log.write("before the watchdog\n", 100)
    log.write("loading", 200)
    log.write("... done\nready\n", 300)
    log.write("after the watchdog\n", 400, is_seen=False)
    whole = [(None, "before the watchdog"), (300, "loading... done"), (300, "ready"), (None, "after the watchdog")]
    assert log.latest() == whole and log.latest(2) == whole[2:] and log.latest(0) == []
    assert log.latest(since=250) == whole[1:] and log.latest(since=401) == []


def test_what_was_said_is_found_behind_a_week_of_polling_and_a_rotation(log):
    log.clock.tick()
    log.write(IDLE * 200_000 + "CUDA error: out of memory\n", 100)
    log.write(IDLE * 130_000, 200)
    assert log.latest(5) == [(100, "CUDA error: out of memory")]
    logs.rotate(log.file)
    log.write("started again\n", 300)
    assert log.latest(5) == [(100, "CUDA error: out of memory"), (300, "started again")]


def test_a_line_that_has_a_time_keeps_it(log):
    log.write("2026-01-31 21:00:03 chat has recovered.\n2026-99-31 21:00:03 is no time\n", time.time())
    first, second = logs.latest(log.rig, log.file, 9, 0).lines
    assert str(first) == "2026-01-31 21:00:03  chat has recovered."
    assert second == LogLine(None, "2026-99-31 21:00:03 is no time")


def test_following_gives_whole_lines_once(log):
    log.write(f"one\n{IDLE}tw", 100)
    first = logs.lines_after(log.file, 0)
    log.write("o\n", 100)
    assert [line.text for line in (*first.lines, *logs.lines_after(log.file, first.cursor).lines)] == ["one", "two"]


@pytest.mark.parametrize(
    "line",
    [
        "srv  log_server_r: request: GET /api/slots 127.0.0.1 200",
        'INFO [ log_server_request] request | remote_port=36280 status=200 method="GET" path="/health" params={}',
        'INFO:     172.18.0.1:50412 - "GET /v1/models HTTP/1.1" 200 OK',
    ],
)
def test_a_poll_is_noise_unless_it_failed(line):
    assert NOISE.search(line) and not NOISE.search(line.replace("200", "503"))
