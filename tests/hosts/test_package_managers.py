"""Real apt, dnf and pacman. The last two are Debian's builds, on a host whose os-release names their family."""

import pytest

from harness import machines
from harness.project import eventually, finish

HOLD_A_LOCK = """
import fcntl, sys, time
with open(sys.argv[1], "w") as lock:
    fcntl.lockf(lock, fcntl.LOCK_EX)
    open("/run/held", "w")
    time.sleep(200)
"""
FEDORA = r"""
apt-get install -y --no-install-recommends dnf rpm createrepo-c
printf 'ID=fedora\nVERSION_ID=44\n' > /etc/os-release
printf 'Name: glslc\nVersion: 1\nRelease: 1\nSummary: x\nLicense: x\nProvides: shaders\n%%description\n%%files\n' > spec
rpmbuild -bb --define '_rpmdir /srv/rpms' spec && createrepo_c /srv/rpms
mkdir -p /etc/yum.repos.d /etc/dnf/vars && echo 44 > /etc/dnf/vars/releasever
printf '[%s]\nbaseurl=file://%s\ngpgcheck=0\n' own /srv/rpms dead /gone > /etc/yum.repos.d/own.repo
"""
ARCH = r"""
apt-get install -y --no-install-recommends pacman-package-manager makepkg libarchive-tools
echo ID=arch > /etc/os-release
mkdir -p /srv/arch /var/lib/pacman && cd /srv/arch
printf 'pkgname = glslc\npkgbase = glslc\npkgver = 1-1\narch = any\nprovides = shaders\n' > .PKGINFO
tar czf glslc-1-1-any.pkg.tar.gz .PKGINFO && repo-add own.db.tar.gz *.pkg.tar.gz
printf '[options]\nSigLevel = Never\n[own]\nServer = file:///srv/arch\n' > /etc/pacman.conf && pacman -Sy
"""


@pytest.fixture
def box(project, boot):
    booted = boot(release=machines.DEBIAN_13)
    project.hosts["box"] = booted.variables()
    return booted


def until_it_waits(project):
    task = project.start("provision")
    assert any("Another program is changing packages" in line for line in task.stderr)
    return task


@pytest.mark.parametrize("lock", ["apt/lists/lock", "dpkg/lock-frontend"])
def test_it_waits_while_unattended_upgrades_have_apt(project, box, lock):
    box.sh("rm -r /var/lib/apt/lists/*; cat > hold.py", stdin=HOLD_A_LOCK)
    box.sh(f"systemd-run --unit=upgrades python3 /root/hold.py /var/lib/{lock}")
    eventually(lambda: box.exists("/run/held"))
    project.hosts["box"]["rig_packages"] = ["tree"]
    task = until_it_waits(project)
    box.sh("systemctl stop upgrades")
    assert finish(task).status == 0 and box.exists("/usr/bin/tree")


def test_a_lost_link_leaves_no_package_half_installed(project, box):
    talkative = "#!/bin/sh -e\ntouch /run/begun\nfor at in 1 2 3 4 5 6; do sleep 1; echo setting up; done\n"
    control = "Package: slow\nVersion: 1\nArchitecture: all\nDescription: x\n"
    box.sh("mkdir -p slow/DEBIAN; cat > slow/DEBIAN/postinst; chmod 755 slow/DEBIAN/postinst", stdin=talkative)
    box.sh("cat > slow/DEBIAN/control; dpkg-deb --build slow /srv/debs/slow.deb", stdin=control)
    machines.offer(box, "/srv/debs/slow.deb")
    project.hosts["box"]["rig_packages"] = ["slow"]
    task = project.start("provision")
    eventually(lambda: box.exists("/run/begun"))
    task.kill()
    task.communicate()
    project.run("provision")
    assert box.sh("dpkg --audit; dpkg-query --show --showformat='${Status}' slow") == "install ok installed"


@pytest.mark.parametrize(("system", "ask"), [(FEDORA, "rpm -q"), (ARCH, "pacman -Q")], ids=["dnf", "pacman"])
def test_other_package_managers(project, box, system, ask):
    box.sh("sh -e", stdin=system)
    project.hosts["box"]["rig_packages"] = ["shaders"]
    if system is ARCH:
        box.sh("touch /var/lib/pacman/db.lck")
        task = until_it_waits(project)
        box.sh("rm /var/lib/pacman/db.lck")
    else:
        task = project.start("provision")
    assert "changed  install shaders" in (done := finish(task)).out, done.text
    assert box.sh(f"{ask} glslc") and "changed=0" in project.run("provision").out

    project.hosts["box"]["rig_packages"] = ["no-such-thing"]
    said = project.run("provision", 1).err
    assert "Could not install no-such-thing" in said and ("pacman -Syu" in said) == (system is ARCH)


def test_what_a_vulkan_build_needs_is_installed_and_then_seen(project, box, served_fork, remote_tiny):
    project.services()["chat"] = remote_tiny(8080, engine=served_fork.engine(), backend="vulkan")
    assert "changed  install libvulkan-dev, spirv-headers, glslc" in project.run("provision").out
    assert "changed=0" in project.run("provision").out


def test_docker_ce_gets_none_of_the_systems_packages(project, boot, remote_tiny):
    """Debian's programs stand in for Docker's own, under its package's name."""
    box = boot(release=machines.DEBIAN_13)
    control = "Package: docker-ce-cli\nVersion: 1\nArchitecture: all\nDescription: x\n"
    box.sh("mkdir -p ce/DEBIAN ce/usr/bin && cp /usr/bin/docker ce/usr/bin && cat > ce/DEBIAN/control", stdin=control)
    box.sh("dpkg-deb -Z none --build ce && dpkg --remove docker-cli && dpkg --install ce.deb")
    box.sh("echo 'ID=ubuntu\nID_LIKE=debian' > /etc/os-release")
    project.hosts["box"] = box.variables()
    project.services()["chat"] = remote_tiny(8080, engine={"image": "local/server"})
    steps = project.report("plan")["steps"]
    assert [step for step in steps if step.startswith("install")] == ["install Compose from conda-forge"]
