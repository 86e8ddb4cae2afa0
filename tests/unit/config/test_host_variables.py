"""A host is reached as Ansible would reach it."""

from harness.ansible_repo import write
from llamarig.config import unsupported
from llamarig.config.lock import HostRecord, Locked
from llamarig.config.project import Project
from llamarig.connections.ssh import settings
from llamarig.protocol.pins import Pins

OWN = "inventory/hosts.yml"
DEFAULTS = """\
[defaults]
inventory = inventory
remote_user = admin
private_key_file = keys/lab
[ssh_connection]
ssh_args = -F /dev/null -o ControlPath=~/.ssh/%%h-%%r -o ConnectTimeout=7
"""


def resolved(root, name):
    return settings.resolve(name, Project(root).host(name).ssh_options)


def test_the_inventory_overrides_ansible_cfg_and_ssh_args_come_first(tmp_path):
    own = "{ansible_ssh_user: me, ansible_port: 2, ansible_ssh_args: -F /dev/null -o Port=1}"
    write(tmp_path, {OWN: f"all: {{hosts: {{plain: , own: {own}}}}}", "ansible.cfg": DEFAULTS})
    plain, own = resolved(tmp_path, "plain"), resolved(tmp_path, "own")
    assert (plain.user, plain.timeout, own.user, own.port) == ("admin", 7, "me", 1)
    assert str(tmp_path / "keys/lab") in Project(tmp_path).host("plain").ssh_options


def test_ansibles_settings_stay_out_of_the_lock_file_and_still_reach_a_departed_host(tmp_path):
    project = Project(write(tmp_path, {OWN: "all: {hosts: {box: {ansible_port: 2}}}", "ansible.cfg": DEFAULTS}))
    host = project.host("box")
    assert host.connection_vars == {"ansible_port": "2"}
    project.lock.write("box", {"chat": Locked(1, Pins())}, HostRecord(connection_vars=host.connection_vars))
    assert Project(write(tmp_path, {OWN: "all:"})).departed_host("box").ssh_options == host.ssh_options


def test_a_new_host_is_first_reached_as_it_will_be_later(tmp_path):
    project = Project(write(tmp_path, {OWN: "all: {vars: {ansible_port: 2}}", "ansible.cfg": DEFAULTS}))
    found = settings.resolve("new", project.new_host("new", {"ansible_user": "me"}).ssh_options)
    assert (found.user, found.port, found.timeout) == ("me", 2, 7)


def test_the_settings_for_another_inventory_do_not_count(tmp_path):
    write(tmp_path, {OWN: "all: {hosts: box}", "ansible.cfg": DEFAULTS.replace("= inventory", "= theirs")})
    assert Project(tmp_path).host("box").ssh_options == []
    assert "ansible.cfg names the inventory theirs" in unsupported.warnings_for(Project(tmp_path), ["box"])[0]


def test_a_connection_may_have_its_full_name(tmp_path):
    hosts = "{a: {ansible_connection: ansible.builtin.local}, b: {ansible_connection: ansible.legacy.ssh}}"
    project = Project(write(tmp_path, {OWN: f"all: {{hosts: {hosts}}}"}))
    assert [host.is_local for host in project.hosts("all")] == [True, False]
