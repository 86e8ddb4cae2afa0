import contextlib
import json
import os
import shutil

import hypothesis
import pytest

from harness import browser, card, forks, gpus, machines, parts, web
from harness import project as projects

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis.settings.load_profile("seeded")

# On a new machine, one worker builds the test hosts' image while the others run what needs none.
ORDER = ("tests/hosts/test_released.py", "tests/gateway", "tests/unit", "tests/hosts")


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    def place(item):
        return next((at for at, start in enumerate(ORDER) if item.nodeid.startswith(start)), len(ORDER))

    items.sort(key=place)
    for item in items:
        if item.nodeid.startswith("tests/unit"):
            item.add_marker("smoke")


@pytest.fixture
def project(tmp_path):
    return projects.Project(tmp_path / "project")


@pytest.fixture
def local(project, tmp_path):
    """A project whose host `local` is this machine, with a rig_root of its own."""
    project.rig_root = tmp_path / "rig"
    project.hosts["local"] = {
        "ansible_connection": "local",
        "rig_runtime": "process",
        "rig_root": str(project.rig_root),
    }
    project.env["HF_HOME"] = str(tmp_path / "hf")
    yield project
    if project.rig_root.exists():
        project.hosts = {"local": {"ansible_connection": "local", "rig_root": str(project.rig_root)}}
        (project.root / "llamarig.lock").unlink(missing_ok=True)
        project.run("destroy --host local --yes --models --take-over")
    shutil.rmtree(tmp_path)


@pytest.fixture
def tiny():
    """Makes an entry for the real model on the real server."""
    return lambda **more: projects.service(parts.server(), parts.model(), **more)


@pytest.fixture
def front(local):
    """Gives the host a gateway. Returns a function that deploys, and that returns the gateway's URL and a key."""
    local.env |= parts.offline_pip()
    gateway = local.hosts["local"]["rig_gateway"] = {"port": projects.free_port()}

    def deploy():
        local.deploy()
        return projects.url(gateway), local.run("key add laptop").out.strip()

    return deploy


@pytest.fixture
def alerts(local):
    """Returns those that the host has sent."""
    with web.inbox() as (url, received):
        local.hosts["local"]["rig_alerts"] = {
            "webhook": f"{url}/hook",
            "heartbeat": f"{url}/beat",
            "heartbeat_every": 1,
        }
        local.beats = lambda: sum(path == "/beat" for path, _ in received)
        yield lambda: [json.loads(body)["text"] for path, body in received if path == "/hook"]


@pytest.fixture
def visit():
    """Opens a URL in a real browser, as a new person. No page may have had a fault."""
    pages = []

    def open_page(url, **options):
        pages.append(browser.open_page(chromium, url, **options))
        return pages[-1]

    with browser.chromium() as chromium:
        yield open_page
    assert not [fault for page in pages for fault in page.faults]


@pytest.fixture
def remote_tiny():
    return lambda port, **more: projects.service(
        machines.inside(parts.server()), machines.inside(parts.model()), port, **more
    )


@pytest.fixture
def fork(tmp_path):
    return forks.Fork(tmp_path / "fork", parts.server())


@pytest.fixture
def hub(project):
    with web.serving(server := web.Hub()) as url:
        project.env |= {"HF_ENDPOINT": url, "HF_HUB_DOWNLOAD_TIMEOUT": "2"}
        yield server
        server.resume.set()


@pytest.fixture
def gpu(project, tmp_path):
    project.env["PATH"] = f"{tmp_path / 'gpu'}:{os.environ['PATH']}"
    return gpus.Gpus(tmp_path / "gpu", 86)


@pytest.fixture
def cards(project, tmp_path):
    """One simulated RTX 3090, until the test fits others."""
    project.env["PATH"] = f"{tmp_path / 'cards'}:{os.environ['PATH']}"
    return card.Cards(tmp_path / "cards", "3090")


@pytest.fixture(scope="session")
def network():
    with machines.network() as net:
        yield net


@pytest.fixture
def boot(network, tmp_path):
    """Boots a test host, and ends it with the test."""
    parts.server(), parts.model()
    with contextlib.ExitStack() as stack:
        yield lambda image=machines.ready, release=machines.DEBIAN_12: stack.enter_context(
            machines.Machine(network, tmp_path / f"host{network.hosts}", image(release))
        )


@pytest.fixture
def machine(boot, project):
    """A test host, as the project's host `box`."""
    booted = boot()
    project.hosts["box"] = booted.variables()
    return booted


@pytest.fixture
def served_fork(network, tmp_path):
    made = forks.Fork(tmp_path / "fork", machines.inside(parts.server()))
    with forks.served(made.folder, network.address) as made.url:
        yield made
