"""The verdict on an update's speed, from its samples. The old generation made 100 tokens/s."""

import math
from types import SimpleNamespace

import pytest

from llamarig.agent.activation.gate import speed
from llamarig.agent.activation.gate.speed import CLIENTS, PROGRAMS, Sample, Stopwatch
from llamarig.agent.activation.gate.verdict import TooSlow, Unclear
from llamarig.agent.activation.gate.workloads import Workload
from llamarig.common import commands
from llamarig.protocol.spec import Launch, Spec

API = SimpleNamespace(spec=Spec("chat", "::1", 1, Launch("process", [])))
READING = Workload("prompt tokens/s", "at reading a long prompt", lambda: 0)


@pytest.fixture
def measured(monkeypatch):
    """Returns the samples that have not been taken."""

    def script(*rounds):
        left = [Sample(*each) for each in rounds for _ in range(speed.SAMPLES)]
        monkeypatch.setattr(Stopwatch, "sample", lambda *_: left.pop(0))
        monkeypatch.setattr(speed, "PAUSE", 0)
        return left

    return script


@pytest.mark.parametrize(
    ("rounds", "strict", "verdict"),
    [
        ([(90, "other")], True, True),
        ([(50, "other"), (90, "")], True, True),
        ([(50, ""), (60, "")], True, TooSlow),
        ([(50, "other"), (60, "")], True, TooSlow),
        ([(50, "other"), (60, PROGRAMS)], True, Unclear),
        ([(50, PROGRAMS), (60, PROGRAMS)], False, Unclear),
        ([(50, CLIENTS), (60, CLIENTS)], True, Unclear),
        ([(50, CLIENTS), (60, CLIENTS)], False, False),
    ],
)
def test_only_samples_without_a_rival_can_reject(measured, rounds, strict, verdict):
    measured(*rounds)
    stopwatch = Stopwatch(None, API, math.inf)
    try:
        outcome = stopwatch.judge(READING, stopwatch.sample_until_fast(READING, 100), 100, strict)
    except (TooSlow, Unclear) as error:
        assert "40% slower at reading a long prompt" in str(error)
        outcome = type(error)
    assert outcome is verdict


@pytest.mark.parametrize(
    ("speed_now", "deadline", "taken"), [(90, math.inf, 1), (50, math.inf, 6), (50, 0, 3), (90, 0, 1)]
)
def test_clients_wait_for_no_more_samples_than_it_takes(measured, speed_now, deadline, taken):
    measured((speed_now, ""), (speed_now, ""), (speed_now, ""))
    assert len(Stopwatch(None, API, deadline).sample_until_fast(READING, 100)) == taken


def test_the_old_one_is_measured_when_it_is_alone_or_not_at_all(measured):
    stopwatch = Stopwatch(None, API, math.inf)
    measured((50, "other"), (100, ""))
    assert stopwatch.baseline_speed(READING, strict=True) == 100
    measured(*[(50, "other")] * 4)
    assert stopwatch.baseline_speed(READING, strict=False) is None
    with pytest.raises(Unclear, match="other had work"):
        stopwatch.baseline_speed(READING, strict=True)


@pytest.mark.parametrize(
    ("speeds", "deadline", "is_as_slow"),
    [
        ([100] * 15, math.inf, False),
        ([100] * 10 + [80] * 5, math.inf, True),
        ([100, 50, 50] * 5, math.inf, False),  # no whole round
        ([100] * 10 + [(50, CLIENTS)] * 5, math.inf, False),
        ([80] * 3, 0, True),
        ([100] * 3 + [80] * 3, 0, False),
    ],
)
def test_a_slow_spell_of_the_old_build_excuses_a_new_one_at_70(monkeypatch, speeds, deadline, is_as_slow):
    left = [Sample(*each) if isinstance(each, tuple) else Sample(each, "") for each in speeds]
    monkeypatch.setattr(Stopwatch, "sample", lambda *_: left.pop(0))
    assert Stopwatch(None, API, deadline).is_ever_as_slow(READING, 70, 0.15) is is_as_slow


@pytest.mark.parametrize(("busy_from", "busy_until", "rival"), [(9, 10.5, ""), (9, 11.5, CLIENTS), (0, 1, CLIENTS)])
def test_a_short_request_that_a_sample_of_10_s_has_held_up_is_no_rival(monkeypatch, busy_from, busy_until, rival):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    for module in (speed, commands):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(speed, "HostActivity", lambda *_, **__: SimpleNamespace(busy=list))
    monkeypatch.setattr(speed.ContentionWatch, "_has_clients", lambda _: busy_from <= clock.now < busy_until)
    rivals = speed.ContentionWatch(None, API, None)
    clock.sleep(10)
    assert rivals.source() == rival
