"""Claude Code, Codex and opencode, with the settings of `connect`, on a test host that reaches nothing but its lab."""

import platform
import re
import shlex
import shutil

import pytest

from harness import machines, parts
from harness.project import Project, service

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real clients")]

QUESTION = "'What is the capital of France?'"
# Each one's package, its program in there, how it is asked, and the route that it must use.
CLIENTS = {
    "claude-code": ("@anthropic-ai/claude-code@2.1.358", "claude", "--print --tools ''", "/v1/messages"),
    "codex": ("@openai/codex@0.177.3", "codex", "exec --skip-git-repo-check", "/v1/responses"),
    "opencode": ("opencode-ai@1.19.5", "opencode", "run --model llamarig/chat", "/v1/chat/completions"),
}
SETTINGS = {"claude-code": "settings.sh", "codex": ".codex/config.toml", "opencode": "opencode.json"}


def program(client):
    package, name, *_ = CLIENTS[client]
    if not shutil.which("npm"):
        parts.unavailable("The clients come from npm.")

    def install(staged):
        parts.run("npm", "install", "--ignore-scripts", "--prefix", staged, package)

    folder = parts.cached(parts.PARTS / package.rpartition("/")[2], install)
    cpu = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
    return machines.inside(next(path for path in folder.glob(f"**/*-linux-{cpu}/**/{name}") if path.is_file()))


@pytest.fixture(scope="module")
def lab(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    with machines.Machine(network, folder / "box", machines.ready()) as box:
        project = Project(folder / "project")
        args = {"ctx-size": 32768, "threads": 2, "n-predict": 12, "override-kv": "llama.context_length=int:32768"}
        server, model = machines.inside(parts.server()), machines.inside(parts.model())
        services = {"chat": service(server, model, 8080, args, health={}), "other": service(server, model, 8081)}
        project.hosts["box"] = box.variables(rig_gateway={"port": 8000}, rig_services=services)
        project.deploy()
        project.box = box
        yield project


@pytest.mark.parametrize("client", CLIENTS)
def test_it_is_answered_through_the_gateway(lab, client):
    _, _, asking, route = CLIENTS[client]
    key = lab.run(f"key add {client}").out.strip()
    home = f"/tmp/{client}"
    settings = lab.report("connect")["clients"][client]
    lab.box.sh(
        f"mkdir -p {home}/.codex && cd {home} && touch settings.sh && cat > {SETTINGS[client]}", "rig", stdin=settings
    )
    script = f". ./settings.sh; timeout 280 {program(client)} {asking} -- {QUESTION} < /dev/null"
    environment = f"env -i PATH=/usr/bin HOME={home} LLAMARIG_API_KEY={key}"
    assert lab.box.sh(f"cd {home} && {environment} sh -c {shlex.quote(script)}", "rig")
    log = lab.run("logs --service rig-gateway --lines 500").out
    statuses = re.findall(rf" {client} at \S+: POST {route} took \d+ ms: (\d+)", log)
    assert statuses and set(statuses) == {"200"}
