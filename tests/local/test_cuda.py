"""A real CUDA build with full-size models, on simulated cards."""

import json
import os
import shutil
import signal

import pytest

from harness import card, hollow, parts, web
from harness.card import smi
from harness.project import QUICK, eventually, free_port, http
from llamarig.common import files, tcp

DENSE, MOE = hollow.qwen3(), hollow.qwen3(moe=True)
ALL_ON_THE_CARD = "-c 16384 -ngl 99 -fa on"


@pytest.fixture
def add(local, cards):
    def add(shape, args, name="big", cuda=12, env=(), **more):
        build = card.conda_build(cuda)
        local.env |= cards.driver_env(build)
        entry = {"engine": {"path": build.server}, "model": hollow.model(shape), "port": free_port()}
        entry |= {"args": f"{args} --no-warmup --no-direct-io --mmap", "env": cards.env(build) | dict(env)}
        local.services()[name] = entry | {"health": dict(QUICK, hang_after=60), "gate": {"kind": "health"}} | more
        return local.services()[name]

    return add


def after_use(held):
    """What `fit` makes of a server that has passed only a `health` gate."""
    return pytest.approx(held + min(200, held / 100), abs=20)


def on_cards(report):
    return [each["used_mib"] for device, each in report["devices"].items() if device != "RAM"]


@pytest.mark.parametrize(
    ("shape", "args", "cuda"),
    [
        (DENSE, "-c 36864 -ngl 99 -fa on -ctk q8_0 -ctv q8_0 -ub 1024", 13),
        (MOE, r"-c 131072 -ngl 99 -ot 'blk\.(1[0-9]|2[0-9]|3[0-9])\.ffn_.*_exps=CPU'", 12),
        (MOE, "-c 131072", 12),
        (DENSE, "", 12),
        (hollow.deepseek2(), "-c 65536 -ngl 99", 12),
        (hollow.nemotron_h(), "-c 65536 -ngl 99 -np 2", 12),
    ],
    ids=["CUDA 13", "override-tensor", "server moves experts", "server picks context", "deepseek2", "nemotron_h"],
)
def test_fit_predicts_what_the_server_takes(local, add, shape, args, cuda):
    add(shape, args, cuda=cuda)
    predicted = local.report("fit")
    local.run("deploy --host local")
    held, measured = local.status("big")["gpu_mib"], local.report("fit")
    assert predicted["services"]["big"]["fits"] and on_cards(predicted)[0] == pytest.approx(held, rel=0.03)
    assert on_cards(measured) == [after_use(held)] and measured["services"]["big"]["compute_from"] == "measured"


def test_the_context_is_measured_once_and_never_on_a_full_card(local, add, cards):
    add(DENSE, "-c 4096 -ngl 99", model=parts.model())
    with cards.occupied("a-game", cards.free_mib() - 1500):
        (unmeasured,) = on_cards(local.report("fit"))
    cards.set_overhead(context=150)
    (measured,) = on_cards(local.report("fit"))
    assert unmeasured - measured == pytest.approx(600 - 225, abs=5) and not any(smi.holders(cards.folder))
    cards.set_overhead(context=999)
    assert on_cards(local.report("fit")) == [measured]


def test_the_gate_measures_after_use_and_refuses_what_dies_of_it(local, add, cards):
    """The grammar gives the answer, since no kernel runs."""
    args = "-c 4096 -np 1 -ngl 99 --grammar 'root ::= \"Paris\"'"
    cards.set_overhead(growth=700)
    add(DENSE, args, model=parts.model(), gate={"kind": "completion"})
    (predicted,) = on_cards(local.report("fit"))
    with cards.occupied("a-game", cards.free_mib() - predicted - 300):
        assert local.report("fit")["services"]["big"]["fits"] is None
        refused = local.deploy(status=1).err
        assert "less than a margin of 450 MiB" in refused and "failed its gate" in refused and "memory" in refused
    local.deploy()
    held = local.status("big")["gpu_mib"]
    local.run("restart --host local")
    assert local.status("big")["gpu_mib"] < held - 600 and on_cards(local.report("fit")) == [held]


