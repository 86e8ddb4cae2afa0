"""Test hosts: Debian with real systemd and sshd, each in a network namespace of its own."""

import contextlib
import functools
import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import parts
from harness.parts import cached, run
from harness.project import eventually
from llamarig.agent.jobs import libraries
from llamarig.agent.system.processes import Process
from llamarig.common import files, tcp

BASE = "systemd systemd-sysv dbus libpam-systemd openssh-server sudo procps"
NEEDED = "python3 python3-venv ca-certificates git cmake ninja-build build-essential ccache libssl-dev docker.io"
FOR_TESTS = "iptables docker-registry fish zsh curl haproxy"  # the last for the labs of earlier releases
OFFERED = "tree python3-apt cron"  # for rig_packages, for Ansible in a benchmark, and for `schedule`
PASSWORD = "sesame"
DEFAULT_ROOT = ".local/share/llamarig"  # below a user's home
CONTENTS = f"{BASE}{NEEDED}{FOR_TESTS}{OFFERED}{libraries.HUB.pins.read_text()}{libraries.GATEWAY.pins.read_text()}"
IMAGES = parts.CACHE / f"hosts-{hashlib.sha256(CONTENTS.encode()).hexdigest()[:8]}"
APT = ["apt-get", "--quiet", "--yes", "--no-install-recommends"]


@dataclass(frozen=True)
class Release:
    name: str
    python: str
    needed: str = ""  # beyond NEEDED
    offered: str = ""  # beyond OFFERED

    def folder(self, kind):
        contents = hashlib.sha256(f"{self.needed}{self.offered}".encode()).hexdigest()[:8]
        return IMAGES / f"{kind}-{self.name}-{contents}"


DEBIAN_12 = Release("bookworm", "3.11")
# It offers what other systems have: their package managers, rootless Docker, and Ubuntu 26.04's sudo and coreutils.
DEBIAN_13 = Release(
    "trixie",
    "3.13",
    needed="docker-cli",
    offered="dnf rpm createrepo-c pacman-package-manager makepkg libarchive-tools "
    "rootlesskit iproute2 slirp4netns uidmap dbus-user-session "
    "acl gpg gpg-agent login rust-coreutils sudo-rs libvulkan-dev glslc spirv-headers",
)


def require():
    if os.getuid() or not all(map(shutil.which, ("debootstrap", "systemd-nspawn", "ip", "ssh"))):
        parts.unavailable("A test host needs root, debootstrap, systemd-container, iproute2 and openssh-client.")


def key():
    def make(staged):
        staged.mkdir()
        run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", staged / "id")

    return cached(IMAGES / "key", make) / "id"


def bare(release=DEBIAN_12):
    """With no Python. Its apt and pip use folders, since it reaches no registry."""

    def make(root):
        run("debootstrap", "--variant=minbase", release.name, root)
        set_up(root, release)
        for library in (libraries.HUB, libraries.GATEWAY):
            add_wheels(root, release, library)

    return cached(release.folder("bare"), make)


