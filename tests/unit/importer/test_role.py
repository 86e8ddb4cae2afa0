"""What a role keeps of a launch, and what the user is told of the rest."""

import pytest

from harness import situations
from llamarig.config.project import Project
from llamarig.importer import saving


def only_role(text):
    """With all that was said about it."""
    imported = saving.read(text.encode(), "input", None, "")
    (role,) = imported.roles.values()
    return role, " ".join(imported.warnings)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("/opt/bin/llama-server -hf a/b", "`engine: {path: /opt/bin/llama-server}`"),
        ("cd /src/fork\n./build/bin/llama-server -hf a/b", "`engine: {path: /src/fork/build/bin/llama-server}`"),
        ("llama-server-mtp -hf a/b", "It ran llama-server-mtp"),
        ("$SERVER -hf a/b", "It ran $SERVER"),
    ],
)
def test_a_binary_is_never_swapped_in_silence(text, advice):
    role, said = only_role(text)
    assert role["engine"] == "llama.cpp" and advice in said


@pytest.mark.parametrize("before", ["", "git clone https://github.com/ggml-org/llama.cpp\n./build/bin/"])
def test_nothing_is_said_of_a_binary_that_the_role_builds_again(before):
    assert only_role(f"{before}llama-server -hf a/b")[1] == ""


@pytest.mark.parametrize("flags", ["--merge-qkv", "-mqkv", "-ger", "-sm graph", "-ser 7,1"])
def test_flags_of_ik_choose_it(flags):
    role, said = only_role(f"llama-server -hf a/b {flags}")
    assert role["engine"] == "ik_llama.cpp" and said == ""


@pytest.mark.parametrize(
    ("start", "backend"),
    [
        ("docker run ghcr.io/ggml-org/llama.cpp:server-rocm", "rocm"),
        ("docker run ghcr.io/ggml-org/llama.cpp:full-vulkan-b7000", "vulkan"),
        ("docker run ghcr.io/ggml-org/llama.cpp:server", "cpu"),
        ("docker run ghcr.io/ggml-org/llama.cpp:server-cuda", None),
        ("cmake -B build -DGGML_HIP=ON -DGGML_VULKAN=OFF\nllama-server", "rocm"),
        ("llama-server --device Vulkan1", "vulkan"),
        ("RADV_PERFTEST=nogttspill llama-server", "vulkan"),
        ("/home/chip/llama-server", None),
    ],
)
def test_the_backend_is_kept(start, backend):
    assert only_role(f"{start} -hf a/b")[0].get("backend") == backend


def test_a_built_in_preset_is_written_out_and_later_flags_win():
    role, said = only_role("llama-server -b 1 --fim-qwen-3b-default -c 8192")
    assert (role["model"], role["port"], said) == ("ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF:Q8_0", 8012, "")
    assert role["args"] == {"batch-size": 1024, "ubatch-size": 1024, "ctx-size": 8192, "cache-reuse": 256}


def test_adapters_keep_their_scales():
    role, _ = only_role("docker run -v /srv:/m llama -hf a/b --lora-scaled /m/a.gguf 0.6 --lora-scaled /m/b.gguf:-1")
    assert role["args"] == {"lora-scaled": "/srv/a.gguf:0.6,/srv/b.gguf:-1"}


@pytest.mark.parametrize("text", ["llama-server -hf a/b --log-file /x.log", "LLAMA_LOG_FILE=/x llama-server -hf a/b"])
def test_a_log_file_is_left_out(text):
    role, said = only_role(text)
    assert set(role) == {"engine", "model"} and "--log-file was left out" in said


@pytest.mark.parametrize(
    ("text", "model", "told"),
    [
        ("docker run -v ./weights:/data:ro llama -m /data/x.gguf", "~/weights/x.gguf", "in the volume ./weights"),
        ("cd /srv\ndocker run -v ./w:/app/models llama -m models/x.gguf", "/srv/w/x.gguf", "it was models/x.gguf"),
        ("docker run -v store:/data llama -m /data/x.gguf", "~/models/x.gguf", "in the volume store"),
        ("docker run -v /a:/b llama -m /x.gguf", "/x.gguf", "none of the container's volumes"),
        ("llama-server -m $MODELS/x.gguf", "~/models/x.gguf", "it was $MODELS/x.gguf"),
        ("cd /srv/bin\nllama-server -m ../x.gguf", "/srv/x.gguf", "it was ../x.gguf"),
    ],
)
def test_a_path_is_the_hosts(text, model, told):
    role, said = only_role(text)
    assert role["model"] == model and told in said


@pytest.mark.parametrize("option", ["", "--served-model-name chat talk", "--served_model_name=chat"])
def test_vllm_serves_the_name_of_its_service(option):
    role, _ = only_role(f"docker run vllm/vllm-openai --model acme/Chat {option} --api-key sesame")
    assert role["command"] == ["--model", "acme/Chat", "--port", "{port}", "--served-model-name", "{name}"]


def test_an_image_by_its_digest_is_known_for_its_engines():
    image = f"ghcr.io/anbeeld/beellama.cpp@sha256:{'0' * 64}"
    role, said = only_role(f"docker run {image} -hf a/b")
    assert role["engine"]["image"] == image and role["engine"]["base"].startswith("beellama") and said == ""


def test_a_key_is_left_out_under_whatever_name_the_environment_has_it():
    role, said = only_role("docker run -e DOOR=sesame llama -hf a/b --api-key sesame")
    assert "sesame" not in f"{role} {said}" and "DOOR was left out" in said


def test_a_flag_with_an_empty_value_is_left_out():
    role, said = only_role('llama-server -hf a/b --spec-type "${TYPE:-}"')
    assert "args" not in role and "--spec-type has no usable value" in said


def test_braces_in_a_variable_stay_text_once_the_role_is_read_again(tmp_path):
    project = situations.project(tmp_path, {"box": {"rig_services": {}}})
    pasted = b"GREETING='Hello {{ user }}' llama-server -m /a.gguf"
    saving.write(project, saving.read(pasted, "the input", tmp_path, "a"), "box", force=False)
    assert Project(tmp_path).host("box").services["a"].env == {"GREETING": "Hello {{ user }}"}
