"""It works wherever the user's ssh does, and provisions with no more rights than it needs."""

import json
import os
import pty
import select
import shutil
import subprocess

import pytest

from harness import machines, parts
from harness.project import answers, eventually, free_port

pytestmark = pytest.mark.xdist_group("ssh")  # they share one host


@pytest.fixture(scope="module")
def box(network, tmp_path_factory):
    parts.server(), parts.model()
    with machines.Machine(network, tmp_path_factory.mktemp("ssh") / "host", machines.ready()) as booted:
        yield booted


@pytest.fixture
def configure(project, box, tmp_path):
    """Writes an ssh configuration, and leaves the inventory with nothing but a name."""

    def write(own="", identity=None):
        shared = f"User plain\nIdentityFile {identity or machines.key()}\nIdentityAgent none"
        shared += f"\nUserKnownHostsFile {tmp_path}/known"
        (tmp_path / "included").write_text(f"{own}\nMatch originalhost spark,hop\nHostName {box.address}\n")
        (tmp_path / "config").write_text(f"Include {tmp_path}/included\nHost *\n{shared}\n")
        project.hosts["spark"] = {"ansible_ssh_common_args": f"-F {tmp_path}/config"}

    shutil.copy(box.known_hosts, tmp_path / "known")
    return write


def on_a_terminal(project, line, *replies):
    """Answers each prompt in turn, and returns the exit status and all that was shown."""
    ours, theirs = pty.openpty()
    project.program = ["setsid", "--ctty", "--wait", *project.program[-1:]]
    project.env["TERM"] = "xterm"
    child, shown, waiting = project.start(line, stdin=theirs, stdout=theirs, stderr=theirs), "", list(replies)
    project.program = project.program[-1:]
    seen = 0
    for _ in range(2000):
        if select.select([ours], [], [], 0.1)[0]:
            shown += os.read(ours, 65536).decode(errors="replace")
        elif child.poll() is not None:
            break
        if waiting and waiting[0][0] in shown[seen:]:
            os.write(ours, f"{waiting.pop(0)[1]}\n".encode())
            seen = len(shown)
    child.kill()
    os.close(ours), os.close(theirs)
    assert not waiting, shown
    return child.wait(), shown


def test_include_match_and_a_jump_host_whose_key_is_checked_too(project, box, configure, tmp_path):
    configure("Host spark\nHostName 127.0.0.1\nProxyJump hop\nHostKeyAlias inner")
    key = box.known_hosts.read_text().partition(" ")[2]
    assert "inner is not known" in project.run("status", 1).err
    (tmp_path / "known").write_text(f"inner {key}")
    assert f"{box.address} is not known" in project.run("status", 1).err
    (tmp_path / "known").write_text(f"inner {key}{box.address} {key}")
    assert project.report("status")["services"] == {}


def test_init_probes_a_new_machine_and_adds_it(project, configure, hub, tmp_path):
    configure()
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/config "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    project.hosts, project.env["PATH"] = {}, f"{tmp_path}:{os.environ['PATH']}"
    assert project.report("init --host rig@spark")["roles"]["qwen36-27b-q5"]["why"] == "It is meant for a GPU."
    inventory = (project.root / "inventory/hosts.yml").read_text()
    assert inventory.endswith("    spark:\n      ansible_host: spark\n      ansible_user: rig\n")
    (project.root / "inventory/hosts.yml").unlink()
    project.run("init rig@spark")
    assert list(json.loads(project.run("status --json").out)["hosts"]) == ["spark"]


def test_a_proxy_command(project, box, configure):
    configure(
        f"Host spark\nProxyCommand ssh {box.variables()['ansible_ssh_common_args']}"
        f" -i {machines.key()} -W 127.0.0.1:%p rig@%h"
    )
    assert project.report("status")["services"] == {}


def test_a_new_key_is_asked_about_and_a_changed_one_refused(project, box, configure, tmp_path):
    configure("HashKnownHosts yes")
    (tmp_path / "known").unlink()
    assert on_a_terminal(project, "status", ("[y/N]", "n"))[0] == 1
    assert on_a_terminal(project, "status", ("[y/N]", "y"))[0] == 0
    parts.run("ssh", "-F", tmp_path / "config", "-o", "BatchMode=yes", "spark", "true")
    project.run("status")
    (tmp_path / "known").write_text(f"{box.address} {machines.key().with_suffix('.pub').read_text()}")
    assert "has changed" in project.run("status", 1).err