def test_what_cannot_load_is_refused_and_the_program_with_the_rest_is_named(local, add, cards):
    add(DENSE, ALL_ON_THE_CARD)
    with cards.occupied("ollama", 6000) as pid:
        assert local.report("fit", 1)["devices"]["GPU 0"]["others"] == {f"ollama (PID {pid})": 6000}
        assert f"6,000 MiB are held by ollama (PID {pid})" in local.run("deploy --host local", 1).err
        assert "does not fit in GPU memory" in local.run("deploy --host local --force", 1).err
    local.run("deploy --host local")
    add(DENSE, f"{ALL_ON_THE_CARD} --top-k 7")  # what it holds itself is there for its next generation
    assert "fit" not in local.run("deploy --host local").err
    held = local.status("big")["gpu_mib"]
    local.run("stop --host local")
    assert on_cards(local.report("fit")) == [after_use(held)]


def test_a_lack_of_gpu_memory_is_named_where_the_log_does_not_say_so(local, add, cards):
    """This build crashes when its cache does not fit, and now and then loses the lines that say why."""
    add(DENSE, f"{ALL_ON_THE_CARD} --log-disable")
    with cards.occupied("ollama", 6000):
        said = local.run("deploy --host local --force", 1).err
        assert "does not fit in GPU memory" in said and "cudaMalloc" not in said

    local.run("deploy --host local")
    pid = local.status("big")["pid"]
    with cards.occupied("a-game", 6000):
        os.kill(pid, signal.SIGKILL)
        latest, *_, first = eventually(lambda: len(found := local.incidents("big")) > 1 and found)
        assert "does not fit in GPU memory" in latest["cause"] and "Lower ctx-size" in latest["remedy"]
        assert first["kind"] == "crash" and not first["cause"]


def test_a_model_that_is_partly_on_the_card_is_reported_after_restarts_too(local, add, cards):
    add(DENSE, "-c 4096")
    with web.inbox() as (url, received):
        local.hosts["local"]["rig_alerts"] = {"webhook": url}
        with cards.occupied("a-game", 20126):
            said = local.run("deploy --host local").err
            assert "fits on the GPU" in said and "a-game" in said and "of it is on the GPU" in said
            assert 0.1 < local.status("big")["gpu_share"] < 0.2 and "of it is on the GPU" in local.run("doctor").out
        assert "GPU" not in local.run("restart --host local").err and "on the GPU" not in local.run("doctor").out

        pid, received[:] = local.status("big")["pid"], []
        with cards.occupied("a-game", 12000):
            os.kill(pid, signal.SIGKILL)
            now = eventually(lambda: (now := local.status("big"))["gpu_share"] and now)
            assert now["state"] == "healthy" and 0.5 < now["gpu_share"] < 0.65
            eventually(lambda: any("of it is on the GPU" in body for _, body in received))
            assert local.incidents("big")[0]["kind"] == "partly-on-gpu"
            local.services()["big"]["allow"] = ["partly-on-gpu"]
            assert "with no restart" in local.run("deploy --host local").out
            eventually(lambda: not local.status("big")["gpu_share"])


def test_a_server_that_places_less_than_its_flags_say_fails_its_gate(local, add, tmp_path):
    (wrapper := tmp_path / "llama-server").write_text(f'#!/bin/sh\nexec {card.conda_build().server} "$@" -ngl 8\n')
    wrapper.chmod(0o755)
    entry = add(DENSE, "-c 4096 -ngl 99", engine={"path": wrapper})
    assert "failed its gate: only about 1" in local.run("deploy --host local", 1).err
    entry["allow"] = ["partly-on-gpu"]
    assert "on the GPU" not in local.run("deploy --host local").err + local.run("doctor").out


def test_a_service_of_the_first_release_is_checked_too_with_no_restart(local, add, cards):
    add(DENSE, "-c 4096")
    with cards.occupied("a-game", 20126):
        local.run("deploy --host local")
        state = json.loads((local.rig_root / "state.json").read_text())
        del state["services"]["big"]["generations"][0]["spec"]["footprint"]
        files.write_atomic(local.rig_root / "state.json", json.dumps(state))
        before = eventually(lambda: not (now := local.status("big"))["gpu_share"] and now)
        assert "with no restart" in local.run("deploy --host local").out
        assert (now := local.status("big"))["gpu_share"] and now["pid"] == before["pid"]


