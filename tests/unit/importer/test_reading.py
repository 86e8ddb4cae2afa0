"""One launch, in each of the forms that people share it in."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import situations
from llamarig.common.errors import InputError
from llamarig.config.catalogue import Catalogue
from llamarig.config.project import Project
from llamarig.importer import role, saving
from llamarig.importer.records import Build, Imported, Launch

EXPECTED = {"ctx-size": 4096, "flash-attn": "on", "chat-template-kwargs": {"think": True}}
_PARTS = re.split(r"(?m)^==== (.*)\n", Path(__file__).with_name("pastes.txt").read_text(encoding="utf-8"))
FORMS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))


def read(text):
    return saving.read(text.encode(), "input", None, "")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_forms(form, newline):
    (role,) = read(FORMS[form].replace("\n", newline)).roles.values()
    assert role["model"].endswith("/x.gguf") and role["args"] == EXPECTED and "env" not in role


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        ("llama-server -hf a/b:Q8_0 --spec-type mtp", "llama.cpp"),
        ("llama-server -hf a/b -ctk turbo4 --spec-type draft-mtp", ["atomic", "beellama-0.3", "njannasch", "thetom"]),
        ("llama-server -hf a/b -ctk turbo3_tcq", "beellama-0.3"),
        ("llama-server -hf a/b --spec-type dflash", ["beellama-0.3", "beellama"]),
        ("llama-server -hf a/b -rtr -amb 512", "ik_llama.cpp"),
        (
            "git clone https://github.com/NJannasch/llama.cpp\ngit checkout mtp-turboquant\nllama-server -hf a/b",
            "njannasch",
        ),
        (
            "git fetch origin pull/22673/head:mtp && git checkout mtp\nllama-server -hf a/b",
            {"base": "llama.cpp", "ref": "pull/22673/head"},
        ),
        (
            "git clone -b dev https://example.com/f.git\n"
            "cmake -B build -DGGML_CUDA=ON \\\n -D GGML_X:BOOL=ON\nllama-server -hf a/b",
            {"git": "https://example.com/f.git", "ref": "dev", "cmake": {"GGML_X": "ON"}},
        ),
        ("docker run vllm/vllm-openai:latest --model a/b --port 8000", {"image": "vllm/vllm-openai:latest"}),
    ],
)
def test_the_engine_is_inferred(text, engine):
    assert [role["engine"] for role in read(text).roles.values()] == [engine]


def test_what_is_left_out_is_reported_and_nothing_is_run(tmp_path):
    imported = read(
        "export HF_TOKEN=hf_x GGML_A=1\nCUDA_VISIBLE_DEVICES=1 taskset -c 0 llama-server -hf a/b "
        f"-t $(touch {tmp_path}/ran) -c $CTX --api-key sesame --port 1"
    )
    assert imported.roles == {
        "b": {"engine": "llama.cpp", "model": "a/b", "gpus": [1], "port": 1, "env": {"GGML_A": "1"}}
    }
    said = " ".join(imported.warnings)
    assert (
        all(word in said for word in ("HF_TOKEN", "taskset", "$(touch", "CTX", "--api-key"))
        and "sesame" not in said
        and "hf_x" not in said
    )
    assert not list(tmp_path.iterdir())


def test_two_commands_with_a_dangling_continuation_between_them():
    assert list(
        read(
            "llama-server -hf a/one -c 1 \\\nllama-server -hf a/two \\\n\n-c 4096 is what I would use if it were mine"
        ).roles
    ) == ["one", "two"]


@pytest.mark.parametrize(
    "text", ["A=x\n" + "A=$A$A$A$A\n" * 40, "macros:\n  a: '${a}${a}${a}${a}'\nmodels:\n  x:\n    cmd: ${a}"]
)
def test_expansion_is_bounded(text):
    with pytest.raises(InputError, match="expands to over"):
        read(text)


@settings(max_examples=300)
@given(
    st.sampled_from(sorted(FORMS.values())),
    st.integers(0, 250),
    st.integers(0, 9),
    st.text("\"'`\\$%{}()[]-=:#&;\n ax", max_size=4),
)
def test_a_damaged_paste_gives_valid_roles_or_a_clear_error(text, at, lost, junk):
    with contextlib.suppress(InputError):
        assert all("model" in role for role in read(text[:at] + junk + text[at + lost :]).roles.values())


def services_from(text, folder):
    """By name: the port, the share, the aliases, and the seconds until it is idle or else `always`."""
    project = situations.project(folder, {"box": {"rig_gateway": {"port": 8081}, "rig_services": {}}})
    for _ in range(2):
        saving.write(Project(project.root), read(text), "box", force=False)
    return {
        name: (each.port, each.share, each.aliases, each.demand.idle if each.demand else "always")
        for name, each in Project(project.root).host("box").services.items()
    }


SWAP_MODELS = """
globalTTL: 600
models:
  coder: {cmd: "llama-server -hf a/coder --port ${PORT}", ttl: 60, aliases: [gpt-4o, "two words"]}
  chat: {cmd: "llama-server -hf a/chat --alias talk --port ${PORT}"}
  embed: {cmd: "llama-server -hf a/embed --port ${PORT}", ttl: 0}
  rare: {cmd: "llama-server -hf a/rare --port ${PORT}", ttl: 0}
