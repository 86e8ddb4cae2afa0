"""Docker as people have it. Rootless Docker is real; of the snap, Desktop and WSL there are only their marks."""

import pytest

from harness import machines
from harness.images import build, start_docker
from harness.project import answers, eventually

ROOTLESS = """
apt-get install -y --no-install-recommends rootlesskit iproute2 slirp4netns uidmap dbus-user-session < /dev/null
ln -s /usr/share/docker.io/contrib/dockerd-rootless*.sh /usr/bin/docker /usr/local/bin
systemctl disable --now docker.socket docker
install -d -o plain /var/lib/docker/plain && chmod 755 /var/lib/docker
rm /dev/net/tun && mknod --mode=666 /dev/net/tun c 10 200
# The kernel lets a user namespace mount these only where one is already in full view.
mkdir /run/proc /run/sys && mount -t proc proc /run/proc && mount -t sysfs sysfs /run/sys
"""
SET_UP = """
mkdir -p .config/docker && echo '{"data-root": "/var/lib/docker/plain"}' > .config/docker/daemon.json
dockerd-rootless-setuptool.sh install --skip-iptables
"""


@pytest.fixture
def box(project, boot, remote_tiny):
    booted = boot(release=machines.DEBIAN_13)
    project.hosts["box"] = booted.variables()
    project.services()["chat"] = remote_tiny(8080, engine={"image": "local/server"}, args={"ubatch-size": 16})
    return booted


def test_rootless_docker_reads_the_key_and_is_started_without_root(project, box):
    start_docker(box)
    box.sh("sh -e", stdin=ROOTLESS)
    box.linger("plain")
    eventually(lambda: box.sh("systemctl --user is-system-running", "plain", check=False) == "running")
    box.sh("sh -e", "plain", stdin=SET_UP)
    build(box, "local/server", user="plain")
    box.sh("systemctl --user stop docker", "plain")
    project.hosts["box"]["ansible_user"] = "plain"

    assert "changed  start rootless Docker" in project.deploy().out
    url, key = f"http://{box.address}:8080", box.api_key("plain")
    assert answers(url, key) and not answers(url) and "docker" not in box.sh("groups plain")
    pid = project.status("chat")["pid"]
    assert box.sh(f"stat -c %U /proc/{pid}") == "plain"
    box.sh(f"kill -KILL {pid}")
    project.replaced(pid)
    box.sh("systemctl --user restart docker", "plain")
    eventually(lambda: answers(url, key) and project.status("chat")["state"] == "healthy", 90)
    assert "changed=0" in project.deploy().out


def test_the_snap_and_desktop_are_refused_at_plan_and_wsl_is_warned_of(project, box, remote_tiny):
    box.sh("rm /usr/sbin/dockerd /usr/bin/docker && mkdir -p /snap/bin && ln -s /usr/bin/snap /snap/bin/docker")
    assert "snap remove docker" in project.run("plan", 1).err
    box.sh("rm -r /snap && ln -s /mnt/wsl/docker-desktop/cli-tools/usr/bin/docker /usr/bin/docker")
    assert "Docker Desktop" in project.deploy(status=1).err and not box.exists("/usr/sbin/dockerd")

    project.services()["chat"] = remote_tiny(8080)
    box.sh("echo 6.6.87.2-microsoft-standard-WSL2 > /run/wsl && mount --bind /run/wsl /proc/sys/kernel/osrelease")
    assert "instanceIdleTimeout" in project.run("plan").text and "instanceIdleTimeout" in project.run("doctor").text
    box.sh("install -D /dev/stdin /mnt/c/Users/Me/.wslconfig", stdin="[general]\r\ninstanceIdleTimeout=-1\r\n")
    assert "instanceIdleTimeout" not in project.run("plan").text
