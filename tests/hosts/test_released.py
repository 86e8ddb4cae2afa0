"""A lab that an earlier release made, in the hands of today's code."""

import inspect
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from harness import forks, machines, parts, web
from harness.images import IMAGE, push, start_docker
from harness.project import ENDLESS, WORDY, Project, answers, eventually, http, service
from llamarig import __version__
from llamarig.tasks import collection

FIRST, LATEST = "27b3c38", "7efdaee"
# The tests share one lab for each, in this order.
RELEASES = [pytest.param(each, marks=pytest.mark.xdist_group(f"released {each}")) for each in (FIRST, LATEST)]
ENTRY_POINTS = {FIRST: "llamarig.tasks", LATEST: "llamarig.__main__"}
ROOT = ".local/share/llamarig"
THEIRS = ("models/mine.gguf", "engines/my-fork/llama-server")
GOLDEN = Path(__file__).with_name("golden")
SHORT = "--host box --service chat --prompt 8 --tokens 4 --repeats 2"
PASTED = "llama-server -hf lab/tiny:Q8_0 --alias tiny -c 512 --port 8090 --api-key sesame"
REPORTS = {
    "status": "status",
    "why": "why",
    "history": "history",
    "outdated": "outdated",
    "doctor": "doctor",
    "connect": "connect",
    "fit": "fit",
    "plan": "plan --force",
    "key-add": "key add phone",
    "key-list": "key list",
    "key-revoke": "key revoke phone",
    "roles": "roles",
    "init": "init --host box",
    "import": "import -",
    "bench": f"bench {SHORT} --kinds code",
    "tune": f"tune {SHORT} --budget 4",
    "failed-host": "why --service spare",
}
OF_ANY_LAB = [name for name in REPORTS if name not in ("plan", "bench", "tune")]  # those have a service's flags
CHANGING = (
    "deploy provision destroy rebuild refresh rollback prune backup restore start stop restart pause cancel switch"
)
LOOKING = ("status", "why", "history", "outdated", "doctor", "connect", "fit", "key list")
NEWER = "try usage alert schedule page"
ANY = {"<text>": str, "<number>": int | float, "<anything>": object}


def released_source(release):
    if subprocess.run(["git", "-C", parts.REPO, "cat-file", "-e", release], capture_output=True).returncode:
        pytest.skip(f"This clone's history does not reach {release}.")

    def unpack(staged):
        staged.mkdir()
        parts.git(parts.REPO, "archive", "--output", staged / "all.tar", release)
        parts.run("tar", "-xf", "all.tar", cwd=staged)

    return parts.cached(parts.CACHE / f"llamarig-{release}", unpack) / "src"


@pytest.fixture(scope="module", params=RELEASES)
def lab(request, network, tmp_path_factory):
    """A source build, a Hub model with a projector beside it, a hold, an incident, and a gateway with a key."""
    release = request.param
    folder, hub = tmp_path_factory.mktemp("released"), web.Hub()
    hub.publish("lab/tiny", {"tiny-Q8_0.gguf": parts.model()})
    hub.publish("lab/eyes", {"eyes-Q8_0.gguf": parts.model(), "mmproj-F16.gguf": parts.model()})
    fork, project = forks.Fork(folder / "fork", machines.inside(parts.server())), Project(folder / "project")
    with (
        machines.Machine(network, folder / "box", machines.ready()) as box,
        forks.served(fork.folder, network.address) as fork.url,
        web.serving(hub, network.address) as project.env["HF_ENDPOINT"],
    ):
        gate = {"max_slowdown": 0.9}
        services = {
            "chat": service("", "lab/eyes:Q8_0", 8080, WORDY, engine=fork.engine(), gate=gate),
            "held": service("", "lab/tiny:Q8_0", 8081, engine=fork.engine(), gate=gate),
        }
        if release != FIRST:  # it would fetch the projector, which is none
            services["chat"]["args"]["no-mmproj"] = True
        project.release = release
        project.hosts["box"] = box.variables(rig_gateway={"port": 8000}, rig_services=services)
        project.env["PYTHONPATH"] = str(released_source(release))
        project.program = [sys.executable, "-c", f"from {ENTRY_POINTS[release]} import main; main()"]
        assert release in json.loads(project.run("roles --json").out)["roles"]["smollm2-135m"]["file"]
        project.run("deploy --host box")
        project.key = project.run("key add laptop").out.strip()
        services["held"]["args"]["top-k"] = 7
        project.run("deploy --host box")
        project.run("rollback --host box --service held")
        box.sh(f"kill -9 {project.status('held')['pid']}")
        eventually(lambda: project.incidents("held") and project.status("held")["state"] == "healthy")
        project.before = project.report("status")["services"]
        project.shapes = {line: shape(project.run(f"{line} --json", None).out) for line in LOOKING}
        if release != FIRST:
            project.run("key add guest")
            project.run(f"backup {project.root}/old.backup")
        del project.env["PYTHONPATH"]
        project.box, project.fork, project.hub, project.url = box, fork, hub, f"http://{box.address}:8000"
        yield project


