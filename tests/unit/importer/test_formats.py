"""Containers, units and other tools' files: what is carried over, and that the rest is reported."""

import pytest

from llamarig.common.errors import InputError
from llamarig.importer import saving, services

IMAGE = "ghcr.io/ggml-org/llama.cpp:server-cuda"
CONTAINERS = {
    "docker": f"""
docker run -itd --name llama-server --oom-kill-disable $EXTRA -p127.0.0.1:4600:8080 --gpus '"device=1"' \\
  --cpuset-cpus 0-3 -v /srv/m:/models:ro -e LLAMA_ARG_CTX_SIZE=4096 --entrypoint /app/llama-server \\
  {IMAGE} -m /models/x.gguf
""",
    "compose": f"""
services:
  llm:
    image: {IMAGE}
    cpuset: 0-3
    ports: [{{published: "${{PORT:-4600}}", target: 9000}}]
    volumes: ["store:/models"]
    command: -m /models/x.gguf -c 4096 --port 9000
    deploy: {{resources: {{reservations: {{devices: [{{device_ids: ["1"]}}]}}}}}}
volumes:
  store: {{driver_opts: {{device: /srv/m}}}}
""",
    "compose, extended, with its environment file": f"""
MODELS=/srv/m
LLAMA_ARG_CTX_SIZE="4096" # tokens
services:
  base:
    image: {IMAGE}
    volumes: ["${{MODELS}}:/models"]
    environment: [NVIDIA_VISIBLE_DEVICES=1]
    cpuset: 0-3
  llm:
    extends: {{service: base}}
    env_file: .env
    ports: ["4600:8080/tcp"]
    environment: {{LLAMA_ARG_MODEL: /models/x.gguf}}
""",
    "compose, through a shell": f"""
services:
  llm:
    image: {IMAGE}
    volumes: [/srv/m:/models]
    ports: ["4600:8080"]
    devices: [nvidia.com/gpu=1]
    environment: {{CTX: 4096}}
    entrypoint:
      - bash
      - -ec
      - |
        cpuset-helper
        cd /models
        exec /app/llama-server -c $$CTX \\
          "$$@"
      - --
    command: [-m, x.gguf]
""",
    "quadlet": f"""
[Unit]
Description=LLM
[Container]
Image={IMAGE}
Volume=/srv/m:/models:ro,Z
PublishPort=4600:8080
AddDevice=nvidia.com/gpu=1
PodmanArgs=--cpuset-cpus=0-3
Exec=-m /models/x.gguf \\
  -c ${{CTX}}
[Service]
Environment=CTX=4096
Restart=always
""",
    "a Helm release": """
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
spec:
  values:
    controllers:
      llm:
        containers:
          app:
            image: {repository: ghcr.io/ggml-org/llama.cpp, tag: server-cuda}
            env: {FILE: x.gguf, LLAMA_ARG_CTX_SIZE: 4096, NVIDIA_VISIBLE_DEVICES: 1}
            args: [-m, /models/$(FILE)]
            resources: {limits: {cpuset: 4}}
    service:
      app: {type: LoadBalancer, ports: {http: {port: 4600, targetPort: 8080}}}
    persistence:
      models: {type: hostPath, hostPath: /srv/m, globalMounts: [{path: /models}]}
""",
    "kubernetes": f"""
apiVersion: v1
kind: ConfigMap
metadata: {{name: settings}}
data: {{CTX: "4096", NVIDIA_VISIBLE_DEVICES: "1"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: llm}}
spec:
  template:
    metadata: {{labels: {{app: llm}}}}
    spec:
      volumes: [{{name: m, hostPath: {{path: /srv}}}}]
      containers:
        - image: {IMAGE}
          args: [-m, /models/x.gguf, -c, $(CTX)]
          envFrom: [{{configMapRef: {{name: settings}}}}, {{secretRef: {{name: cpuset}}}}]
          ports: [{{name: http, containerPort: 8080}}]
          volumeMounts: [{{name: m, mountPath: /models, subPath: m}}]
---
apiVersion: v1
kind: Service
spec: {{type: LoadBalancer, selector: {{app: llm}}, ports: [{{port: 4600, targetPort: http}}]}}
""",
}
PRESETS = (
    "version = 1\n[*]\nc = 1\nspec-type = draft-mtp\n[one]\nmodel = /models/x.gguf\ntemp = 0.5\nspec-type = none\n"
)


def read(text):
    return saving.read(text.encode(), "input", None, "")


def only_role(text):
    imported = read(text)
    (role,) = imported.roles.values()
    return role, " ".join(imported.warnings)


@pytest.mark.parametrize("form", CONTAINERS)
def test_one_container_in_each_form(form):
    role, said = only_role(CONTAINERS[form])
    assert role == {
        "engine": "llama.cpp",
        "runtime": "compose",
        "model": "/srv/m/x.gguf",
        "gpus": [1],
        "port": 4600,
        "args": {"ctx-size": 4096},
    }
    assert "cpuset" in said.partition("Not carried over")[2]


