"""The command line, as scripts and as people use it."""

import json
import os
import sys

import pytest
import yaml

from harness import parts
from harness.project import BIN
from llamarig.workflows.setup import init


@pytest.mark.smoke
def test_tasks_that_change_a_host_report_as_json(local, tiny, tmp_path):
    def changes(line, status=0):
        return json.loads(local.run(f"{line} --host local --json", status).out)["hosts"]["local"]

    local.services().update(chat=tiny(share="one"), spare=tiny(share="one"))
    assert "start chat: it is new" in changes("deploy --dry")["steps"]
    first = changes("deploy")
    assert "start chat: it is new" in first["changed"] and first["failed"] == [] and "error" not in first
    assert any(note.startswith("Try it: curl") for note in first["notes"])
    assert not any("loading chat" in note for note in first["notes"])  # progress is not kept
    for line in ("deploy", "provision", "rebuild", "refresh", "prune", "cancel", "start", f"backup {tmp_path}/saved"):
        report = changes(line)
        assert report["ok"] and report["changed"] == [], line
    assert changes("switch --to spare")["changed"] == ["switch from chat to spare"]
    assert changes("restart")["changed"] == ["restart spare"]
    assert changes("stop")["changed"] == ["stop spare"]
    assert changes(f"restore {tmp_path}/saved")["changed"] == ["start chat"]
    failed = changes("rollback --service chat", 1)
    assert failed["failed"] == [failed["error"]] == ["chat has no earlier generation. See `history`."]
    assert ["the service chat", ""] in changes("destroy --dry")["tables"][0]["rows"]
    assert changes("destroy --service spare --yes")["changed"] == ["remove spare"]


@pytest.mark.smoke
def test_a_host_and_a_service_need_no_flags(local, tiny):
    local.services().update(chat=tiny(share="one"), spare=tiny(share="one"))
    assert "start chat" in local.run("deploy --dry local").out and not local.rig_root.exists()
    local.run("deploy")  # the only host
    assert "model loaded" in local.run("logs chat --lines 1000").out
    assert list(local.report("status local spare")["services"]) == ["spare"]
    assert "switch from chat to spare" in local.run("switch spare").out
    local.program = [sys.executable, "-m", "invoke"]
    (local.root / "tasks.py").write_text(init.TASKS)
    chained = local.run("stop spare local status").out
    assert "stop spare" in chained and "restarts" in chained


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("deploy", 2, "needs --host. Give a host (spark, tower)"),
        ("stop chat", 2, "needs --host"),
        ("deploy sprak", 2, "no host, group or service 'sprak' in the inventory. Did you mean 'spark'?"),
        ("prune chat", 2, "no host or group 'chat'"),
        ("deploy spark tower", 2, "Join several with commas"),
        ("logs chat coder", 2, "'coder' is a second service"),
        ("deploy spark --host tower", 2, "Both 'spark' and --host tower"),
        ("stop spark coder", 2, "spark has no service 'coder'"),
        ("stop tower bench", 2, "'bench' is a task, and also a name in the inventory"),
        ("stop --service bench", 1, "tower  failed   bench is not deployed"),
        ("stop coder --dry", 2, "has no dry run"),
        ("stop --dry coder", 2, "has no dry run"),
        ("stop coder", 1, "tower  failed   coder is not deployed"),
        ("schedule --at 4am", 2, "--at cannot be '4am'"),
        ("schedule --on sundy", 2, "Did you mean 'sunday'?"),
        ("schedule --min-age 2", 2, "Give a number with its unit"),
        ("usage", 2, "No host has a gateway"),
        ("alert", 2, "Run `alert test`"),
        ("deplyo", 1, "Did you mean 'deploy'?"),
        ("logs --hots spark", 1, "'--hots' is! `llamarig help logs` lists its options"),
        ("help deplyo", 2, "Did you mean 'deploy'?"),
        ("help deploy", 0, "A host, a group, a comma list, or all."),
        ("deploy spark --help", 0, "A host, a group, a comma list, or all."),
        ("help", 0, "Operate\n  status"),
        ("--help", 0, "Operate\n  status"),
    ],
)
@pytest.mark.smoke
def test_words_that_cannot_be_followed_are_explained(project, tmp_path, line, status, said):
    entry = {"model": "/srv/model.gguf", "port": 8080}
    here = {"ansible_connection": "local", "rig_root": str(tmp_path / "rig")}
    project.hosts["spark"] = here | {"rig_services": {"chat": entry}}
    more = {"coder": entry | {"port": 8081}, "bench": entry | {"port": 8082}}
    project.hosts["tower"] = here | {"rig_services": {"chat": entry, **more}}
    assert said in project.run(line, status).text


@pytest.mark.parametrize("line", ["--help", "deploy --help", "--list", "--version", "help", "roles"])
def test_a_reader_that_has_left_causes_no_complaint(project, line):
    """As with `| head`."""
    project.run("init")
    project.env.pop("PYTHONUNBUFFERED", None)
    reader, writer = os.pipe()
    os.close(reader)
    child = project.start(line, stdout=writer)
    os.close(writer)
    _, said = child.communicate(timeout=60)
    assert (child.returncode, said) == (1, "")


@pytest.mark.smoke
def test_tasks_of_the_projects_own_run_beside_ours(project):
    project.run("init")
    file = project.root / "tasks.py"
    own = "from invoke import task\n@task\ndef nightly(c):\n    'Rebuild by night.'\n    print('at work')\n"
    for text in (own + init.TASKS.replace("= collection()", "= collection(nightly)"), init.TASKS + own):
        file.write_text(text)
        assert project.run("nightly").out == "at work\n"
        assert project.run("plan --offline nightly").out.endswith("at work\n")
        assert "From tasks.py\n  nightly     Rebuild by night." in project.run("help").out
    file.write_text(init.TASKS + "import something_missing\n")
    broken = project.run("roles")
    assert "smollm2-135m" in broken.out and "something_missing" in broken.err
    file.write_text("raise SystemExit('this is the file of another tool')")
    assert project.run("roles").err == ""


@pytest.mark.smoke
def test_a_projects_tasks_can_import_and_call_ours(local, tiny):
    local.services()["chat"] = tiny()
    local.save()
    (local.root / "tasks.py").write_text(
        "from invoke import task\nfrom llamarig.tasks import deploy, status\n"
        "@task\ndef morning(c):\n    deploy(c, host='local')\n    status(c, service='chat')\n"
    )
    assert "healthy" in local.run("morning").out
    output = parts.run(BIN / "invoke", "deploy", "local", "status", cwd=local.root, env=local.env)
    assert "changed=0" in output and "tokens/s" in output


@pytest.mark.smoke
def test_init_adds_the_demo_only_without_a_host(project):
    def hosts():
        return yaml.safe_load((project.root / "inventory/hosts.yml").read_text())["all"]["hosts"]

    assert "host's name" in project.run("init not/a/name", 2).err
    assert hosts() is None and "init --host" in project.run("deploy", 2).err
    assert "smollm2-135m" in project.run("init roles").out  # a second task, and no host
    assert list(hosts()) == ["local"]
