"""Debian 13 from bare, with what Ubuntu 26.04 has changed: no `sg`, and sudo and coreutils in Rust."""

from harness import machines, parts
from harness.images import build
from harness.project import answers

LIKE_UBUNTU = """
apt-get update && apt-get install -y --no-install-recommends rust-coreutils sudo-rs iptables < /dev/null
update-alternatives --set iptables /usr/sbin/iptables-legacy
ln -s /usr/lib/cargo/bin/coreutils/* /usr/local/bin
ln -s /usr/lib/cargo/bin/sudo /usr/local/bin
sed -i /fqdn/d /etc/sudoers.d/tests
dpkg --remove --force-remove-protected login
"""


def test_from_bare_to_a_watched_container(project, boot, remote_tiny):
    box = boot(machines.bare, machines.DEBIAN_13)
    compose = machines.inside((parts.conda("compose", "docker-compose>=2") / "bin/docker-compose").resolve())
    box.sh(f"install -D {compose} /usr/local/lib/docker/cli-plugins/docker-compose")
    box.sh("sh -e", stdin=LIKE_UBUNTU)
    assert box.sh("sudo --version 2>&1").startswith("sudo-rs") and not box.sh("command -v sg", check=False)
    box.linger("careful")  # so that its systemd is older than its groups
    project.hosts["box"] = box.variables("careful", ansible_become_password=machines.PASSWORD)
    project.services()["chat"] = remote_tiny(8080, engine={"image": "local/server"}, args={"ubatch-size": 16})

    failed = project.run("provision", 1)
    assert "install docker-cli" in failed.out and "cannot find local/server" in failed.err
    build(box, "local/server")
    assert "install login, with which the watchdog can use Docker" in project.deploy().out
    assert "changed=0" in project.deploy().out

    pid = project.status("chat")["pid"]
    box.sh(f"kill -KILL {pid}")
    project.replaced(pid)
    assert answers(f"http://{box.address}:8080", box.api_key("careful"))
    assert [incident["kind"] for incident in project.incidents("chat")] == ["crash"]
