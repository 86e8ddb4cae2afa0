"""What belongs to other tools in a shared repository is no error."""

import json

import pytest

from harness import ansible_repo
from harness.ansible_repo import SERVICE, write
from llamarig.common.errors import InputError
from llamarig.config import entries, yamlfile
from llamarig.config.catalogue import Catalogue
from llamarig.config.project import Project
from llamarig.workflows.setup import roles

HOSTS = "inventory/hosts.yml"


def test_galaxys_requirements_a_playbook_and_a_compose_stack_are_not_ours(tmp_path):
    theirs = {
        "roles/requirements.yml": "roles: [{src: acme.docker}]\ncollections: [acme.tools]",
        "roles/requirements.yaml": "# none yet",
        "roles/galaxy.yml": "- src: acme.docker",
        "roles/site.yml": "- hosts: all",
        "roles/docker/tasks/main.yml": "- ping:",
        "compose/compose.yml": "services: {web: {image: 'nginx:${TAG}'}}",
    }
    write(tmp_path, theirs | {HOSTS: "all:", "roles/mine.yml": "model: /m.gguf"})
    assert set(roles.listing(tmp_path).roles) == {*Catalogue(None).role_files, "mine"}
    assert Catalogue(tmp_path).compose_template == Catalogue(None).compose_template
    write(tmp_path, {"roles/mine.yml": "modle: /m.gguf"})
    with pytest.raises(InputError, match="Did you mean 'model'"):
        roles.listing(tmp_path)


def test_of_another_tools_repeated_keys_the_last_counts_as_in_ansible(tmp_path):
    repeated = "zone: a\nweb: {port: 1, port: 2}\nzone: b\nansible_user: x\nansible_user: y\nrig_services: {}\n"
    inventory = "all: {hosts: {box: {a: 1}, box: {b: 2}}}"
    project = Project(write(tmp_path, {HOSTS: inventory, "inventory/host_vars/box.yml": repeated}))
    assert yamlfile.plain(project.inventory.variables("box")) == ansible_repo.host_variables(tmp_path, HOSTS)["box"]
    assert entries.add_services(project, "box", {"a": {}}).read_text() == repeated.replace("{}", "{a: {}}")


@pytest.mark.parametrize(
    "hosts",
    [
        "box: {rig_root: /a, rig_root: /b}",
        "box: {rig_services: {chat: {args: {temp: 1, temp: 2}}}}",
        f"box: {{rig_services: {{chat: {SERVICE}}}}}, box: {{a: 1}}",
    ],
)
def test_a_repeated_key_that_would_hide_a_setting_of_ours_is_refused(tmp_path, hosts):
    with pytest.raises(InputError, match="is repeated"):
        Project(write(tmp_path, {HOSTS: f"all: {{hosts: {{{hosts}}}}}"}))


LAB = f"""\
all:
  vars: {{rig_min_available_mib: 1}}
  hosts:
    box: {{ansible_connection: local, rig_rpc: {{bind: 127.0.0.1}}, rig_services: {{chat: {SERVICE}}}}}
    nas:
    ct1: {{ansible_connection: community.proxmox.proxmox_pct_remote}}
  children:
    storage: {{hosts: {{nas: , ct1: }}}}
"""


@pytest.mark.parametrize(
    ("file", "pattern", "chosen"),
    [
        (HOSTS, "all", ["box", "nas"]),
        ("inventory.yml", "all", ["box"]),
        ("inventory.yml", "all,nas", ["box", "nas"]),
        ("inventory.yml", "storage", ["nas"]),
    ],
)
def test_a_group_leaves_out_the_hosts_that_are_not_ours(tmp_path, file, pattern, chosen):
    project = Project(write(tmp_path, {file: LAB}))
    assert [host.name for host in project.hosts(pattern)] == chosen
    assert not project.variables("ct1").rig_services  # as the gateway asks of every host
    with pytest.raises(InputError, match="ansible_connection cannot be"):
        project.hosts("ct1")


def test_a_misspelling_does_not_make_a_host_someone_elses(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'rig_services'"):
        Project(write(tmp_path, {"inventory.yml": LAB.replace("nas:\n", "nas: {rig_service: {}}\n")})).hosts("all")


def test_all_is_not_every_machine_of_a_repository_that_has_no_services_yet(tmp_path):
    with pytest.raises(InputError, match=r"No host in hosts\.ini has rig_services yet"):
        Project(write(tmp_path, {"hosts.ini": "router\nnas"})).hosts("all")


def test_the_only_host_of_ours_needs_no_name_and_the_rest_are_mentioned(project):
    write(project.root, {"inventory.yml": LAB.replace("rig_min_available_mib: 1", f"rig_root: {project.root}/rig")})
    assert list(json.loads(project.run("stop --json", None).out)["hosts"]) == ["box"]
    assert project.run("status", 1).err == "Skipped, having no rig_services: nas, ct1.\n"
