"""The scheduler and the monitors of models that load on demand, with real processes that do as they are told."""

import dataclasses
import signal
import socket
import time
from types import SimpleNamespace

from harness.project import eventually
from harness.scripted_host import HEALTH
from llamarig.agent import runtimes
from llamarig.agent.on_demand import residency
from llamarig.agent.watchdog.scheduler import Scheduler
from llamarig.protocol.activation import Start, Stop
from llamarig.protocol.gateway import Activity

SETTLED = 0.7  # seconds in which the scheduler and each monitor take a step


def unloaded(host, name):
    return eventually(lambda: not host.process(name) and name not in host.models().loaded, every=0.02)


def test_a_request_loads_it_and_it_is_unloaded_once_idle(watched):
    watched.activate(start=[watched.on_demand("a", idle=0.5)])
    assert not watched.process("a") and watched.reported("a").state == "idle"
    watched.script("a", "loading")
    watched.ask_for("a")
    eventually(lambda: watched.process("a"))
    time.sleep(SETTLED)
    assert (watched.reported("a").state, watched.reported("a").loads_on_request) == ("loading", True)
    watched.script("a", "")
    watched.load("a")
    unloaded(watched, "a")
    assert eventually(lambda: [event[:6] for event in watched.events("a")] == ["Loaded", "Unload"])
    assert not watched.incidents("a") and not watched.alerts and watched.log("a") == ["start", "start"]


def test_its_prompts_outlast_an_unload_and_a_restart_but_no_change_of_its_command(watched):
    def actions():
        return [line.split()[0] for line in watched.log("a")]

    watched.activate(start=[spec := watched.on_demand("a", prompt_folder=str(watched.folder))])
    watched.load("a")
    with residency.changing(watched.rig) as models:
        models.ask_to_unload("a", "asked")
    unloaded(watched, "a")
    watched.load("a")
    assert actions() == ["start", "start", "save", "start", "restore"]
    watched.activate(Start("restart"), start=[spec])
    assert actions() == ["save", "start", "restore"]
    watched.activate(start=[watched.on_demand("a", "--version", "2", prompt_folder=str(watched.folder))])
    assert actions() == ["start"]


def test_a_model_makes_room_only_when_its_requests_are_done(watched):
    watched.activate(start=[watched.on_demand(name, share="gpu", turn=0) for name in "ab"])
    watched.load("a")
    watched.script("a", "busy")
    watched.ask_for("b")
    watched.becomes("a", "idle")  # so that it gets no more
    time.sleep(SETTLED)
    assert watched.process("a") and not watched.process("b")
    watched.script("a", "")
    watched.becomes("b", "healthy")
    assert not watched.process("a") and not watched.incidents("a")


def test_a_model_that_is_asked_for_while_it_unloads_is_kept(watched):
    watched.activate(start=[watched.on_demand("a")])
    watched.load("a")
    server = watched.process("a")
    watched.script("a", "busy")
    with residency.changing(watched.rig) as models:
        models.ask_to_unload("a", "asked")
    watched.load("a")
    assert watched.process("a") == server


def test_a_load_that_fails_refuses_requests_with_its_cause(watched):
    watched.activate(start=[watched.on_demand("a")])
    watched.script("a", "exits")
    watched.ask_for("a")
    watched.becomes("a", "failing")
    time.sleep(SETTLED)
    assert "exited with status 1" in watched.reported("a").refusal and 20 < watched.reported("a").retry_after <= 30
    assert watched.incidents("a") == ["crash"] and len(watched.alerts) == 1 and not watched.models().loaded


def test_a_load_that_takes_too_long_is_ended(watched):
    watched.activate(start=[spec := watched.on_demand("a")])
    with watched.rig.changing_state() as state:
        state.services["a"].current.spec = dataclasses.replace(spec, health=dataclasses.replace(HEALTH, load_timeout=1))
    watched.script("a", "loading")
    watched.ask_for("a")
    watched.becomes("a", "failing")
    assert unloaded(watched, "a") and watched.incidents("a") == ["hang"]