def test_a_key_with_a_passphrase_from_a_file_or_the_agent(project, configure, tmp_path):
    locked = shutil.copy(machines.key(), tmp_path / "locked")
    parts.run("ssh-keygen", "-p", "-N", "open up", "-f", locked)
    configure(identity=locked)
    assert "needs its passphrase" in project.run("status", 1).err
    assert on_a_terminal(project, "status", ("Passphrase", "wrong"), ("Passphrase", "open up"))[0] == 0

    socket = tmp_path / "agent"
    with parts.running("ssh-agent", "-D", "-a", socket):
        eventually(socket.exists)
        parts.run("ssh-add", machines.key(), env={**os.environ, "SSH_AUTH_SOCK": str(socket)})
        configure(f"IdentityAgent {socket}", identity=locked)
        project.run("status")


@pytest.mark.parametrize(("shell", "rc"), [("fish", ".config/fish/config.fish"), ("zsh", ".zshenv")])
def test_other_shells_and_chatty_rc_files(project, box, remote_tiny, shell, rc):
    box.sh(f"useradd --create-home --shell /usr/bin/{shell} {shell}er && loginctl enable-linger {shell}er")
    box.sh(
        f"mkdir -p $(dirname {rc}); cat > {rc}",
        f"{shell}er",
        stdin="echo '{\"welcome\": 1}'; echo oops >&2; printf 'no newline'\n",
    )
    project.hosts["box"] = box.variables(f"{shell}er", rig_api_key=False)
    project.services()["chat"] = remote_tiny(port := free_port())
    project.run("deploy --host box")
    assert answers(f"http://{box.address}:{port}")
    project.run("destroy --host box --yes")


def test_a_host_that_is_down_does_not_stop_the_rest(project, box):
    project.hosts = {"down": box.variables(ansible_port=1), "up": box.variables("plain")}
    result = project.run("provision --host all", 1)
    assert "Cannot reach" in result.err and "up  ok=1  changed=0  failed=0" in result.out


def test_sudo_is_asked_for_once_and_only_when_something_is_missing(project, box):
    project.hosts["box"] = box.variables("plain", rig_packages=["tree"])
    assert "As root on the host: install tree" in project.run("provision --host box", 1).err
    project.hosts["box"]["ansible_user"] = "careful"
    assert "without a password" in project.run("provision --host box", 1).err
    status, shown = on_a_terminal(project, "provision --host box", ("sudo password", machines.PASSWORD))
    assert (status, shown.count("sudo password"), machines.PASSWORD in shown) == (0, 1, False)
    assert "changed=0" in project.run("provision --host box").out


@pytest.mark.parametrize("method", ["password", "keyboard-interactive"])
def test_ansible_password_logs_in(project, box, method):
    settings = f"Match User careful\nKbdInteractiveAuthentication yes\nAuthenticationMethods {method}\n"
    box.sh("cat > /etc/ssh/sshd_config.d/password.conf", stdin=f"KbdInteractiveAuthentication yes\n{settings}")
    box.sh("systemctl restart ssh")
    try:
        project.hosts["box"] = box.variables("careful", ansible_password="{{ lookup('env', 'LOGIN') }}")
        assert "the environment variable LOGIN is not set" in project.run("status", 1).err
        project.env["LOGIN"] = machines.PASSWORD
        assert project.report("status")["services"] == {}
        if method == "password":  # sshd takes seconds to refuse one
            project.env["LOGIN"] = "outdated"
            said = project.run("status", 1).text
            assert "It refused ansible_password" in said and "outdated" not in said
    finally:
        box.sh("rm /etc/ssh/sshd_config.d/password.conf && systemctl restart ssh")


def test_ansible_become_password_opens_sudo(project, box):
    box.sh("dpkg --remove tree")
    password = "{{ lookup('env', 'BECOME') }}"
    project.hosts["box"] = box.variables("careful", rig_packages=["tree"], ansible_become_password=password)
    assert "the environment variable BECOME is not set" in project.run("provision", 1).err
    project.env["BECOME"] = machines.PASSWORD
    assert machines.PASSWORD not in project.run("provision").text and box.exists("/usr/bin/tree")
    assert machines.PASSWORD not in box.sh("journalctl")
    box.sh("dpkg --remove tree")


def test_progress_bars_a_firewall_and_a_limit_that_cannot_be_raised(project, box, remote_tiny):
    box.sh("iptables-legacy -A INPUT -i eth0 -p tcp --dport 8099 -j REJECT")
    project.hosts["box"] = box.variables()
    project.services()["chat"] = remote_tiny(8099, args={"mlock": True})
    assert "lingering" in project.run("doctor").out
    status, shown = on_a_terminal(project, "deploy --host box")
    assert status == 0 and "\u2501" in shown and "ufw allow 8099/tcp" in shown
    limit = box.sh(f"grep locked /proc/{project.status('chat')['pid']}/limits")
    assert ("limits locked memory" in shown) == ("unlimited" not in limit)

    curl = shown.partition("Try it: ")[2].partition("\r")[0]
    box.sh("iptables-legacy -F INPUT")
    assert "assistant" in subprocess.run(["sh", "-c", curl], capture_output=True, text=True, env=project.env).stdout
    project.run("destroy --host box --yes")