"""
GROUPS = "{big ones: {members: [coder, chat]}, small: {swap: false, persistent: true, members: [embed]}}"


@pytest.mark.parametrize("groups", [f"groups: {GROUPS}", f"routing: {{router: {{settings: {{groups: {GROUPS}}}}}}}"])
def test_llama_swaps_ttl_aliases_and_groups_are_kept(tmp_path, groups):
    assert services_from(SWAP_MODELS + groups, tmp_path) == {
        "coder": (8080, "big-ones", ["gpt-4o"], 60),
        "talk": (8080, "big-ones", ["chat"], 600),
        "embed": (8082, "", [], "always"),
        "rare": (8083, "", [], None),
    }
    assert "'two words' cannot be a model's name" in " ".join(read(SWAP_MODELS).warnings)


def test_a_routers_presets_load_on_demand(tmp_path):
    presets = "[one]\nhf = a/one\nalias = first, gpt-4o\n[two]\nhf = a/two\nload-on-startup = true\n"
    assert services_from(presets, tmp_path) == {
        "first": (8080, "", ["one", "gpt-4o"], 900),
        "two": (8082, "", [], "always"),
    }


@pytest.mark.parametrize(
    ("program", "ports", "share"),
    [("llama-server", [9000, 9000], "port-9000"), ("docker run ghcr.io/ggml-org/llama.cpp:server", [9000, 9001], "")],
)
def test_two_commands_on_one_port_become_a_share(tmp_path, program, ports, share):
    text = f"{program} -hf a/one --port 9000\n{program} -hf a/two --port 9000\n"
    assert list(services_from(text, tmp_path).values()) == [(port, share, [], "always") for port in ports]


def role_of(launch):
    imported = Imported()
    role.add(imported, launch, Build(), Catalogue(None).engines)
    (made,) = imported.roles.values()
    return made, imported.warnings


def test_a_running_server_keeps_its_binary_and_its_libraries():
    env = {"LD_LIBRARY_PATH": "/opt/lib"}
    launch = Launch(["-m", "x.gguf"], env, "/opt/bin/llama-server", folder="/srv", keeps_program=True)
    assert role_of(launch) == ({"engine": {"path": "/opt/bin/llama-server"}, "model": "/srv/x.gguf", "env": env}, [])


@pytest.mark.parametrize(("visible", "gpus"), [(None, [1, 2]), ("1", [2]), ("1,2", [1, 2])])
def test_a_containers_cards_and_port_are_the_hosts(visible, gpus):
    env = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    made, _ = role_of(Launch(["-hf", "a/b"], env, image="llama", published={8080: 4600, 22: 2222}, gpus=[1, 2]))
    assert (made["gpus"], made["port"]) == (gpus, 4600)


@pytest.mark.parametrize(
    ("start", "engine"),
    [
        ("llama serve", "llama.cpp"),
        ("$LLAMA serve", "llama.cpp"),
        (r".\llama.exe serve", "llama.cpp"),
        ("$HOME/.local/bin/llama serve", {"path": "~/.local/bin/llama"}),
        ("git clone https://github.com/ggml-org/llama.cpp\n~/llama.cpp/build/bin/llama serve", "llama.cpp"),
        ("FROM debian\nCOPY llama /app/\nCMD /app/llama serve", "llama.cpp"),
        (
            "docker run --entrypoint /app/llama ghcr.io/ggml-org/llama.cpp:light-cuda-b9999 serve",
            {"base": "llama.cpp", "image": "ghcr.io/ggml-org/llama.cpp:server-cuda-b9999"},
        ),
    ],
)
def test_the_single_binary_is_kept_where_it_is_installed_on_the_host(start, engine):
    assert read(f"{start} -hf a/b").roles == {"b": {"engine": engine, "model": "a/b"}}


@pytest.mark.parametrize("arguments", ['"serve","-hf","a/b"', '"serve -hf a/b"'])
def test_powershell_starts_the_single_binary(arguments):
    assert read(f"Start-Process llama.exe -ArgumentList {arguments}").roles["b"]["model"] == "a/b"


@pytest.mark.parametrize(
    "text",
    [
        "llama cli -hf a/b",
        "exec llama bench $MORE -m /x.gguf",
        "ollama serve -m /x.gguf",
        "python run.py --backend llama serve -m /x.gguf",
        "export LLAMA_ARG_MODEL=/x.gguf\nRestart the llama server",
        "docker run --entrypoint /app/llama ghcr.io/ggml-org/llama.cpp:server cli -hf a/b",
    ],
)
def test_other_tools_and_the_word_llama_are_no_server(text):
    assert not read(text).roles


@pytest.mark.parametrize("inner", [8080, 9931])
def test_a_container_that_names_no_port_is_reached_on_either_usual_one(inner):
    assert read(f"docker run -p 22:22 -p 4600:{inner} me/llama -hf a/b").roles["b"]["port"] == 4600
