"""The order and the progress of a build, with a real ninja."""

from harness import parts
from llamarig.agent.jobs import build_progress, compile_times, context
from llamarig.agent.store.rig import Rig


def test_a_real_ninja_starts_the_slowest_first_and_its_slow_file_is_named(tmp_path, monkeypatch):
    (compiler := tmp_path / "cc").write_text('#!/bin/sh\ncase $2 in slow.cu.o) sleep 3;; esac; touch "$2"\n')
    compiler.chmod(0o755)
    names = ["a.o", "b.o", "slow.cu.o"]
    rules = "".join(f"build {name}: cc\n  unused = 1\n\n" for name in names)
    (build := tmp_path / "build").mkdir()
    (build / "build.ninja").write_text(f"rule cc\n  command = {compiler} -o $out\n{rules}")
    known = compile_times.CompileTimes(tmp_path, "https://example.com/fork.git")
    known.measured = {"a.o": 1, "b.o": 2, "slow.cu.o": 300}
    known.put_slowest_first(build)
    monkeypatch.setattr(build_progress, "SLOW_FILE_SECONDS", 0)
    job, remarks = context.Context(Rig(str(tmp_path), "")), set()
    job.report = lambda: remarks.add(job.status.remark.partition(" has taken")[0])
    with build_progress.reported(job, build, parts.run("ninja", "-C", build, "-t", "commands"), known, jobs=1):
        parts.run("ninja", "-C", build, "-j1")
    assert list(compile_times.finished(build)) == names[::-1] and "slow.cu" in remarks
