"""fit against a real server's log, bench and tune."""

import json
import re
from pathlib import Path

import pytest

from harness import faults, parts
from harness.project import WORDY, answers, eventually, free_port
from llamarig.common import gguf
from llamarig.config import flags
from llamarig.config.engines import Engine
from llamarig.planning.fit.estimate import Subject, estimate

SHORT = "--prompt 24 --tokens 12 --repeats 2"


@pytest.mark.parametrize(
    "line",
    [
        "-c 4096",
        "-c 1000 -np 3",
        "-c 5000 -np 2 -kvu",
        "-c 0 -ctk q8_0 -ctv q8_0 -fa on",
        "-c 3000 -np 1 -ctk q4_0 -ctv q5_1 -fa on",
        "-c 2048 -ctk q5_0 -ctv q4_1 -fa on",
        "-c 2048 -ctk f32 -ctv bf16",
        "-c 2048 -ctk iq4_nl -fa off",
    ],
)
def test_the_kv_cache_is_what_a_real_server_logs(line, tmp_path):
    log = tmp_path / "log"
    argv = [parts.server(), "-m", parts.model(), "--port", free_port(), "--no-warmup", "-lv", 4, *line.split()]
    with log.open("w") as output, parts.running(*argv, stdout=output):
        logged = eventually(lambda: re.findall(r"CPU KV buffer size = +([1-9][\d.]*) MiB", log.read_text()))
    predicted = estimate(Subject(flags.parse(line), {"model": gguf.read_file(parts.model())}, Engine(), {}))
    assert predicted.mib(("kv",)) == pytest.approx(float(logged[-1]), abs=0.01)


@pytest.mark.smoke
def test_bench_counts_tokens_saves_its_runs_and_fills_the_context(local, tiny, gpu):
    local.services()["chat"] = tiny(args=WORDY | {"ctx-size": 256, "reasoning-budget-message": "<script>"})
    local.run("deploy --host local")
    assert local.report("fit")["services"]["chat"]["compute_from"] == "llama-fit-params"
    first = local.report(f"bench --host local {SHORT} --kinds code --depth 0,4k --fill")["services"]["chat"]
    measured, skipped = first["rows"]
    assert len(measured["generated_per_second"]["values"]) == 2 and measured["watts"]["mean"] == 212.5
    assert measured["cache_gain"]["mean"] > 0
    assert "tokens of context" in skipped["skipped"] and 220 < first["fill"]["tokens"] <= 256
    assert json.loads(Path(first["file"]).read_text())["argv"] == first["argv"]

    shown = local.run(f"bench --host local {SHORT} --kinds code --concurrency 2 --compare last").out
    page = Path(shown.partition("Plots ")[2].strip()).read_text()
    assert page.count("<details>") == 2 and "<rect" in page and not re.search(r"<script|https?://", page)
    assert "cannot be 'many'" in local.run("bench --host local --repeats many", 2).err


def test_tune_finds_that_a_drafter_as_large_as_the_model_is_a_loss(local, tiny):
    entry = tiny(
        drafter=parts.model(),
        args=WORDY
        | {
            "spec-type": "draft-simple",
            "spec-draft-p-min": 0,
            "spec-draft-n-max": 16,
            "temp": 2,
            "kv-unified": True,
            "threads-draft": 1,
        },
    )
    local.services()["chat"] = entry
    local.run("deploy --host local")
    inventory, local.hosts = local.root / "inventory/hosts.yml", {}
    inventory.write_text(inventory.read_text().replace("port:", "# my port\n          port:"))
    argv = local.report("plan")["services"]["chat"]["argv"]

    result = local.run("tune --host local --prompt 8 --tokens 8 --repeats 4 --budget 90 --apply --json", timeout=900)
    found = json.loads(result.out)["hosts"]["local"]["services"]["chat"]
    assert "will be interrupted" in result.err.splitlines()[0]
    assert found["winner"], json.dumps(found["trials"])
    assert found["winner"]["change"]["drafter"] is None and found["winner"]["gain"] > 0.03
    assert (
        "# my port" in inventory.read_text() and "--model-draft" not in local.report("plan")["services"]["chat"]["argv"]
    )
    assert Path(f"/proc/{local.status('chat', 'local')['pid']}/cmdline").read_text().split("\0")[:-1] == argv


def test_the_original_serves_again_when_tune_is_killed(local, tiny):
    local.services()["chat"] = entry = tiny()
    local.run("deploy --host local")
    argv, tune = local.report("plan")["services"]["chat"]["argv"], local.start(f"tune --host local {SHORT}")
    assert any("variant 2" in line and "measuring" in line for line in tune.stdout)
    faults.kill_job(local.rig_root, "activation")
    tune.kill()
    tune.communicate()
    now = eventually(lambda: (now := local.status("chat"))["state"] == "healthy" and now)
    assert Path(f"/proc/{now['pid']}/cmdline").read_text().split("\0")[:-1] == argv
    assert answers(f"http://127.0.0.1:{entry['port']}")
