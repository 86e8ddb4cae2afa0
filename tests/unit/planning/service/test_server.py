"""One service's entry and its host's facts: its command, its jobs, and what the host must be asked and given."""

import dataclasses

import pytest
import yaml

from harness import deployed
from harness.situations import draft, facts, serving, situation
from llamarig.common.errors import InputError
from llamarig.config import flags
from llamarig.planning import probe_request, tuning
from llamarig.planning.provision import tools
from llamarig.planning.service import gateway, server
from llamarig.protocol.facts import Docker
from llamarig.protocol.gateway import Replica, Settings
from llamarig.protocol.pins import EnginePin, ModelPin, PinnedFile, Pins

ROOT = "/home/me/rig"
OWN = "engine: {path: ~/llama-server}"
VLLM = "engine: {image: vllm/vllm-openai}, command: '--model {model} --port {port}'"
DOWNLOAD = ModelPin("o/r", "o/r", "1", [PinnedFile("m.gguf", 3 * 2**29)])


@pytest.mark.parametrize(
    ("entry", "variables", "expected"),
    [
        (OWN, {}, f"--model /m.gguf --alias chat --host 0.0.0.0 --port 8080 --api-key-file {ROOT}/api-key"),
        (OWN, {"rig_bind": "127.0.0.1"}, "--model /m.gguf --alias chat --host 127.0.0.1 --port 8080"),
        ("runtime: compose", {"rig_bind": "127.0.0.1"}, "--model /m.gguf --alias chat --host 0.0.0.0 --port 8080"),
        (
            "model: ~/m-00002-of-00002.gguf, args: --lora ~/l.gguf",
            {"rig_bind": "127.0.0.1"},
            "--model /home/me/m-00001-of-00002.gguf --alias chat --host 127.0.0.1 --port 8080 --lora /home/me/l.gguf",
        ),
        (VLLM, {}, "--model /m.gguf --port 8080"),
    ],
)
def test_the_command(tmp_path, entry, variables, expected):
    assert " ".join(draft(situation(tmp_path, f"{{{entry}}}", facts(), **variables)).spec.launch.argv[1:]) == expected


@pytest.mark.parametrize(
    ("entry", "field", "expected"),
    [
        ("", "sleep_after", 0),
        ("args: --sleep-idle-seconds -1", "sleep_after", 0),
        ("args: --sleep-idle-seconds 60", "sleep_after", 60),
        ("", "tls", False),
        ("args: --ssl-cert-file /c.pem", "tls", True),
    ],
)
def test_what_the_watchdog_must_know_of_its_flags(tmp_path, entry, field, expected):
    assert getattr(draft(situation(tmp_path, f"{{{entry}}}", facts())).spec, field) == expected


@pytest.mark.parametrize(
    ("args", "drafts"),
    [
        ("--spec-type none", "no"),
        ("--spec-type ngram-mod", "maybe"),
        ("--spec-type ngram-mod,draft-mtp", "must"),
        ("--spec-type draft-mtp --embeddings", "no"),
    ],
)
def test_whether_the_gate_expects_drafts(tmp_path, args, drafts):
    assert draft(situation(tmp_path, {"args": args}, facts())).spec.gate.drafts == drafts


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
        ("gpus: [1]", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "1"}),
        ("gpus: []", {"CUDA_VISIBLE_DEVICES": ""}),
        ("backend: cpu", {}),
        ("backend: rocm, gpus: [1]", {"HIP_VISIBLE_DEVICES": "1"}),
        ("backend: vulkan, gpus: [1]", {"GGML_VK_VISIBLE_DEVICES": "1"}),
        ("backend: vulkan", {}),
    ],
)
def test_the_cards_are_picked_by_a_variable(tmp_path, entry, expected):
    assert draft(situation(tmp_path, f"{{{entry}}}", facts("3090 3090"))).spec.launch.env == expected


@pytest.mark.parametrize(
    ("entry", "variable"),
    [("", ""), ("runtime: compose", "LLAMA_API_KEY"), (VLLM, "VLLM_API_KEY"), (f"{VLLM}, key_env: KEY", "KEY")],
)
def test_a_container_gets_its_key_in_a_variable(tmp_path, entry, variable):
    assert draft(situation(tmp_path, f"{{{entry}}}", facts())).spec.launch.key_env == variable


