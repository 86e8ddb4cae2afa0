"""One launch, in each of the forms that people share it in."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamarig.errors import InputError
from llamarig.workflows import importing

EXPECTED = {"ctx-size": 4096, "flash-attn": "on", "chat-template-kwargs": {"think": True}}
JSON = "--chat-template-kwargs '{\"think\": true}'"
FORMS = {
    "prompt": f"me@box:~/llama.cpp$ ./llama-server -m /m/x.gguf -c 4096 -fa {JSON} > log 2>&1 &",
    "fence": f"I run this, and it's quick:\n\n```bash\n$ llama-server -m /m/x.gguf \\\n> -c 4096 -fa on {JSON}\n```\nThanks",
    "inline": f"Try `llama-server -m /m/x.gguf -c 4096 -fa {JSON}` first.",
    "quoted reply": f"> llama-server -m /m/x.gguf \\\n> -c 4096 -fa {JSON}",
    "typographic": "llama-server \u2013model /m/x.gguf\n\u2014ctx-size\u00a04096\n\n\u2013flash-attn on\n--chat-template-kwargs \u2018{\u201cthink\u201d: true}\u2019",
    "joined": f"llama-server \\ -m /m/x.gguf \\ -c 4096 \\ -fa 1 \\ {JSON} \\",
    "comments": f"llama-server -m /m/x.gguf \\ # the model\n  # -c 1 \\\n  -c 4096 `# context` \\  \n  -fa {JSON} \\\n\necho done",
    "variables": f'#!/bin/bash\nDIR=/m; NAME="x"\nexport CTX=${{CTX:-4096}}\nMORE="-fa on"\nBIN=$HOME/bin/llama-server\nexec "$BIN" -m "$DIR/${{NAME}}.gguf" -c $CTX $MORE {JSON} "$@"',
    "array": f'ARGS=(\n  -m /m/x.gguf  # it\'s small\n  -c 4096\n)\nARGS+=(-fa on {JSON})\nnohup sudo -u me llama-server "${{ARGS[@]}}" | tee log',
    "long JSON": "llama-server -m /m/x.gguf -c 4096 -fa --chat-template-kwargs '{\n  \"think\": true\n}'",
    "tmux": 'tmux new -d -s llm "llama-server -m /m/x.gguf -c 4096 -fa --chat-template-kwargs \'{\\"think\\":true}\'"',
    "environment": f"LLAMA_ARG_CTX_SIZE=4096 LLAMA_ARG_MODEL=/other.gguf llama-server -m /m/x.gguf --flash_attn=on {JSON}",
    "flags alone": f"-m /m/x.gguf -c 4096 -fa {JSON}",
    "powershell": 'PS C:\\> $Ctx = 4096\nPS C:\\> & ".\\llama-server.exe" -m "D:\\My Models\\x.gguf" `\n -c $ctx -fa `\n --chat-template-kwargs \'{\\"think\\":true}\'',
    "splatting": '$a = @(\n "-m", "D:\\m\\x.gguf",\n "-c", "4096", "-fa",\n "--chat-template-kwargs", \'{"think":true}\'\n)\n& llama-server.exe @a',
    "cmd": '@echo off\r\nREM mine\r\nset "DIR=D:\\m"\r\nllama-server.exe ^\r\n\t-m "%DIR%\\x.gguf" -c 4096 -fa ^\r\n\t--chat-template-kwargs "{\\"think\\":true}"\r\npause',
    "docker": f"sudo docker run -it --rm --gpus all --name llama-server -v /m:/models:ro -e LLAMA_ARG_CTX_SIZE=4096 \\\n ghcr.io/ggml-org/llama.cpp:server-cuda -m /models/x.gguf -fa on {JSON}",
    "compose": f"services:\n  ui: {{image: nginx}}\n  llm:\n    image: ghcr.io/ggml-org/llama.cpp:server\n    environment: [LLAMA_ARG_FLASH_ATTN=1]\n    command: >\n      -m /m/x.gguf -c ${{CTX:-4096}}\n      {JSON}",
    "unit": f"[Service]\nEnvironment=\"CTX=4096\" 'MORE=-fa on'\nExecStart=-%h/bin/llama-server \\\n  -m %h/x.gguf \\\n# -c 1\n  -c ${{CTX}} $MORE {JSON}\nRestart=always",
    "llama-swap": f"macros:\n  ctx: 4096\n  base: llama-server --port ${{PORT}} -c ${{ctx}}\nmodels:\n  x:\n    cmd: |\n      ${{base}}\n      # old\n      -m /m/${{MODEL_ID}}.gguf -fa\n      {JSON}",
    "preset": 'version = 1\n[*]\nc = 1\nfa = true\n\n[x]\n; mine\nmodel = /m/x.gguf\nc = 4096\nchat-template-kwargs = {"think": true}',
}


def read(text):
    return importing.read(text.encode(), "input", None, "")


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    (role,) = read(FORMS[form]).roles.values()
    assert role["model"].endswith("/x.gguf") and role["args"] == EXPECTED and "env" not in role


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        ("llama-server -hf a/b:Q8_0 --spec-type mtp", "llama.cpp"),
        ("llama-server -hf a/b -ctk turbo4 --spec-type draft-mtp", ["atomic", "beellama-0.3", "njannasch"]),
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
            "git clone -b dev https://example.com/f.git\ncmake -B build -DGGML_CUDA=ON \\\n -D GGML_X:BOOL=ON\nllama-server -hf a/b",
            {"git": "https://example.com/f.git", "ref": "dev", "cmake": {"GGML_X": "ON"}},
        ),
        ("docker run vllm/vllm-openai:latest --model a/b --port 8000", {"image": "vllm/vllm-openai:latest"}),
    ],
)
def test_the_engine_is_inferred(text, engine):
    assert [role["engine"] for role in read(text).roles.values()] == [engine]


def test_what_is_left_out_is_reported_and_nothing_is_run(tmp_path):
    imported = read(
        f"export HF_TOKEN=hf_x GGML_A=1\nCUDA_VISIBLE_DEVICES=1 taskset -c 0 llama-server -hf a/b -t $(touch {tmp_path}/ran) -c $CTX --api-key sesame --port 1"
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