@pytest.mark.parametrize(
    ("args", "env"),
    [
        ("--device CUDA1", {}),
        ("", {"CUDA_VISIBLE_DEVICES": "1"}),
        ("", {"CUDA_VISIBLE_DEVICES": smi.uuid(1)}),
    ],
)
def test_one_of_two_cards(local, add, cards, args, env):
    cards.fit("3090", "3090")
    add(DENSE, f"-c 65536 -ngl 99 {args}", env=env)
    assert on_cards(local.report("fit", 1))[0] == 0
    add(DENSE, f"{ALL_ON_THE_CARD} {args}", env=env)
    local.run("deploy --host local")
    assert on_cards(local.report("fit")) == [0, after_use(cards.held_mib(local.status("big")["pid"])[1])]


def test_two_cards_are_shared_by_the_memory_that_each_has_free(local, add, cards):
    cards.fit("5090", "3090")
    add(DENSE, "-c 65536 -ngl 99")
    with cards.occupied("trainer", 12000, 0):
        predicted = on_cards(local.report("fit"))
        local.run("deploy --host local")
        assert cards.held_mib(local.status("big")["pid"])[:2] == pytest.approx(predicted, rel=0.03)


def test_a_spark_has_one_pool_for_all(local, add, cards):
    cards.fit("spark")
    add(DENSE, "-c 131072 -ngl 99", "one")
    add(MOE, "-c 262144 -ngl 99", "two")
    program = local.program
    with cards.as_the_hosts_memory() as inside:
        local.program = [*inside, *program]
        with cards.occupied("trainer", 60000):
            eventually(lambda: "trainer" in local.run("fit", None).out and local.run("fit", None).status == 1)
        eventually(lambda: local.run("fit", None).status == 0)
        local.run("deploy --host local")
        report, held = local.report("fit"), sum(local.status(name)["gpu_mib"] for name in ("one", "two"))
        assert list(report["devices"]) == ["RAM"] and 90000 < held < report["devices"]["RAM"]["used_mib"]
        assert [each["fits"] for each in report["services"].values()] == [True, True]
    local.program = program


def test_on_a_spark_a_model_is_not_mapped_and_leaves_neither_the_page_cache_nor_the_pool_in_the_way(
    local, add, cards, tmp_path
):
    def cached_bytes():
        return int(parts.run("fincore", "--bytes", "--noheadings", "--output=RES", model))

    cards.fit("spark")
    model = shutil.copy(parts.model(), tmp_path / "own.gguf")
    add(DENSE, "", "small", model=model)["args"] = "-c 4096 --no-direct-io"
    assert "--no-mmap" not in local.report("plan")["services"]["small"]["argv"]  # the user has said how to load
    local.services()["small"]["args"] = "-c 1048576 -np 1 -ngl 99 --no-warmup"
    program = local.program
    with cards.as_the_hosts_memory() as inside:
        local.program = [*inside, *program]
        cards.pooled_mib = 110000
        eventually(lambda: "NVreg_EnableSystemMemoryPools" in local.run("doctor").out)
        assert cached_bytes() > 10**8 and "fit" not in local.deploy().err
        assert "--no-mmap" in local.report("plan")["services"]["small"]["argv"] and cached_bytes() < 10**7
        local.crash("small")
        eventually(lambda: cached_bytes() < 10**7)
        cards.pooled_mib = 0
    local.program = program


