"""The inventory is found where Ansible's users keep it, and read as Ansible reads it."""

import os
import sys

import pytest

from harness import ansible_repo
from harness.ansible_repo import SERVICE, write
from llamarig.common.errors import InputError
from llamarig.config import entries, invocation, yamlfile
from llamarig.config.lock import HostRecord, Locked
from llamarig.config.project import Project
from llamarig.protocol.pins import Pins
from llamarig.workflows.setup import init

OWN = "inventory/hosts.yml"
BOX = "all: {hosts: {box: }}"
OTHER = "all: {hosts: {other: }}"
SERVING = f"rig_services: {{chat: {SERVICE}}}"
INI = """\
; the lab
alone a=own note="two words"  # a comment
odd:2222
[gpus]  # cards
gpu[08:10] e=own count=3 listed="[1, 'x']"
gpu09 e=again
[lab:children]
gpus
[lab:vars]
a = lab
quoted="0.10"
ratio=0.5
spaced=-o A=b -o C=d
"""


def naming(inventory, more=""):
    return {"ansible.cfg": f"[defaults]\ninventory = {inventory}\n{more}"}


def found_with(root, *inventories):
    with invocation.applying(invocation.Invocation([str(root / each) for each in inventories])):
        return Project.find(root)


def test_a_folder_an_ini_file_and_the_playbooks_variables_are_read_as_ansible_reads_them(tmp_path):
    texts = {
        "site/10-hosts": INI,
        "site/20-more/extra": "---\nextra: {hosts: {gpu10: {e: later}}}",
        "site/README.md": "Not an inventory.",
        "site/play.yml": "- hosts: all",
        "site/group_vars/all.yml": "{b: site-all, c: site-all, d: site-all}",
        "site/group_vars/gpus.yml": "{c: site-gpus, d: site-gpus}",
        "site/group_vars/gpus.yaml": "c: never read",
        "site/host_vars/gpu08": "{f: site, g: site}",
        "second/hosts.ini": "[gpus]\ngpu11",
        "second/group_vars/lab.yml": "c: second-lab",
        "group_vars/all.yml": "{b: root-all, c: root-all}",
        "group_vars/lab/main.yml": "d: root-lab",
        "host_vars/gpu08.yml": "g: root",
    }
    write(tmp_path, texts | naming("./site/, second/hosts.ini ; both"))
    inventory = Project.find(tmp_path / "site/group_vars").inventory
    ours = {host: yamlfile.plain(inventory.variables(host)) for host in inventory.hosts}
    assert ours == ansible_repo.host_variables(tmp_path) and len(ours) == 6


@pytest.mark.parametrize(
    "texts",
    [
        {"inventory.yml": BOX},
        {"inventory": "box"},
        {"hosts.ini": "[lab]\nbox"},
        {"hosts": "box", "roles/web/tasks/main.yml": ""},
        {"inventory/hosts": BOX, "inventory/group_vars/all.yml": ""},
        {"inventories/home/hosts.yml": BOX},
        {"a b/c.yml": BOX, "inventory.yml": OTHER} | naming('"a b/c.yml"'),
        {OWN: BOX, "theirs.yml": OTHER} | naming("theirs.yml"),
        {OWN: BOX, "ansible.cfg": "no section"},
        {OWN: BOX, "deep/ansible.cfg": "[defaults]\ninventory = hosts", "deep/hosts": "other"},
        {"lab.yml": BOX, "cloud.yml": "plugin: acme.cloud"} | naming("cloud.yml,lab.yml"),
    ],
    ids=" ".join,
)
def test_it_is_found_from_every_folder_of_the_repository(tmp_path, texts):
    write(tmp_path, texts)
    for folder in {tmp_path, *((tmp_path / name).parent for name in texts)}:
        found = Project.find(folder)
        assert (found.root, found.inventory.hosts) == (tmp_path, ["box"])


def test_the_flag_outranks_the_environment_and_that_ansible_cfg_but_not_our_own_file(tmp_path, monkeypatch):
    write(tmp_path, {"a.ini": "a", "b.ini": "b", "c.ini": "c"} | naming("a.ini"))
    monkeypatch.setenv("ANSIBLE_INVENTORY", str(tmp_path / "b.ini"))
    assert Project(tmp_path).inventory.hosts == ["b"]
    write(tmp_path, {OWN: BOX, "group_vars/all.yml": "ansible_user: theirs"})
    assert Project(tmp_path).host("box").ssh_options == []
    assert found_with(tmp_path, "c.ini", "a.ini").inventory.hosts == ["c", "a"]


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        ({"hosts": "127.0.0.1 localhost"}, "There is no inventory/hosts.yml"),
        ({"inventories/prod/hosts": "a", "inventories/test/hosts": "b"}, "inventories/prod, inventories/test"),
        (naming("private/hosts"), "ansible.cfg names the inventory 'private/hosts', which does not exist"),
        (naming("spark,tower"), "no list of hosts"),
        (naming("a", "inventory = b"), "ansible.cfg:3: Ansible cannot read this line either"),
        (naming("a", "password hunter2"), "ansible.cfg:3: Ansible cannot read this line either"),
        (naming("cloud.yml") | {"cloud.yml": "plugin: acme.cloud"}, "the inventory plug-in acme.cloud"),
        (naming("run.py") | {"run.py": "#!/bin/sh\ntouch ran"}, "run.py is a program"),
        (naming("a.toml") | {"a.toml": "[all.hosts]"}, "a.toml is TOML"),
        ({"hosts.ini": "[a]\nbox ansible_user = me"}, "hosts.ini:2: a variable has no `=`"),
        ({"hosts.ini": "[all:vars]\nrig_root=/srv  # big"}, "hosts.ini:2: under [all:vars], a comment is part"),
        ({"hosts.ini": "[a b]"}, "hosts.ini:1: this is no section"),
        ({"hosts.ini": "all:\n  hosts:"}, "hosts.ini:1: this is YAML"),
        (naming("site") | {"site/a.ini": "a", "site/b.yml": "all: {host: {b: {rig_root: /x}}}"}, "site/b.yml:1"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, texts, said):
    write(tmp_path, texts)
    for script in tmp_path.glob("*.py"):
        script.chmod(0o755)
    with pytest.raises(InputError) as raised:
        Project.find(tmp_path)
    assert said in str(raised.value) and "hunter2" not in str(raised.value)