def test_it_is_taken_over_with_no_rebuild_and_no_restart(lab):
    lock, engines = lab.lock(), lab.box.sh(f"ls {ROOT}/engines", "rig")
    replacing = f"start rig-gateway: engine HAProxy -> llamarig {__version__}"
    noting_its_memory = ["update the record of chat, with no restart"] if lab.release == FIRST else []
    assert lab.report("plan")["steps"] == ["run the watchdog, under systemd", replacing, *noting_its_memory]
    lab.hub.requests.clear()
    body = {"model": "chat", "prompt": "Once", "stream": True} | ENDLESS

    def stream(tokens):  # the last hears nothing until 700 tokens are made, which can take a busy machine minutes
        return http("POST", f"{lab.url}/v1/completions", lab.key, json=body | {"max_tokens": tokens}, timeout=300)

    def knock():
        return [http("GET", f"{lab.url}/health").status_code for _ in iter(lambda: is_upgraded.wait(0.02), True)]

    is_upgraded = threading.Event()
    with ThreadPoolExecutor(4) as pool:  # one streams through the upgrade, and the others are queued behind it
        streams = [pool.submit(stream, tokens) for tokens in (400, 300, 100)]
        knocks = pool.submit(knock)
        try:
            assert "held stays on its rolled-back version" in lab.run("deploy --host box").err
            assert not all(each.done() for each in streams)
        finally:
            wait(streams)
            eventually(lambda: not lab.box.processes(r"^\S*haproxy "))
            is_upgraded.set()
    assert set(knocks.result()) == {200}
    assert all(each.result().text.endswith("[DONE]\n\n") for each in streams)
    assert lab.report("key list")["keys"]["laptop"]["requests"] == 3
    assert http("GET", f"{lab.url}/v1/models/chat", lab.key).ok
    assert "changed=0" in lab.run("deploy --host box").out and lab.hub.requests == []
    if lab.release != FIRST:  # that one counted no tokens
        used = json.loads(lab.run("usage --json").out)["people"]["laptop"]["models"]["chat"]
        assert (used["requests"], used["errors"], used["completion_tokens"]) == (3, 0, 800)
    assert not lab.box.sh(f"find {ROOT}/services {ROOT}/run -name '*.lua' -o -name '*.map' -o -name '*.sock'", "rig")
    lock["rig-gateway"]["generation"] += 1
    for name, now in lab.report("status")["services"].items():
        kept = ("state", "drift") if name == "rig-gateway" else ("state", "pid", "generation", "drift")
        assert [now[key] for key in kept] == [lab.before[name][key] for key in kept]
    assert differences(lock, lab.lock()) == [] and lab.box.sh(f"ls {ROOT}/engines", "rig") == engines
    assert answers(lab.url, lab.key, "chat") and answers(lab.url, lab.key, "held")


def test_the_release_no_longer_touches_it_even_with_its_own_lock_file(lab, tmp_path):
    """It would lift the limits of keys, and lose their history."""
    lab.run("key limit laptop --models chat,held")
    old = lab.clone(tmp_path / "old")
    old.program, old.env["PYTHONPATH"] = lab.program, str(released_source(lab.release))
    assert "llamarig.lock has format 2" in old.run("key add phone", 2).err
    (old.root / "llamarig.lock").unlink()
    for task in ("key add phone", "deploy --host box"):
        assert "state.json has format 2" in old.run(task, 1).err
    assert lab.report("key list")["keys"]["laptop"]["models"] == ["chat", "held"]
    lab.run("key limit laptop --models all")


def test_its_backup_opens_and_brings_back_no_key_that_was_ended(lab):
    if lab.release == FIRST:  # it had no such task
        lab.run("key add guest")
        lab.run(f"backup {lab.root}/old.backup")
    lab.run("key revoke guest")
    said = lab.run(f"restore {lab.root}/old.backup").out
    assert "lost nothing else" in said and "The keys of guest in the backup were revoked" in said
    assert "An API key" not in said and list(lab.report("key list")["keys"]) == ["laptop"]


def differences(golden, now, at=""):
    """A report may gain keys, and a list further items."""
    if isinstance(golden, dict) and isinstance(now, dict):
        missing = [f"{at}/{key} is gone" for key in golden if key not in now]
        return missing + [
            each for key in golden if key in now for each in differences(golden[key], now[key], f"{at}/{key}")
        ]
    if isinstance(golden, list) and isinstance(now, list) and len(now) >= len(golden):
        return [each for index, item in enumerate(golden) for each in differences(item, now[index], f"{at}/{index}")]
    same = isinstance(now, ANY[golden]) if isinstance(golden, str) and golden in ANY else now == golden
    return [] if same else [f"{at} is {now!r}, and was {golden!r}"]


def shape(text):
    """A report with its keys, and none of its values or lists."""

    def without_values(part):
        return {key: without_values(value) for key, value in part.items()} if isinstance(part, dict) else "<anything>"

    return without_values(json.loads(text))


def test_no_report_has_lost_a_key(lab):
    for line, released in lab.shapes.items():
        assert differences(released, json.loads(lab.run(f"{line} --json", None).out)) == []