def test_an_image_that_is_named_like_its_container_does_not_start_another_command():
    role, _ = only_role("podman run --replace --name llama-server \\\n localhost/llama-server:mine \\\n -hf a/b")
    assert role == {"engine": {"image": "localhost/llama-server:mine"}, "model": "a/b"}


@pytest.mark.parametrize("cards", ["--gpus device=GPU-1f2e", "--gpus 1", "-e NVIDIA_VISIBLE_DEVICES=GPU-1f2e"])
def test_cards_that_have_no_number_are_reported(cards):
    role, said = only_role(f"docker run {cards} {IMAGE} -hf a/b")
    assert "gpus" not in role and "Choose with `gpus`" in said


@pytest.mark.parametrize(
    ("image", "start"), [("vllm/vllm-openai:latest", []), ("example.com/vllm:1", ["vllm", "serve"])]
)
def test_vllm_behind_a_shell(image, start):
    role, said = only_role(
        f"services:\n  v:\n    image: {image}\n    volumes: [/srv/hf:/weights]\n"
        """    entrypoint: [bash, -c, 'exec vllm serve "$$@"', --]\n    command: [/weights/chat]\n"""
    )
    assert role["command"] == [*start, "/weights/chat", "--port", "{port}", "--served-model-name", "{name}"]
    assert "/weights/chat from the volume /srv/hf" in said


def test_vllm_in_an_image_that_is_built_gets_the_usual_one():
    role, said = only_role("services:\n  v:\n    build: .\n    command: vllm serve a/b\n")
    assert (role["engine"], role["command"][0]) == (
        {"image": "vllm/vllm-openai:latest"},
        "a/b",
    ) and "which image" in said


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "router",
    [
        "llama-server --models-preset /m.ini --port 9000 -c 4096\n",
        f"services:\n  r:\n    image: {IMAGE}\n    ports: ['9000:8080']\n    command: --models-preset /m.ini -c 4096\n",
        "[Service]\nEnvironment=LLAMA_ARG_MODELS_PRESET=/m.ini\nExecStart=/bin/llama-server --port 9000 -c 4096\n",
    ],
)
def test_a_routers_command_wins_over_a_preset_and_that_over_the_shared_values(router, order):
    role, said = only_role("".join([router, PRESETS][::order]))
    assert role["args"] == {"ctx-size": 4096, "spec-type": "none", "temp": 0.5} and "port" not in role
    assert "rig_gateway: {port: 9000}" in said


def test_a_router_that_loads_one_model_at_a_time_makes_a_share():
    imported = read("llama-server --models-dir /m --models-max 1\n[one]\nc = 1\n[two]\nhf = a/two\n")
    assert [role["model"] for role in imported.roles.values()] == ["/m/one.gguf", "a/two"]
    assert {entry["share"] for entry in services.entries_for(imported).values()} == {"router"}


def test_a_drop_in_replaces_its_units_command_and_other_settings_are_reported():
    role, said = only_role(
        "[Unit]\nAfter=x\n[Service]\nExecStart=/bin/llama-server -hf a/old\nCPUAffinity=0-3\nRestart=always\n"
        "# /etc/systemd/system/llm.service.d/override.conf\n[Service]\nExecStart=\nExecStart=/bin/llama-server -hf a/b"
    )
    assert role["model"] == "a/b" and "Not carried over: CPUAffinity." in said


def test_a_modelfile():
    role, said = only_role(
        '# mine\nFROM hf.co/a/b:Q8_0\nTEMPLATE """{{ .Prompt }}\nRUN this\n"""\nparameter num_ctx 4096\n'
        'PARAMETER top_p 0.9\nPARAMETER stop "<end>"\nSYSTEM "Be\nbrief."\n'
    )
    assert role == {"engine": "llama.cpp", "model": "a/b:Q8_0", "args": {"ctx-size": 4096, "top-p": 0.9}}
    assert all(word in said for word in ("TEMPLATE", "SYSTEM", "PARAMETER stop"))


@pytest.mark.parametrize("command", ["", "command: |\n  llama-server -hf {model} \\\n  --port {port} -c {ctx_size}\n"])
def test_a_sparkrun_recipe(command):
    role, said = only_role(
        f"model: a/b:Q8_0\nruntime: llama-cpp\nmin_nodes: 2\ndefaults:\n  port: 8400\n  max_model_len: 4096\n{command}"
    )
    assert role == {"engine": "llama.cpp", "model": "a/b:Q8_0", "port": 8400, "args": {"ctx-size": 4096}}
    assert "min_nodes" in said


def test_an_environment_file_by_itself():
    role, _ = only_role("# settings\nLLAMA_ARG_HF_REPO=a/b\nLLAMA_ARG_PORT=9000\n")
    assert role == {"engine": "llama.cpp", "model": "a/b", "port": 9000}


