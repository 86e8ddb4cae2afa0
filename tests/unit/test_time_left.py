"""The time that a build or a download has left."""

import pytest

from llamarig.agent.jobs import build_steps, context
from llamarig.agent.jobs.pace import Pace
from llamarig.agent.store.rig import Rig
from llamarig.tasks.voice import HostVoice

KERNEL = "Building CUDA object ggml/src/ggml-cuda/CMakeFiles/ggml-cuda.dir/template-instances/fattn-mma-f16-{}.cu.o"
LINK = "Linking CXX static library lib{}.a"


def test_a_link_is_judged_by_its_latest_speed():
    pace = Pace(window_seconds=30)
    for second in range(100):
        pace.seconds_left(second, second * 0.005)
    left = [pace.seconds_left(100 + second, 0.5 + second * 0.001) for second in range(41)]
    assert left[-1] == pytest.approx(460)


def test_nothing_is_guessed_at_first_or_while_nothing_moves():
    pace = Pace(window_seconds=30)
    assert pace.seconds_left(0, 0.4) is None and pace.seconds_left(1, 0.5) is None
    assert pace.seconds_left(2, 0.6) == pytest.approx(4)  # what an earlier run had done does not count as speed
    assert [pace.seconds_left(second, 0.6) for second in range(3, 40)][-1] is None


def test_quick_steps_are_little_of_a_build():
    planned = [each.format(at) for each in (LINK, KERNEL) for at in range(10)]
    steps = build_steps.Steps("".join(f"[{at}/20] {each}\n" for at, each in enumerate(planned, 1)))
    shares = [steps.finish(each) for each in planned]
    assert shares[9] < 0.05 and shares[-1] == 1


def test_a_dry_run_that_ended_early_gives_no_guess():
    steps = build_steps.Steps("[0/2] Re-checking globbed directories...\n[1/2] Re-running CMake...\n")
    assert steps.finish(KERNEL.format(1)) is None


def test_it_is_shown_and_forgotten_during_a_wait(tmp_path, monkeypatch, capsys):
    clock = [1000]
    monkeypatch.setattr(context.time, "monotonic", lambda: clock[0])
    job, voice = context.Context(Rig(str(tmp_path), "")), HostVoice("spark", stderr=False)
    job.phase("downloading", 1000, "bytes")
    job.advance(100)
    clock[0] += 10
    job.advance(120)
    voice.progress("a model", job.status)
    job.tell("waiting")
    voice.progress("a model", job.status)
    first, second = capsys.readouterr().out.splitlines()
    assert first.endswith("downloading, 12%, about 7 min left") and second.endswith("waiting, 12%")