def test_settings_that_anyone_could_have_put_there_are_not_read(tmp_path):
    write(tmp_path, {"a.ini": "a"} | naming("a.ini")).chmod(0o1777)
    with pytest.raises(InputError, match="There is no inventory"):
        Project.find(tmp_path)


@pytest.mark.parametrize(
    ("texts", "file"),
    [
        ({"lab.yml": "all:\n  hosts:\n    box:\n"}, "lab.yml"),
        ({"lab.yml": "all: {hosts: {'bo[w:x]': }}"}, "host_vars/box.yml"),
        ({"a/lab.ini": "box"}, "a/host_vars/box.yml"),
        ({"a/lab.ini": "box", "host_vars/other.yml": ""}, "host_vars/box.yml"),
        ({"lab.ini": "box", "host_vars/box": "---\n# mine\n"}, "host_vars/box"),
        ({"lab.ini": "box", "host_vars/box/vault.yml": "$ANSIBLE_VAULT;1.1"}, "host_vars/box/llamarig.yml"),
    ],
)
def test_a_service_and_a_host_are_added_where_they_will_be_read(tmp_path, texts, file):
    write(tmp_path, texts | naming(next(iter(texts))))
    assert entries.add_services(Project(tmp_path), "box", {"chat": {"model": "/m.gguf"}}) == tmp_path / file
    entries.change_service(Project(tmp_path), "box", "chat", {"args": {"parallel": 2}})
    entries.add_host(Project(tmp_path), "new", {"ansible_user": "me"})
    assert Project(tmp_path).host("box").services["chat"].args == {"parallel": "2"}
    assert Project(tmp_path).host("new").ssh_options == ["-l", "me"]


def test_a_host_joins_no_group_of_an_ini_file(tmp_path):
    (tmp_path / "hosts.ini").write_bytes(b"# web servers\r\n[web]\r\nwww\r\n")
    entries.add_host(Project(tmp_path), "new", {"ansible_host": "new"})
    assert (tmp_path / "hosts.ini").read_bytes() == b"new ansible_host=new\r\n\r\n# web servers\r\n[web]\r\nwww\r\n"


def test_init_writes_no_second_inventory(tmp_path, monkeypatch):
    repository = write(tmp_path / "theirs", {"site/lab.ini": "box", "roles/web/a": ""} | naming("site/lab.ini"))
    for folder in (repository / "roles", repository):
        assert f"kept your inventory in {repository}: site/lab.ini" in init.create(folder, with_demo=True)
    assert not list(repository.rglob("hosts.yml")) and (repository / "tasks.py").exists()
    monkeypatch.setenv("ANSIBLE_INVENTORY", str(repository / "site/lab.ini"))
    (tmp_path / "new").mkdir()
    assert f"wrote {OWN}" in init.create(tmp_path / "new", with_demo=True)


@pytest.mark.parametrize(
    ("then", "now", "is_another"),
    [
        (["a.ini"], ["a.ini"], False),
        (["a.ini"], ["b.ini"], True),
        (["a.ini"], ["a.ini", "b.ini"], True),
        (["a.ini", "b.ini"], ["a.ini"], True),
        ([OWN], ["a.ini"], True),
        (["a.ini"], [OWN], True),
        ([OWN], ["inventory"], False),
    ],
)
def test_another_inventory_is_told_from_an_edited_one(tmp_path, then, now, is_another):
    write(tmp_path, {"a.ini": "box", "b.ini": "box", OWN: BOX, "host_vars/box.yml": SERVING})
    before = found_with(tmp_path, *then)
    before.lock.write("box", {"chat": Locked(1, Pins())}, HostRecord(files=before.host("box").coverage.files))
    assert bool(found_with(tmp_path, *now).host("box").coverage.other_inventory) == is_another


def test_the_hosts_of_another_inventory_have_not_left(tmp_path):
    before = found_with(write(tmp_path, {"a.ini": "box", "b.ini": "other"}), "a.ini")
    before.lock.write("box", {"chat": Locked(1, Pins())}, HostRecord(files=before.host("box").coverage.files))
    assert found_with(tmp_path, "b.ini").departed == []
    assert found_with(write(tmp_path, {"a.ini": ""}), "a.ini").departed == ["box"]


def test_the_flag_works_under_both_programs(project):
    here = f"box ansible_connection=local rig_root={project.root}/rig"
    write(project.root, {"a.ini": here, "b.ini": "", "host_vars/box.yml": SERVING, "tasks.py": init.TASKS})
    assert "chat" in project.run("status -i a.ini -i b.ini box chat", 1).out
    assert "-i has no value" in project.run("status -i --json", 2).err
    project.program = [sys.executable, "-m", "invoke"]
    assert "chat" in project.run("status --inventory=b.ini,a.ini chat", 1).out
    assert not os.path.exists(project.root / OWN)
