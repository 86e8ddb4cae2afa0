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
    "opencode": ("opencode-ai@1.19.5", "opencode", "run --model llamarig/{}", "/v1/chat/completions"),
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
        services = {
            "large": service(server, model, 8080, args, health={}),
            "small": service(server, model, 8081, health={}),  # no client's prompt fits, and none is told so
        }
        project.hosts["box"] = box.variables(rig_gateway={"port": 8000}, rig_services=services)
        project.deploy()
        project.box = box
        yield project


def ask(lab, client, service):
    """Runs the client while its server is frozen for 35 s. Returns its output, exit status and HTTP statuses."""
    _, _, asking, route = CLIENTS[client]
    person = f"{client}-{service}"
    key = lab.run(f"key add {person}").out.strip()
    home = f"/tmp/{person}"
    settings = lab.report("connect")["services"]["large"]["clients"][client].replace("large", service)
    lab.box.sh(
        f"mkdir -p {home}/.codex && cd {home} && touch settings.sh && cat > {SETTINGS[client]}", "rig", stdin=settings
    )
    command = f"{program(client)} {asking.format(service)} -- {QUESTION}"
    script = f". ./settings.sh; timeout 280 {command} < /dev/null 2>&1; echo $?"
    environment = f"env -i PATH=/usr/bin HOME={home} LLAMARIG_API_KEY={key}"
    pid = lab.status(service)["pid"]
    freeze = f"kill -STOP {pid}; (sleep 35; kill -CONT {pid}) &"
    output = lab.box.sh(f"{freeze} cd {home} && {environment} sh -c {shlex.quote(script)}; wait", "rig")
    log = lab.run("logs --service rig-gateway --lines 500").out
    logged = re.findall(rf" {person} at \S+: POST {route}\S* took (\d+) ms: (\d+)", log)
    assert max(int(took) for took, _ in logged) > 20_000  # so it got pings
    return output, int(output.split()[-1]), {status for _, status in logged}


@pytest.mark.parametrize("client", CLIENTS)
def test_it_waits_through_pings_and_is_answered(lab, client):
    _, exit_status, statuses = ask(lab, client, "large")
    assert exit_status == 0 and statuses == {"200"}


@pytest.mark.parametrize("client", CLIENTS)
def test_it_shows_an_error_that_comes_after_a_ping(lab, client):
    output, exit_status, _ = ask(lab, client, "small")
    assert exit_status not in (0, 124) and re.search("context|too long", output)
