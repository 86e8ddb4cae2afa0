"""What an activation says while it stops a service."""

import dataclasses

import pytest

from llamarig.agent.activation import replacement
from llamarig.agent.activation.gate import checks
from llamarig.agent.jobs import context
from llamarig.agent.store.rig import Rig
from llamarig.protocol.activation import (
    Activation,
    Deploy,
    Rollback,
    Start,
)
from llamarig.protocol.spec import Kind, Launch, Spec
from llamarig.protocol.state import Generation, Pause, Record

# Of a kind that has no slots to wait for, so that nothing is asked of its port.
CHAT = Spec("chat", "127.0.0.1", 0, Launch("process", ["server"]), kind=Kind.OTHER_IMAGE, share="gpu")
NEWER = dataclasses.replace(CHAT, launch=Launch("process", ["server", "--top-k", "5"]))
CODER = dataclasses.replace(CHAT, name="coder")
TALK = dataclasses.replace(CHAT, name="talk")


@pytest.mark.parametrize(
    ("work", "said"),
    [
        ({"start": [CODER], "stop": ["chat"]}, "stopping chat so that coder can run in its place"),
        ({"stop": ["chat"]}, "stopping chat until it is started again"),
        ({"start": [CHAT]}, "stopping chat to restart it"),
        ({"start": [NEWER]}, "stopping chat to start its new version"),
        (
            {"start": [NEWER], "purpose": Rollback("rollback", {"chat": 1})},
            "stopping chat to go back to its generation 1",
        ),
        ({"remove": ["chat"]}, "stopping chat to remove it"),
        (
            {"start": [TALK], "remove": ["chat"], "purpose": Deploy(renamed={"talk": "chat"})},
            "stopping chat to start it as talk",
        ),
        (
            {"start": [CHAT], "park": [CODER], "check": ["coder"]},
            "stopping chat for a moment, to check coder in its place",
        ),
    ],
)
def test_only_the_service_that_runs_is_said_to_stop_and_why(tmp_path, monkeypatch, work, said):
    rig, phases = Rig(str(tmp_path), ""), []
    rig.create()
    with rig.changing_state() as state:
        state.services["chat"] = Record([Generation(2, 0, "me", "deploy", CHAT)])
        state.services["coder"] = Record([Generation(1, 0, "me", "deploy", CODER)], stopped=True)
    monkeypatch.setattr(checks, "admit", lambda *_, **__: None)
    monkeypatch.setattr(replacement, "ignore_cancellation", lambda: None)  # it would take over this process's SIGTERM
    job = context.Context(rig)
    job.phase = phases.append
    replacement.run(job, Activation("me", **{"purpose": Deploy()} | work))
    assert phases == ["letting chat finish its requests", said]


def test_a_pause_that_has_just_ended_is_not_ended_again(tmp_path, monkeypatch):
    rig, phases = Rig(str(tmp_path), ""), []
    rig.create()
    with rig.changing_state() as state:
        state.services["chat"] = Record([Generation(2, 0, "me", "deploy", CHAT)])
    monkeypatch.setattr(replacement, "ignore_cancellation", lambda: None)
    job = context.Context(rig)
    job.phase = phases.append
    replacement.run(job, Activation("me", Start("start"), [CHAT], resume=Pause(until=1)))
    assert phases == [] and rig.state().services["chat"].activated == 0