def test_llama_swaps_other_keys_are_reported_without_their_values():
    _, said = only_role("apiKeys: [sesame]\npeers: {a: b}\nmodels:\n  x: {cmd: llama-server -hf a/b, filters: {a: b}}")
    assert all(word in said for word in ("apiKeys", "peers", "filters")) and "sesame" not in said


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("llama-server --models-preset /etc/m.ini", "whose models are in /etc/m.ini"),
        ("FROM qwen3:8b\nPARAMETER num_ctx 1\n", "ollama show --modelfile"),
        ("[Service]\nExecStart=/opt/start.sh\n", "The unit runs /opt/start.sh"),
        ("vllm serve a/b", "only from an image"),
    ],
)
def test_where_there_is_no_role_the_user_is_told_what_to_import(text, told):
    imported = read(text)
    assert not imported.roles and told in " ".join(imported.warnings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("services:\n  a: {extends: b}\n  b:\n    extends: a\n", "extends itself"),
        ("services:\n    a:\n        image: llama\n\tcommand: -m x\n        ports:\n", "indented with a tab"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {{ .Values.x }}\n", "Helm"),
        ("apiVersion: v1\nkind: Pod\nspec: {containers: [x]}\n", "looks like a Kubernetes manifest"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "python3 -m llama_cpp.server --model /srv/m/x.gguf --n_ctx 4096 --chat_format chatml",
        "docker run -v /srv/m:/m -e MODEL=/m/x.gguf -e N_CTX=4096 ghcr.io/abetlen/llama-cpp-python:latest",
        "DIR ?= /srv/m\nDIR ?= /other\nFLAGS = -c $(CTX) # later\nFLAGS += --port 8000\nCTX := 4096\n"
        "serve: build\n\t@llama-server -m $(DIR)/x.gguf \\\n\t  $(FLAGS)\n",
        "FROM ubuntu\nARG CTX=4096\nENV LLAMA_ARG_CTX_SIZE=$CTX \\\n  # mine\n  PORT=8000\nWORKDIR /srv/m\n"
        "CMD llama-server -m x.gguf --port $PORT\n",
    ],
)
def test_llama_cpp_python_a_makefile_and_a_dockerfile(text):
    role, _ = only_role(text)
    assert role == {"engine": "llama.cpp", "model": "/srv/m/x.gguf", "port": 8000, "args": {"ctx-size": 4096}}


@pytest.mark.parametrize(
    ("stages", "engine"),
    [
        (f"FROM {IMAGE}-b7000\n", {"base": "llama.cpp", "image": f"{IMAGE}-b7000"}),
        (
            "FROM gcc AS build\nARG REF=dev\nRUN git clone -b $REF https://example.com/f.git && \\\n cmake -B b -DX=1\n"
            'FROM ubuntu\nENTRYPOINT ["/bin/llama-server"]\n',
            {"git": "https://example.com/f.git", "ref": "dev", "cmake": {"X": "1"}},
        ),
    ],
)
def test_a_dockerfiles_engine(stages, engine):
    assert only_role(f'{stages}CMD ["-hf", "a/b"]\n')[0] == {"engine": engine, "model": "a/b"}


@pytest.mark.parametrize(
    "text",
    [
        "models:\n  x:\n    cmd: llama-server -m '${env.FILE}' ${env.more}\n",
        "macros:\n  file: ${env.FILE}\nmodels:\n  x:\n    cmd: llama-server -m ${file} ${more}\n",
        f"FROM {IMAGE}\nENTRYPOINT /app/llama-server -m $FILE $more\n",
        f"services:\n  x:\n    image: {IMAGE}\n    entrypoint: sh -c '/app/llama-server -m $$FILE $$more'\n",
    ],
)
def test_the_lines_that_a_refusal_asks_for_end_the_matter(text):
    assert "put lines NAME=VALUE before it" in " ".join(read(text).warnings)
    lines = 'export FILE="/m/x.gguf"\nmore=-c 8192 -ngl 9\n'
    for both in (lines + text, text + lines):
        role, _ = only_role(both)
        assert (role["model"], role["args"]) == ("/m/x.gguf", {"ctx-size": 8192, "n-gpu-layers": 9})


def test_llama_swap_takes_variables_outside_its_commands_too():
    role, said = only_role(
        "GPU=1\nTTL=60\nmodels:\n  x:\n    cmd: llama-server -hf a/b\n    ttl: ${env.TTL}\n"
        "    env: ['CUDA_VISIBLE_DEVICES=${env.GPU}', 'GGML_X=${env.UNSET}']\n"
    )
    assert (role["gpus"], role["idle"], "env" in role) == ([1], 60, False) and "no value for UNSET" in said


@pytest.mark.parametrize(
    ("image", "command", "engine"),
    [
        ("patched:1", "[vllm, serve, a/b]", {"image": "patched:1"}),
        ("vllm-patched:1", "--model a/b", {"image": "vllm-patched:1"}),
        ("mine", "sh -c 'python3 -m sglang.launch_server --model-path a/b'", {"image": "mine"}),
        ("my-llama:1", "-hf a/b", "llama.cpp"),
    ],
)
def test_an_image_that_compose_builds_keeps_its_name_unless_llamarig_can_build_the_engine(image, command, engine):
    role, said = only_role(f"services:\n  v:\n    build: .\n    image: {image}\n    command: {command}\n")
    assert role["engine"] == engine and image in said and "which image" not in said
