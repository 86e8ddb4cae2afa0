"""From a wheel and from a git URL, in an empty folder, to a model that answers."""

import json
import shutil
import sys

import jsonschema
import pytest
import yaml

from harness import parts
from harness.project import answers, free_port


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree, as a repository of its own."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("src", "roles", "inventory", "compose", "pyproject.toml", "README.md"):
        parts.run("cp", "-r", parts.REPO / name, folder)
    for line in ("init", "add .", "commit -m All"):
        parts.git(folder, *line.split())
    return folder


@pytest.mark.parametrize(("way", "program"), [("wheel", "llamarig"), ("git", "invoke")])
def test_init_and_deploy(local, source, tmp_path, way, program):
    """The wheel's run is the shipped one, with conda-forge and the real Hub. The other takes what is at hand."""
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    if way == "wheel":  # with only what it declares, so the host has to install the converter
        parts.run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        parts.run(sys.executable, "-m", "venv", "--without-pip", site)
        parts.run(*pip, "--python", site / "bin/python", "install", "--no-compile", next(tmp_path.glob("*.whl")))
        installed = {path.name for path in site.glob("lib/*/site-packages/*")}
        assert "fabric" in installed and not installed & {"numpy", "gguf"}
    else:
        parts.run(*pip, "install", "--no-deps", "--target", site, f"git+file://{source}")
        local.env["PYTHONPATH"] = str(site)
    local.program, hosts, local.hosts = [site / "bin/llamarig"], local.hosts, {}
    shutil.rmtree(local.root / "inventory")

    assert "Run `llamarig init`" in local.run("deploy --host local", 2).err
    local.run("init")
    assert str(site) in json.loads(local.run("roles --json").out)["roles"]["smollm2-135m"]["file"]
    inventory = yaml.safe_load((local.root / "inventory/hosts.yml").read_text())
    jsonschema.validate(inventory, json.loads((local.root / "schema/inventory.json").read_text()))
    entry = inventory["all"]["hosts"]["local"]["rig_services"]["smollm2"] | {
        "port": free_port(),
        "args": {"threads": 1},
    }
    entry |= {} if way == "wheel" else {"engine": {"path": parts.server()}, "model": parts.model()}
    local.hosts = {"local": hosts["local"] | {"rig_services": {"smollm2": entry}}}
    local.program = [site / "bin/llamarig"] if program == "llamarig" else [sys.executable, "-m", "invoke"]
    curl = local.run("deploy --host local").out.partition("Try it: ")[2].splitlines()[0]
    assert "assistant" in parts.run("sh", "-c", curl, env=local.env) and answers(f"http://127.0.0.1:{entry['port']}")


def test_init_proposes_roles_for_a_machine(local, hub, gpu):
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    (local.root / "roles").mkdir()
    for name, context in {"small": 4096, "huge": 2_000_000}.items():
        (local.root / f"roles/{name}.yml").write_text(f"{{model: 'lab/tiny:Q8_0', args: {{ctx-size: {context}}}}}")
    roles = local.report("init --host local")["roles"]
    assert (roles["small"]["fits"], roles["huge"]["fits"], roles["qwen36-27b-q5"]["fits"]) == (True, False, None)


def test_an_imported_command_deploys(local):
    port = free_port()
    command = f"$ ./llama-server -m {parts.model()} \\\n  \u2013alias chat -c 512 -t 1 --port {port} --api-key sesame"
    result = local.run("import --host local", stdin=command)
    local.hosts = {}
    role = local.root / "roles/chat.yml"
    assert "sesame" not in role.read_text() + result.text and "--api-key was left out" in result.err
    role.write_text(role.read_text().replace("engine: llama.cpp", f"engine: {{path: {parts.server()}}}"))
    assert "--force" in local.run("import -", 2, stdin=command).err
    local.run("deploy --host local")
    assert answers(f"http://127.0.0.1:{port}")
