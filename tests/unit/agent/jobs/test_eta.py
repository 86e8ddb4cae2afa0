"""The time that a build or a download has left."""

import pytest

from llamarig.agent.jobs import build_progress, context
from llamarig.agent.jobs.compile_times import CompileTimes
from llamarig.agent.jobs.eta import Pace
from llamarig.agent.store.rig import Rig
from llamarig.tasks.reporter import HostReporter

URL = "https://example.com/fork.git"


def durations(root, **seconds):
    """Of a host that has built those objects before."""
    rows = "".join(f"0\t{each * 1000:.0f}\t1\t{name}.o\tabc\n" for name, each in seconds.items())
    (root / ".ninja_log").write_text(f"# ninja log v5\n{rows}")
    CompileTimes(root, URL).save(root)
    return CompileTimes(root, URL)


def test_a_link_is_judged_by_its_latest_speed():
    pace = Pace()
    for second in range(100):
        pace.seconds_left(second, second * 0.005)
    left = [pace.seconds_left(100 + second, 0.5 + second * 0.001) for second in range(41)]
    assert left[-1] == pytest.approx(460)


def test_nothing_is_guessed_at_first_or_while_nothing_moves():
    pace = Pace()
    assert pace.seconds_left(0, 0.4) is None and pace.seconds_left(1, 0.5) is None
    assert pace.seconds_left(2, 0.6) == pytest.approx(4)  # what an earlier run had done does not count as speed
    assert [pace.seconds_left(second, 0.6) for second in range(3, 40)][-1] is None


@pytest.mark.parametrize(
    ("finished", "running", "share", "seconds_left"),
    [
        ({}, {}, 0, 300),  # two jobs do not make the slowest file any quicker
        ({"a.o": 50, "b.o": 50}, {"slow.o": 100}, 0.5, 200),
        ({"a.o": 100}, {"slow.o": 100}, 0.25, 500),  # the host is half as fast today
        ({"slow.o": 0.1}, {"a.o": 25, "b.o": 25}, 0.5, 25),  # a hit in ccache is no sign of speed
        ({"a.o": 50, "b.o": 50}, {"slow.o": 400}, 500 / 600, 100),  # a file that overruns is not about to end
    ],
)
def test_files_weigh_what_they_took_last_time(tmp_path, finished, running, share, seconds_left):
    known = durations(tmp_path, slow=300, a=50, b=50)
    progress = build_progress.estimate(["slow.o", "a.o", "b.o"], known, finished, running, jobs=2)
    assert (progress.share, progress.seconds_left) == (pytest.approx(share, abs=0.01), seconds_left)


def test_a_first_build_weighs_files_by_their_kind_and_guesses_no_time_before_it_has_compiled_some(tmp_path):
    models = {f"src/models/{at}.cpp.o": 2 for at in range(4)}
    objects = ["cuda/mmq-instance-q4_0.cu.o", *models]
    known = CompileTimes(tmp_path, URL)
    assert build_progress.estimate(objects, known, {}, {}, jobs=1).seconds_left is None
    assert build_progress.estimate(objects, known, models, {}, jobs=1) == build_progress.Progress(8 / 48, 40)


def test_a_hit_in_ccache_does_not_replace_what_a_file_took(tmp_path):
    durations(tmp_path, a=50, b=50)
    assert durations(tmp_path, a=0.1, b=30).measured == {"a.o": 50, "b.o": 30}


def test_it_is_shown_and_forgotten_during_a_wait(tmp_path, monkeypatch, capsys):
    clock = [1000]
    monkeypatch.setattr(context.time, "monotonic", lambda: clock[0])
    job, voice = context.Context(Rig(str(tmp_path), "")), HostReporter("spark", stderr=False)
    job.phase("downloading", 1000, "bytes")
    job.advance(100)
    clock[0] += 10
    job.advance(120)
    voice.progress("a model", job.status)
    job.rename_phase("waiting")
    voice.progress("a model", job.status)
    first, second = capsys.readouterr().out.splitlines()
    assert first.endswith("downloading, 12%, about 7 min left") and second.endswith("waiting, 12%")
