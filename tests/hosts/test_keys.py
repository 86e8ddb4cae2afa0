"""People's keys outlive mistakes, and a revoked one is dead."""

import pytest

from harness import machines, parts
from harness.project import Project, answers, eventually, http, service

pytestmark = pytest.mark.xdist_group("keys")  # they share one lab, and each leaves it as it found it
ROOT = "/small/rig"
GATEWAY = f"{ROOT}/services/rig-gateway"
WATCHDOG = f"$(cut -d' ' -f2 {ROOT}/run/watchdog.pid)"


@pytest.fixture(scope="module")
def lab(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    server, model = machines.inside(parts.server()), machines.inside(parts.model())
    with machines.Machine(network, folder / "box", machines.ready()) as box:
        box.sh("mkdir /small && mount -t tmpfs -o size=64m,uid=rig,mode=700 small /small")
        project = Project(folder / "project")
        services = {name: service(server, model, 8080, share="gpu") for name in ("chat", "spare")}
        project.hosts["box"] = box.variables(rig_root=ROOT, rig_gateway={"port": 8000}, rig_services=services)
        project.deploy()
        project.box = box
        project.url = f"http://{box.address}:8000"
        project.key = add(project, "laptop")
        yield project


def add(lab, person):
    return lab.run(f"key add {person}").out.strip()


def opens(lab, key):
    return http("GET", f"{lab.url}/v1/models", key, verify=False).ok


def test_keys_outlive_a_deploy_without_the_gateway_and_a_destroy(lab):
    gateway = lab.hosts["box"].pop("rig_gateway")
    assert "remove rig-gateway" in lab.deploy().out
    lab.hosts["box"]["rig_gateway"] = gateway
    lab.deploy()
    assert answers(lab.url, lab.key, "chat")
    lab.run("destroy --host box --yes")
    lab.deploy()
    assert answers(lab.url, lab.key, "chat")


@pytest.mark.parametrize(
    "harm", [": > {}", "echo '{{}}' > {}", "truncate -s 40 {}", "chmod 000 {}", f"rm {{}} {ROOT}/run/registry.copy"]
)
def test_keys_outlive_a_damaged_registry(lab, harm):
    lab.box.sh(f"kill -STOP {WATCHDOG}; {harm.format(f'{GATEWAY}/registry.json')}", "rig")
    assert "laptop" in lab.report("key list")["keys"]
    lab.deploy()
    assert answers(lab.url, lab.key, "chat") and "laptop" in lab.box.sh(f"cat {GATEWAY}/registry.json")


def test_a_revocation_counts_with_no_watchdog_and_a_frozen_gateway(lab):
    key, pid = add(lab, "first"), lab.status("rig-gateway")["pid"]
    lab.box.stop_watchdog()
    assert opens(lab, key)
    lab.box.sh(f"kill -STOP {pid}")
    lab.run("key revoke first")
    lab.box.sh(f"kill -CONT {pid}")
    assert not opens(lab, key) and "has no key" in lab.run("key revoke first", 2).err
    lab.run("start --host box")


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_key_is_revoked_though_the_certificate_has_moved(lab, monkeypatch):
    lab.box.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout lab.pem -out - >> lab.pem", "rig")
    with monkeypatch.context() as patch:
        patch.setitem(lab.hosts["box"]["rig_gateway"], "tls", {"certificate": "~/lab.pem"})
        patch.setattr(lab, "url", lab.url.replace("http", "https"))
        lab.deploy()
        key = add(lab, "guest")
        lab.box.sh("rm lab.pem", "rig")
        lab.run("key revoke guest")
        assert not opens(lab, key) and opens(lab, lab.key)
    lab.deploy()


def test_the_tasks_of_an_emergency_go_through_on_a_full_disk(lab):
    key, chat = add(lab, "guest"), lab.services()["chat"]
    chat["args"]["top-k"] = 5
    lab.deploy()
    for task in (
        "status",
        "key revoke guest",
        "rollback --service chat",
        "prune --yes",
        "stop --service chat",
        "status",
    ):
        lab.box.sh("cat /dev/zero >> /small/filler", check=False)
        assert "full" not in lab.run(f"{task} --host box").text
    assert not opens(lab, key) and not lab.box.search("pgrep llama-server")
    lab.box.sh("rm /small/filler")
    del chat["args"]["top-k"]
    lab.deploy()
    lab.run("start --host box")


def test_a_blank_key_file_and_a_deleted_logs_folder_under_systemd(lab):
    direct, key = f"http://{lab.box.address}:8080", lab.box.sh(f"cat {ROOT}/api-key")
    lab.box.sh(f"kill -STOP {WATCHDOG}; : > {ROOT}/api-key; pkill -KILL llama-server; sleep 0.2")
    eventually(lambda: answers(direct, key))
    assert not answers(direct)
    lab.box.sh(f"rm -r {ROOT}/logs; kill -KILL {WATCHDOG}; pkill -KILL llama-server; sleep 0.2")
    eventually(lambda: lab.run("status", None).status == 0 and answers(lab.url, lab.key, "chat"))

    lab.box.sh(f"echo replaced-sesame > {ROOT}/api-key")
    lab.deploy()
    assert answers(lab.url, lab.key, "chat") and answers(direct, "replaced-sesame") and not answers(direct, key)


def test_a_backup_brings_keys_choices_and_history_to_a_wiped_host(lab, tmp_path):
    file, gone, direct = tmp_path / "lab.backup", add(lab, "gone"), f"http://{lab.box.address}:8080"
    lab.run("switch --host box --to spare")
    api_key, history = lab.box.sh(f"cat {ROOT}/api-key"), lab.report("history")["services"]["spare"]["generations"]
    assert answers(lab.url, lab.key, "spare") and lab.report("key list")["keys"]["laptop"]["requests"]
    lab.run(f"backup {file}")
    assert file.stat().st_mode & 0o077 == 0 and lab.key not in file.read_text()
    lab.run("key revoke gone")
    said = lab.run(f"restore {file} --host box").out
    assert "changed=0" in said and "lost nothing else" in said and not opens(lab, gone)

    for order in (("restore", "deploy"), ("deploy", "restore")):
        lab.run("destroy --host box --yes --keys")
        assert "earlier backup" in lab.run(f"backup {file}").err
        for task in order:
            lab.run(f"{task} {file if task == 'restore' else ''} --host box")
        assert answers(lab.url, lab.key, "spare") and answers(direct, api_key) and lab.run("status").status == 0
        assert lab.report("history")["services"]["spare"]["generations"][-1] == history[-1] and not opens(lab, gone)
        assert lab.report("key list")["keys"]["laptop"]["requests"] > 1 and "changed=0" in lab.deploy().out
    lab.run("switch --host box --to chat")

    assert "no folder" in lab.run(f"backup {tmp_path}/unmounted/lab.backup", 2).err
    for wrong in ("inventory/hosts.yml", "llamarig.lock"):
        assert all("not a backup" in lab.run(f"{task} {wrong} --host box", 2).err for task in ("backup", "restore"))