def test_an_image_that_cannot_be_given_a_key_is_refused(tmp_path):
    with pytest.raises(InputError, match="beyond loopback with no API key"):
        draft(situation(tmp_path, "{engine: {image: other/server}, command: serve}", facts()))


@pytest.mark.parametrize(
    ("variable", "line"),
    [("GGML_X", 'Environment="GGML_X=1"'), ("HF_TOKEN", f"EnvironmentFile={ROOT}/services/chat/secrets.env")],
)
def test_a_unit_gets_a_secret_from_a_file(tmp_path, variable, line):
    unit = draft(situation(tmp_path, {"env": {variable: "1"}}, facts())).spec.launch.definition
    assert [each.replace('"', "") for each in unit.splitlines() if each.startswith("Env")] == [line.replace('"', "")]


def test_a_container_may_write_only_where_the_server_must(tmp_path):
    entry = "{runtime: compose, args: --zork /fork --zap /absent --slot-save-path /slots}"
    probed = situation(tmp_path, entry, facts(paths={"/fork": "1", "/m.gguf": "1"}))
    planned = draft(probed)
    volumes = yaml.safe_load(planned.spec.launch.definition)["services"]["server"]["volumes"]
    read_only = {volume["source"]: volume["read_only"] for volume in volumes}
    assert read_only == {"/m.gguf": True, f"{ROOT}/api-key": True, "/fork": True, "/slots": False}
    assert server.missing_paths(planned, probed) == ["/slots"]


@pytest.mark.parametrize(
    ("entry", "pins", "expected"),
    [
        (OWN, Pins(), []),
        ("engine: {image: a/b}, model: o/r", Pins(), ["a/b", "o/r"]),
        ("engine: {image: a/b}, model: o/r, drafter: o/d", Pins(EnginePin("a/b", "1"), {"model": DOWNLOAD}), ["o/d"]),
    ],
)
def test_what_has_not_been_looked_up(tmp_path, entry, pins, expected):
    assert draft(situation(tmp_path, f"{{{entry}}}", facts()), pins=pins).unresolved == expected


OLD_WAY = {"flash-attn": "--flash-attn"}


@pytest.mark.parametrize(
    ("stamp", "asked", "last_word"),
    [("1", None, "--flash-attn"), ("2", None, "on"), ("1", {}, "on"), ("2", OLD_WAY, "--flash-attn")],
)
def test_a_spelling_is_kept_for_as_long_as_the_binary_is(tmp_path, stamp, asked, last_word):
    entry = f"{{{OWN}, args: -fa on}}"
    spec = draft(situation(tmp_path, entry, facts(paths={"~/llama-server": "1"})), spellings=OLD_WAY).spec
    host = serving(facts(paths={"~/llama-server": stamp}), spec)
    assert draft(situation(tmp_path, entry, host), spellings=asked).spec.launch.argv[-1] == last_word


@pytest.mark.parametrize(
    ("entry", "changes", "titles"),
    [
        (OWN, {}, []),
        ("engine: {conda: llama.cpp}", {}, ["install llama.cpp (abc)"]),
        ("engine: {archive: 'https://example.com/b1.tgz'}", {}, ["install b1.tgz (abc)"]),
        ("engine: {image: a/b}", {}, ["pull a/b (abc)"]),
        ("engine: {image: a/b}", {"docker": Docker(True, True, images=["abc"])}, []),
        (
            "engine: {image: a/b}",
            {"docker": Docker(True, images=["abc"]), "os": ["debian"]},
            ["install Compose from conda-forge"],
        ),
        ("", {}, ["build llama.cpp (abc) for cpu"]),
    ],
)
def test_jobs_are_for_what_the_host_lacks(tmp_path, entry, changes, titles):
    host, pins = facts(**changes), Pins(EnginePin("", "abc"), {"model": DOWNLOAD})
    planned = draft(situation(tmp_path, f"{{{entry}}}", host), pins=pins)
    assert [job.title for job in planned.jobs] == [*titles, "download o/r (1.5 GiB)"]
    host = dataclasses.replace(host, artefacts=planned.spec.artefacts, docker=Docker(True, images=["abc"]))
    assert draft(situation(tmp_path, f"{{{entry}}}", host), pins=pins).jobs == []