def set_up(root, release, launcher=()):
    """Makes a bare host of what debootstrap left. `launcher` goes before each command that runs in there."""
    chroot = functools.partial(_chroot, root, launcher=launcher)
    _write(root / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
    _write(
        root / "etc/dpkg/dpkg.cfg.d/quick",
        "force-unsafe-io\npath-exclude=/usr/share/doc/*\npath-exclude=/usr/share/man/*\n",
    )
    chroot("apt-get", "update")
    chroot(*APT, "install", *BASE.split())
    chroot("apt-get", "clean")
    offered = f"{NEEDED} {release.needed} {FOR_TESTS} {OFFERED} {release.offered}"
    chroot(*APT, "install", "--download-only", "--reinstall", *offered.split())
    _make_repository(root)
    _write(root / "etc/pip.conf", "[global]\nno-index = true\nfind-links = /srv/wheels\n")
    _add_users(root, chroot)
    (root / "usr/sbin/policy-rc.d").unlink()


def add_wheels(root, release, library, platforms=()):
    """Offers a library to the host's pip. Without `platforms`, the wheels are for this machine's CPU."""
    wanted = ["--no-deps", "--only-binary", ":all:", "--requirement", library.pins]
    target = ["--python-version", release.python, *(f"--platform={platform}" for platform in platforms)]
    run(sys.executable, "-m", "pip", "download", "--quiet", *wanted, *target, "--dest", root / "srv/wheels")


def ready(release=DEBIAN_12):
    """With all that services need, so that a test need not wait for apt."""

    def make(root):
        run("cp", "-a", bare(release), root)
        _write(root / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
        _chroot(root, "apt-get", "update")
        _chroot(root, *APT, "install", *f"{NEEDED} {release.needed} {FOR_TESTS}".split())
        _chroot(
            root, "systemctl", "disable", "haproxy", "docker.service", "docker.socket", "containerd", "docker-registry"
        )
        (root / "usr/sbin/policy-rc.d").unlink()

    return cached(release.folder("ready"), make)


def unpack(package, release, root, *options):
    """Unpacks a package of any Debian release, with all that it needs. `options` are debootstrap's."""
    wanted = ["--download-only", "--variant=minbase", f"--include={package}", *options]
    # An older debootstrap has no script for a newer release, and they are all the same.
    run("debootstrap", *wanted, release, root, "", "/usr/share/debootstrap/scripts/sid")
    for archive in root.glob("var/cache/apt/archives/*.deb"):
        run("dpkg-deb", "--extract", archive, root)


def _chroot(root, *argv, launcher=(), **options):
    env = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
    return run(
        *launcher,
        "chroot",
        root,
        *argv,
        env=env | {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")},
        **options,
    )


def _write(path, text, mode=0o644):
    files.write_atomic(path, text, mode)


def _make_repository(root):
    folder = root / "srv/debs"
    entries = []
    folder.mkdir()
    for at, package in enumerate(sorted(root.glob("var/cache/apt/archives/*.deb"))):
        package = package.rename(folder / f"{at}.deb")
        digest = hashlib.sha256(package.read_bytes()).hexdigest()
        sizes = f"Filename: ./{package.name}\nSize: {package.stat().st_size}\nSHA256: {digest}\n"
        entries.append(run("dpkg-deb", "--field", package) + sizes)
    _write(folder / "Packages", "\n".join(entries))
    _write(root / "etc/apt/sources.list", "deb [trusted=yes] file:/srv/debs ./\n")
    shutil.rmtree(root / "var/lib/apt/lists")


def _add_users(root, chroot):
    """`rig` has sudo without a password, `careful` with one, and `plain` has none."""
    for user in ("rig", "careful", "plain"):
        chroot("useradd", "--create-home", "--shell", "/bin/bash", user)
    chroot("chpasswd", input=f"careful:{PASSWORD}\n")
    _write(root / "etc/sudoers.d/tests", "rig ALL=(ALL) NOPASSWD: ALL\ncareful ALL=(ALL) ALL\nDefaults !fqdn\n", 0o440)
    _write(root / "etc/ssh/keys", Path(f"{key()}.pub").read_text())
    _write(
        root / "etc/ssh/sshd_config.d/tests.conf",
        "AuthorizedKeysFile /etc/ssh/keys .ssh/authorized_keys\nLogLevel VERBOSE\nMaxStartups 100\n",
    )
    _write(root / "etc/hosts", "127.0.0.1 localhost box\n")


@contextlib.contextmanager
def network():
    """A bridge that joins this process's test hosts, and leads nowhere else."""
    require()
    for number in range(1, 250):
        name = f"rigtest{number}"
        if subprocess.run(["ip", "link", "add", name, "type", "bridge"], capture_output=True).returncode == 0:
            break
    else:
        parts.unavailable("This machine cannot make a bridge.")
    try:
        run("ip", "link", "set", name, "address", f"02:00:00:00:00:{number:02x}", "up")
        run("ip", "address", "add", f"10.213.{number}.1/24", "dev", name)
        yield Network(name, f"10.213.{number}")
    finally:
        run("ip", "link", "delete", name)


class Network:
    def __init__(self, bridge, prefix):
        self.bridge = bridge
        self.prefix = prefix
        self.address = f"{prefix}.1"
        self.hosts = 1


class Machine:
    rig_root = f"/home/rig/{DEFAULT_ROOT}"  # unless a test's inventory names another
    _launcher = ()  # goes before systemd-nspawn

    def __init__(self, net, folder, image):
        net.hosts += 1
        self._net = net
        self._folder = folder
        self._image = image
        self._name = f"{net.bridge}-{net.hosts}"
        self.address = f"{net.prefix}.{net.hosts}"
        self.root = folder / "root"
        self.known_hosts = folder / "known_hosts"
        self._undo = contextlib.ExitStack()
        self._nspawn = None

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            self._make(undo)
            undo.callback(self.cut_power)
            self.boot()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def _make(self, undo):
        folder, name = self._folder, self._name
        for each in ("root", "upper", "work", "docker"):
            (folder / each).mkdir(parents=True)
        undo.callback(shutil.rmtree, folder)
        run(
            "mount",
            "-t",
            "overlay",
            "overlay",
            "-o",
            f"lowerdir={self._image},upperdir={folder}/upper,workdir={folder}/work",
            self.root,
        )
        undo.callback(run, "umount", "--lazy", self.root)
        self._add_namespace(undo)
        undo.callback(run, "ip", "netns", "delete", name)
        run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        undo.callback(run, "ip", "link", "delete", name)
        run("ip", "link", "set", name, "master", self._net.bridge, "up")
        for words in ("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"):
            run("ip", "-n", name, *words.split())
        self.known_hosts.write_text(f"{self.address} {(self.root / 'etc/ssh/ssh_host_ed25519_key.pub').read_text()}")

    def _add_namespace(self, undo):
        run("ip", "netns", "add", self._name)

    def boot(self):
        env = {
            "PATH": os.environ["PATH"],
            "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1",
            "SYSTEMD_NSPAWN_API_VFS_WRITABLE": "network",
        }
        argv = [
            "systemd-nspawn",
            "--boot",
            "--quiet",
            "--register=no",
            "--keep-unit",
            "--console=passive",
            "--link-journal=no",
            f"--directory={self.root}",
            f"--machine={self._name}",
            "--hostname=box",
            f"--network-namespace-path=/run/netns/{self._name}",
            "--capability=all",
            "--system-call-filter=add_key keyctl bpf",
            "--resolv-conf=off",
            f"--bind-ro={parts.PARTS}:/srv/parts",
            f"--bind={self._folder}/docker:/var/lib/docker",
        ]
        with (self._folder / "boot.log").open("w") as log:
            self._nspawn = subprocess.Popen(
                ["sh", Path(__file__).with_name("own_cgroup.sh"), self._name, *self._launcher, *argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
            )
        eventually(lambda: self._nspawn.poll() is not None or tcp.accepts(f"{self.address}:22"), 90)
        if self._nspawn.poll() is not None:
            parts.unavailable(f"This machine cannot boot a test host: {(self._folder / 'boot.log').read_text()}")
        eventually(lambda: not self.exists("/run/nologin"))

    def cut_power(self):
        running = self._nspawn and self._nspawn.poll() is None  # once it has ended, its PID may be another's
        if running and (nspawn := Process.find(self._nspawn.pid)):
            if descendants := nspawn.family()[1:]:
                os.kill(descendants[0], signal.SIGKILL)  # its init, which ends its whole PID namespace
            self._nspawn.wait(60)
        run("sh", Path(__file__).with_name("own_cgroup.sh"), self._name)

    def reboot(self):
        self.cut_power()
        self.boot()

    def processes(self, pattern):
        """Those whose command line matches, by the PIDs that they have outside."""
        pids = Process.find(self._nspawn.pid).family()
        return [pid for pid in pids if re.search(pattern, files.read(f"/proc/{pid}/cmdline").replace("\0", " "))]

    def add_address(self):
        address = f"{self._net.prefix}.{256 - self._net.hosts}"
        run("ip", "-n", self._name, "address", "add", f"{address}/24", "dev", "eth0")
        return address

    def remove_address(self, address):
        run("ip", "-n", self._name, "address", "delete", f"{address}/24", "dev", "eth0")

    def set_link(self, up):
        run("ip", "link", "set", self._name, "up" if up else "down")
        if up:  # for a second more, a connection may wait for an ARP request that was lost, and get "No route to host"
            eventually(lambda: tcp.accepts(f"{self.address}:22"))

    def sh(self, command, user="root", check=True, stdin=None):
        done = self._run(command, user, stdin)
        assert not check or done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def search(self, command, user="root"):
        """The lines that one grep or pgrep finds. Finding none is an answer; any other failure fails the test."""
        done = self._run(command, user)
        found_none = done.returncode == 1 and not done.stderr  # nsenter and setpriv fail with 1 too, and say why
        assert done.returncode == 0 or found_none, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout.splitlines()

    def exists(self, path):
        return self.sh(f"if test -e {path}; then echo yes; fi") == "yes"

    def _run(self, command, user, stdin=None):
        """Not by SSH, so that it opens no login session and works with the link down."""
        init = Process.find(self._nspawn.pid).family()[1]
        become = [] if user == "root" else ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        script = f"export XDG_RUNTIME_DIR=/run/user/$(id -u) HOME=~{user}; cd; {command}"
        argv = ["nsenter", "--target", str(init), "--all", *become, "sh", "-c", script]
        return subprocess.run(
            argv,
            capture_output=True,
            text=True,
            errors="replace",
            input=stdin or "",
            timeout=300,
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"},
        )

    def variables(self, user="rig", **more):
        options = [
            "-F",
            "/dev/null",
            "-o",
            f"UserKnownHostsFile={self.known_hosts}",
            "-o",
            "IdentityAgent=none",
            "-o",
            "ConnectTimeout=5",
        ]
        connection = {"ansible_host": self.address, "ansible_user": user, "ansible_ssh_private_key_file": str(key())}
        return connection | {"ansible_ssh_common_args": shlex.join(options)} | more

    def linger(self, user):
        """Not by loginctl, which on Debian 13 refuses a caller that came in by nsenter."""
        self.sh(f"install -D /dev/null /var/lib/systemd/linger/{user} && systemctl restart systemd-logind")

    def api_key(self, user="rig"):
        return self.sh(f"cat {DEFAULT_ROOT}/api-key", user)

    def stop_watchdog(self):
        self.sh("systemctl --user stop 'llamarig-*.watchdog.service'", "rig")

    def lose_state(self, rig_root=rig_root):
        """The file and its copy, with no watchdog left that could write them again."""
        self.stop_watchdog()
        self.sh(f"rm {rig_root}/state.json {rig_root}/run/state.copy")


def inside(path):
    return f"/srv/parts/{Path(path).relative_to(parts.PARTS)}"


def offer(box, package):
    """Lists a package that lies in a repository's folder."""
    folder, name = os.path.split(package)
    sizes = f"Filename: ./{name}\nSize: $(stat -c %s {name})\nSHA256: $(sha256sum {name} | cut -c-64)"
    box.sh(f'cd {folder} && (echo; dpkg-deb --field {name}; echo "{sizes}") >> Packages')
