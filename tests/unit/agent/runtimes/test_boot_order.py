"""What a unit waits for before its server starts."""

import pytest

from llamarig.agent import runtimes
from llamarig.agent.runtimes import boot_order
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import nvidia, systemctl, unified_memory
from llamarig.common import files
from llamarig.protocol.cards import Gpu, Nvidia
from llamarig.protocol.spec import Launch, Spec
from llamarig.protocol.state import Generation, Record

SPEC = Spec("chat", "127.0.0.1", 1, Launch("systemd", ["llama-server"]), backend="cuda")


@pytest.fixture
def rig(tmp_path):
    rig = Rig(str(tmp_path), "")
    rig.create()
    with rig.changing_state() as state:
        state.services["chat"] = Record([Generation(1, 0, "me", "deploy", SPEC)])
    return rig


@pytest.fixture
def answers_left(monkeypatch):
    """Of an nvidia-smi whose driver comes late."""
    answers = [Nvidia(problem="driver-not-loaded"), Nvidia([Gpu(0, "a card", 86)])]
    monkeypatch.setattr(nvidia, "query", lambda: answers.pop(0))
    monkeypatch.setattr(unified_memory, "release_page_cache", lambda _: None)  # it would take an answer
    monkeypatch.setattr(boot_order, "POLL_SECONDS", 0)
    return answers


def test_it_waits_for_the_driver_while_the_watchdog_only_looks(rig, answers_left):
    with files.locked(rig.service_lock("chat")):
        boot_order.wait(rig, "chat")
    assert not answers_left


def test_it_does_not_hold_up_a_start_by_llamarig(rig, answers_left, monkeypatch):
    monkeypatch.setattr(systemctl, "run", lambda *_: boot_order.wait(rig, "chat"))
    runtimes.runtime_for(rig, SPEC).start()
    assert len(answers_left) == 2