@pytest.mark.parametrize(
    ("entry", "paths", "docker"),
    [
        (OWN, ["~/llama-server"], False),
        ("", [tools.OPENSSL_HEADER, *tools.VULKAN_HEADERS], False),
        (f"{OWN}, args: --slot-save-path /s --zork /z", ["/s", "/z", "~/llama-server"], False),
        (f"{OWN}, args: --ssl-cert-file /c.pem", ["/c.pem", "~/llama-server"], False),
        ("runtime: compose", [tools.OPENSSL_HEADER, *tools.VULKAN_HEADERS], True),
        (VLLM, [], True),
    ],
)
def test_what_the_probe_is_asked(tmp_path, entry, paths, docker):
    asked = probe_request.for_host(situation(tmp_path, f"{{{entry}}}", facts()).host)
    assert (asked.paths, asked.docker) == (["/m.gguf", *paths], docker)


@pytest.mark.parametrize(
    ("variables", "address", "key"),
    [({}, "box.lan", "secret"), ({"rig_bind": "10.0.0.5", "rig_api_key": False}, "10.0.0.5", "")],
)
def test_how_the_gateway_reaches_a_model(tmp_path, variables, address, key):
    host = deployed.after_deploy(deployed.probe(tmp_path, "a: {aliases: b}", rig_gateway={"port": 1}, **variables))
    assert gateway.replicas(host, [], "box.lan", "secret") == [Replica("a", address, 8080, key, aliases=["b"])]


def test_before_an_activation_the_gateway_gets_what_serves_and_what_is_coming(tmp_path):
    host = deployed.after_deploy(deployed.probe(tmp_path, "a: {}"))
    serving = host.state.serving("a")
    coming = [serving, dataclasses.replace(serving, port=9), dataclasses.replace(serving, name="new")]
    found = [(each.name, each.port, each.stopped) for each in gateway.replicas(host, coming, "box.lan", "secret")]
    assert found == [("a", 8080, False), ("a", 9, False), ("new", 8080, True)]


@pytest.mark.parametrize(
    ("variables", "bind", "runtime"),
    [({}, "0.0.0.0", "systemd"), ({"ansible_connection": "local", "rig_runtime": "process"}, "127.0.0.1", "process")],
)
def test_the_gateway_as_a_service(tmp_path, variables, bind, runtime):
    probed = deployed.probe(tmp_path, "", rig_gateway={"port": 1, "tls": {"certificate": "/c.pem"}}, **variables)
    settings = gateway.gateway_settings(probed.host.variables.rig_gateway, probed)
    spec = gateway.plan_gateway(settings, probed).spec
    assert (settings, spec.launch.runtime, spec.tls) == (Settings(bind, 1, 32, 120, ["/c.pem"]), runtime, True)


@pytest.mark.parametrize(
    ("stage", "args", "expected"),
    [
        ("slots", "", ["4 True", "2 True"]),
        ("speculation", "", ["", "draft-mtp", "ngram-mod"]),
        ("speculation", "--spec-type ngram-mod", ["", "draft-mtp"]),
        ("draft depth", "", []),
        ("draft depth", "--spec-type draft-mtp", ["1", "2", "3", "5", "8", "15"]),
        ("draft depth", "--spec-type ngram-mod", ["16", "32", "64"]),
        ("p-min", "--spec-type ngram-mod", []),
        ("p-min", "--spec-type draft-mtp", ["0", "0.5", "0.75"]),
        ("threads", "", ["16", "8", "4"]),
        ("batch sizes", "", ["2048 256", "2048 1024", "4096 2048"]),
        ("cache types", "-ctk q8_0 -ctv q8_0", ["f16 f16", "q4_0 q4_0"]),
    ],
)
def test_what_tune_tries(stage, args, expected):
    setup = tuning.Setup(users=4, cores=16, on_gpu=True, has_mtp=True, cache_types=True)
    changes = tuning.STAGES[stage](flags.parse(args), setup)
    assert [" ".join(str(value) for value in change.values() if value) for change in changes] == expected
