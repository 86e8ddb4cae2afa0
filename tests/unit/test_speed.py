"""The verdict on an update's speed, from its samples. The old generation made 100 tokens/s."""

from types import SimpleNamespace

import pytest

from llamarig.agent.activation.gate import speed
from llamarig.agent.activation.gate.speed import CLIENTS, PROGRAMS, Sample
from llamarig.agent.activation.gate.verdict import Unclear, Wrong
from llamarig.protocol.spec import Launch, Spec
from llamarig.protocol.state import Figures

API = SimpleNamespace(spec=Spec("chat", "::1", 1, Launch("process", [])))


@pytest.fixture
def measured(monkeypatch):
    def script(*rounds):
        left = [[Sample(*each)] * speed.SAMPLES for each in rounds]
        monkeypatch.setattr(speed, "_samples", lambda *_, **__: left.pop(0))
        monkeypatch.setattr(speed, "SETTLE_SECONDS", 0)

    return script


@pytest.mark.parametrize(
    ("rounds", "insists", "verdict"),
    [
        ([(90, "other")], True, True),
        ([(50, "other"), (90, "")], True, True),
        ([(50, ""), (60, "")], True, Wrong),
        ([(50, "other"), (60, "")], True, Wrong),
        ([(50, "other"), (60, PROGRAMS)], True, Unclear),
        ([(50, PROGRAMS), (60, PROGRAMS)], False, Unclear),
        ([(50, CLIENTS), (60, CLIENTS)], True, Unclear),
        ([(50, CLIENTS), (60, CLIENTS)], False, False),
    ],
)
def test_only_samples_without_a_rival_can_reject(measured, rounds, insists, verdict):
    measured(*rounds)
    try:
        outcome = speed.compare(None, API, None, Figures(tokens_per_second=100), Figures(), insists)
    except (Wrong, Unclear) as error:
        outcome = type(error)
    assert outcome is verdict


def test_the_old_one_is_measured_when_it_is_alone_or_not_at_all(measured):
    measured((50, "other"), (100, ""))
    assert speed.of_the_old(None, API, insists=True) == 100
    measured(*[(50, "other")] * 4)
    assert speed.of_the_old(None, API, insists=False) is None
    with pytest.raises(Unclear, match="other had work"):
        speed.of_the_old(None, API, insists=True)