def test_a_crash_frees_its_room_and_only_the_third_in_a_row_refuses_requests(watched):
    watched.activate(start=[watched.on_demand("a", health=dataclasses.replace(HEALTH, interval=5))])
    refusals = []
    for _ in range(3):
        watched.load("a")
        watched.process("a").send_signal(signal.SIGKILL)
        unloaded(watched, "a")
        refusals.append(bool(watched.reported("a").refusal))
    assert refusals == [False, False, True]


def test_after_a_crash_it_must_answer_the_test_question(watched):
    watched.activate(start=[watched.on_demand("a", health=dataclasses.replace(HEALTH, interval=5))])
    watched.load("a")
    watched.script("a", "nonsense")
    watched.process("a").send_signal(signal.SIGKILL)
    unloaded(watched, "a")
    watched.ask_for("a")
    watched.becomes("a", "failing")
    assert watched.incidents("a") == ["crash", "degenerate"]


def test_an_idle_model_is_asked_the_test_question_before_it_is_unloaded(watched):
    watched.activate(start=[watched.on_demand("a", idle=0.5)])
    watched.script("a", "nonsense")
    watched.load("a")
    watched.becomes("a", "failing")
    assert unloaded(watched, "a") and watched.incidents("a") == ["degenerate"]


def test_a_model_in_use_is_not_idle(watched):
    watched.activate(start=[watched.on_demand("a", idle=0.3)])
    watched.load("a")
    watched.activity["a"] = Activity(requests=0, quiet=0)
    time.sleep(2 * SETTLED)
    assert watched.reported("a").state == "healthy"


def test_a_server_that_runs_without_room_is_given_some(box):
    box.activate(start=[spec := box.on_demand("a")])
    runtimes.runtime_for(box.rig, spec).start()
    server = box.process("a")
    with box.watching():
        box.becomes("a", "healthy")
        assert box.process("a") == server and not box.events("a")
        server.send_signal(signal.SIGKILL)
        assert unloaded(box, "a") and box.incidents("a") == ["crash"]


def test_a_server_that_ended_while_nobody_watched_gives_up_its_room(box):
    box.activate(start=[spec := box.on_demand("a")])
    box.activate(Start("start", load=["a"]), start=[spec])
    box.process("a").end(grace=1)
    with box.watching():
        assert unloaded(box, "a") and not box.incidents("a")


def test_work_on_its_own_port_is_use(watched):
    watched.activate(start=[watched.on_demand("a")])
    watched.load("a")
    watched.script("a", "busy")
    now = time.monotonic()
    assert eventually(lambda: watched.models().loaded["a"].used_at > now + 0.2)


def test_a_decision_is_made_again_at_once_if_the_state_has_changed_meanwhile(box, monkeypatch):
    box.activate(start=[box.on_demand("a")])
    scheduler, wakes = Scheduler(box.rig, SimpleNamespace(send=print), None, list), []
    scheduler.add_reply("gateway", {"a": Activity(waited_for=True)})
    monkeypatch.setattr(scheduler, "wake", lambda: wakes.append("again"))
    monkeypatch.setattr(box.rig, "cached_state", box.rig.state)  # another object each time
    scheduler.step()
    assert wakes == ["again"] and not box.models().loaded


def test_a_port_that_another_program_holds_is_named_and_no_server_starts(watched):
    watched.activate(start=[spec := watched.on_demand("a")])
    with socket.create_server((spec.bind, spec.port)):
        assert eventually(lambda: watched.incidents("a")) == ["port-taken"]  # before anyone asks for it
        watched.ask_for("a")
        assert "is held by" in eventually(lambda: watched.reported("a").refusal) and not watched.process("a")


def test_one_that_is_always_loaded_keeps_its_share(watched):
    watched.activate(start=[watched.on_demand("a", share="gpu")])
    watched.activate(start=[watched.spec("fixed", share="gpu")])
    watched.ask_for("a")
    watched.becomes("a", "blocked")
    assert "always loaded" in watched.reported("a").refusal and not watched.process("a")


def test_a_stopped_model_gives_up_its_room_and_is_not_loaded(watched):
    watched.activate(start=[watched.on_demand("a"), watched.on_demand("b")])
    watched.load("a")
    watched.ask_for("a")
    watched.activate(Stop("stop"), stop=["a"])
    time.sleep(SETTLED)
    assert not (watched.process("a") or watched.models().loaded or watched.models().evicted)