def report(lab, name):
    if name == "failed-host":
        lab.services()["spare"] = service("/opt/llama-server", "/srv/spare.gguf", 8082)
    try:
        return json.loads(lab.run(f"{REPORTS[name]} --json", None, stdin=PASTED).out.replace(lab.box.address, "BOX"))
    finally:
        lab.services().pop("spare", None)


def test_each_report_still_says_what_the_first_release_said(lab):
    """The files are that release's own output, with what varies between runs or machines named by its type.

    The gateway, and a shipped role that has changed since with its line in the changelog, have today's values.
    """
    names = REPORTS if lab.release == FIRST else OF_ANY_LAB
    found = {name: differences(json.loads((GOLDEN / f"{name}.json").read_text()), report(lab, name)) for name in names}
    assert not any(found.values()), found


def test_every_task_that_had_a_report_has_a_golden_file():
    """Those that change a host had none, and local/test_command_line.py has theirs. The release had no others."""
    with_json = {name for name, task in collection().tasks.items() if "json" in inspect.signature(task.body).parameters}
    assert with_json - {*CHANGING.split(), *NEWER.split()} == {line.split()[0] for line in REPORTS.values()}


def test_its_services_are_updated_like_any_other(lab):
    assert "was itself a rollback" in lab.run("rollback --host box --last", 1).err  # the release's
    newest = lab.fork.commit("Quicker kernels")
    lab.run("rebuild --host box --service chat")
    assert lab.lock()["chat"]["pins"]["engine"]["version"] == newest and answers(lab.url, lab.key, "chat")
    lab.run("rollback --host box --service chat")
    assert lab.lock()["chat"]["pins"]["engine"]["version"] == lab.fork.first


def test_what_it_made_is_told_from_the_users_files_by_its_history(lab):
    def files(folders):
        return set(lab.box.sh(f"cd {ROOT} && find {folders} -type f -not -name '.*'", "rig").split())

    lab.box.sh(f"cd {ROOT} && mkdir engines/my-fork && touch {' '.join(THEIRS)}", "rig")
    del lab.services()["held"]
    lab.run("deploy --host box")
    lab.run("prune --host box --yes")
    assert {Path(each).name for each in files("models")} == {"mine.gguf", "eyes-Q8_0.gguf"}
    lab.run("destroy --host box --yes --models --keys")
    assert files(".") == {f"./{each}" for each in THEIRS}


def test_haproxy_goes_on_until_its_successor_is_there_and_a_host_that_is_not_deployed_is_routed(
    project, boot, remote_tiny
):
    a, b = boot(), boot()
    project.hosts["a"] = a.variables(rig_gateway={"port": 8000})
    project.hosts["b"] = b.variables()
    for host in "ab":
        project.services(host)[f"on-{host}"] = remote_tiny(8080, load="on_demand", idle=1)
    project.env["PYTHONPATH"] = str(released_source(LATEST))
    project.run("deploy --host all")
    url, key, guests = f"http://{a.address}:8000", *(project.run(f"key add {name}").out.strip() for name in "xy")
    del project.env["PYTHONPATH"]

    a.sh("mv /srv/wheels /srv/gone")
    assert "pip could not install aiohttp" in project.run("deploy --host a", 1).err
    assert a.processes(r"^\S*haproxy ") and answers(url, key, "on-a") and answers(url, key, "on-b")

    a.sh("mv /srv/gone /srv/wheels")
    assert "replace HAProxy" in project.run("key revoke y").err
    assert http("GET", f"{url}/v1/models", guests).status_code == 401
    eventually(lambda: project.states("b") == {"on-b": "idle"} and not a.processes(r"^\S*haproxy "))
    assert answers(url, key, "on-a") and answers(url, key, "on-b")
    assert project.report("key list")["keys"]["x"]["requests"] == 4


def test_a_container_of_the_first_release_restarts_once_for_its_key_and_stays_held(project, machine, remote_tiny):
    def has_its_key():
        return f"LLAMA_API_KEY={machine.api_key()}" in machine.sh("docker inspect $(docker ps -q)")

    start_docker(machine)
    push(machine, 1)
    entry = project.services()["chat"] = remote_tiny(8080, engine={"image": IMAGE}, args={"ubatch-size": 16})
    today, project.program = project.program, [sys.executable, "-c", f"from {ENTRY_POINTS[FIRST]} import main; main()"]
    project.env["PYTHONPATH"] = str(released_source(FIRST))
    project.run("deploy --host box")
    entry["args"]["top-k"] = 7
    project.run("deploy --host box")
    project.run("rollback --host box --service chat")
    project.program = today
    del project.env["PYTHONPATH"]
    assert not has_its_key()

    upgrade = project.run("deploy --host box")
    assert "start chat" in upgrade.out and "pull" not in upgrade.out and "stays on its rolled-back" in upgrade.err
    assert has_its_key() and answers(f"http://{machine.address}:8080", machine.api_key())
    assert "--top-k" not in machine.sh("docker inspect $(docker ps -q)")
    assert "changed=0" in project.run("deploy --host box").out