def test_room_is_made_by_measured_memory(local, add, cards, front):
    """With such a context, each of the three takes over a third of the card, and under half."""

    def ask(model):
        return http("POST", f"{address}/tokenize", key, json={"model": model, "content": "a"}, timeout=120)

    def loaded():
        return {name for name, state in local.states().items() if state == "healthy"}

    add(DENSE, "-c 65536 -ngl 99 -fa on", "always", model=parts.model())
    for name in ("one", "two", "three"):
        add(DENSE, "-c 393216 -ngl 99 -fa on", name, model=parts.model(), load="on_demand")
    address, key = front()
    pid, use = local.status("always")["pid"], local.report("fit")["devices"]["GPU 0"]
    assert use["used_mib"] == pytest.approx(use["services"]["always"] + use["services"]["one"], abs=1)

    assert all(ask(name).ok for name in ("one", "two", "one", "three"))
    assert loaded() == {"always", "one", "three"}
    with cards.occupied("a-game", cards.free_mib() - 200):
        assert ask("two").ok and loaded() == {"always", "two", "three"}
    local.run("stop two")
    local.run("stop three")
    with cards.occupied("a-game", cards.free_mib() - 2000) as game:
        assert f"a-game (PID {game}) holds" in ask("one").json()["error"]["message"]
        assert local.states()["one"] == "blocked"
    eventually(lambda: ask("one").ok, every=1)
    assert local.status("always")["pid"] == pid and [each["kind"] for each in local.incidents("one")] == ["no-room"]


def test_a_gate_displaces_what_is_in_its_way_and_no_load_has_less_context_than_promised(local, add, cards, front):
    add(DENSE, "", "fills", load="on_demand")  # it takes what it finds free
    add(DENSE, ALL_ON_THE_CARD, "chat", load="on_demand")
    address, key = front()
    context = http("GET", f"{address}/v1/models/fills", key).json()["meta"]["n_ctx"]
    local.run("start chat")
    add(DENSE, "--top-k 7", "fills", load="on_demand")
    assert "GPU" not in local.deploy().err and local.states() == {"fills": "idle", "chat": "healthy"}
    assert http("POST", f"{address}/tokenize", key, json={"model": "fills"}, timeout=120).ok
    assert http("GET", f"{address}/props?model=fills", key).json()["default_generation_settings"]["n_ctx"] >= context
    assert local.states() == {"fills": "healthy", "chat": "idle"}

    local.run("start chat")  # which unloads the other
    assert local.report("connect")["services"]["fills"]["context"] == context
    with cards.occupied("a-game", 2000):
        refused = http("POST", f"{address}/tokenize", key, json={"model": "fills"}, timeout=120)
        assert refused.status_code == 503 and f"its clients count on {context:,}" in refused.text


def test_a_server_that_fills_the_card_is_imported_and_replaced(local, cards):
    build, port = card.conda_build(), free_port()
    flags = f"-m {hollow.model(DENSE)} --port {port} {ALL_ON_THE_CARD} --no-warmup --no-direct-io --mmap"
    with parts.running(build.server, *flags.split(), env=cards.env(build), start_new_session=True) as old:
        eventually(lambda: tcp.accepts(f"127.0.0.1:{port}") and http("GET", f"http://127.0.0.1:{port}/health").ok, 120)
        held = cards.held_mib(old.pid)[0]
        roles = json.loads(local.run("import --running --json").out)["roles"]
        (role,) = [each for each in roles.values() if each["port"] == port]
        local.services()["big"] = role | {"env": cards.env(build), "gate": {"kind": "health"}}
        assert held > cards.free_mib() and local.report("fit")["services"]["big"]["fits"]
        local.deploy(f"--replace {old.pid}")
        assert old.poll() is not None and local.status("big")["gpu_mib"] == held


def test_a_change_that_takes_the_room_of_a_model_on_demand_fails_the_comparison(local, add, front):
    """A context of 393,216 takes over a third of the card."""

    def always(context):
        add(DENSE, f"-c {context} -ngl 99 -fa on", "always", model=parts.model())

    always(65536)
    add(DENSE, "-c 393216 -ngl 99 -fa on", "lazy", model=parts.model(), load="on_demand")
    front()
    always(131072)
    (table,) = local.report("deploy --compare")["tables"]
    old, new = next([int(mib.replace(",", "")) for mib in row[1:]] for row in table["rows"] if row[0] == "MiB of GPU 0")
    assert new - old > 1000
    always(786432)
    assert "MiB more of GPU 0, which leaves too little for lazy" in local.deploy("--compare --force", 1).err
