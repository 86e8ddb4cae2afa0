"""An arm64 test host, all of whose programs run under qemu's user-mode emulation, and a llama-server for it."""

import contextlib
import shutil
import subprocess
from pathlib import Path

from harness import machines, parts
from harness.parts import cached, run
from llamarig.agent.jobs import libraries
from llamarig.common import files, wire

RELEASE = machines.DEBIAN_12
LIBRARIES = [value for value in vars(libraries).values() if isinstance(value, libraries.Library)]
WHEEL_PLATFORMS = [f"manylinux{tag}_aarch64" for tag in ("2014", "_2_17", "_2_27", "_2_28")]
BINFMT_ENTRY = Path("/usr/lib/binfmt.d/qemu-aarch64.conf")
BINFMT = "/proc/sys/fs/binfmt_misc"
CROSS_COMPILER = "aarch64-linux-gnu-gcc"
SERVER_RELEASE = "forky"  # the first Debian with llama.cpp
# It needs a newer C library than the host's, so it runs with its own. It starts sooner on a plain CPU than on qemu's
# default one, which has every extension.
SERVER = """\
#!/bin/sh
libraries={root}/usr/lib/aarch64-linux-gnu
export GGML_BACKEND_PATH=$libraries/ggml/backends0/libggml-cpu-armv8.0_1.so QEMU_CPU=cortex-a72
exec $libraries/ld-linux-aarch64.so.1 --library-path $libraries:$libraries/llama {root}/usr/bin/llama-server "$@"
"""


def require():
    machines.require()
    if not BINFMT_ENTRY.exists():
        parts.unavailable("An arm64 test host needs qemu-user-static.")
    if not shutil.which(CROSS_COMPILER):
        parts.unavailable("An arm64 test host needs g++-aarch64-linux-gnu.")


@contextlib.contextmanager
def emulation():
    """Makes a user namespace in which aarch64 programs run, and yields the PID of the process that holds it.

    The namespace has a binfmt_misc of its own, so nothing is registered for the rest of this machine.
    """
    require()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with parts.running("unshare", "--user", "--mount", "--net", "sh", "-c", "echo ready; read _", **pipes) as holder:
        if (output := holder.stdout.readline()) != "ready\n":
            parts.unavailable(f"An arm64 test host needs a user namespace: {output}")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text("0 0 65536\n")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount"]
        if subprocess.run([*enter, "mount", "-t", "binfmt_misc", "none", BINFMT], capture_output=True).returncode:
            parts.unavailable("An arm64 test host needs Linux 6.7, where a user namespace can mount binfmt_misc.")
        # The flag C honours the setuid bit, which sudo needs.
        run(*enter, "tee", f"{BINFMT}/register", input=f"{BINFMT_ENTRY.read_text().strip()}C")
        yield holder.pid


def _launcher(holder):
    """Returns what goes before a command to run it in that user namespace, with mounts of its own."""
    return ["nsenter", f"--target={holder}", "--user", "unshare", "--mount"]


def bare():
    """Makes the image: `machines.bare` for arm64, with the wheels of every library that hosts install."""

    def make(root):
        with emulation() as holder:
            run("debootstrap", "--arch=arm64", "--foreign", "--variant=minbase", RELEASE.name, root)
            # As for LXC, debootstrap then makes no device nodes, which a user namespace does not allow.
            second_stage = ["env", "container=lxc", "/debootstrap/debootstrap", "--second-stage"]
            run(*_launcher(holder), "chroot", root, *second_stage)
            machines.set_up(root, RELEASE, _launcher(holder))
        for library in LIBRARIES:
            machines.add_wheels(root, RELEASE, library, WHEEL_PLATFORMS)

    pins = wire.digest([library.pins.read_text() for library in LIBRARIES])
    return cached(RELEASE.folder(f"arm64-{pins}"), make)


def server():
    """Fetches Debian's llama-server for arm64. Returns the path by which a test host runs it."""
    root = parts.PARTS / f"llama-arm64-{wire.digest(SERVER_RELEASE, SERVER)}"

    def make(staged):
        machines.unpack("llama.cpp-tools", SERVER_RELEASE, staged, "--arch=arm64")
        files.write_atomic(staged / "llama-server", SERVER.format(root=machines.inside(root)), 0o755)

    require()
    return machines.inside(cached(root, make) / "llama-server")


class Machine(machines.Machine):
    """A test host for the image of `bare`. To other processes, the `exe` and `cmdline` of each one name qemu."""

    def _make(self, undo):
        super()._make(undo)
        source, library = Path(__file__).with_name("own_stat.c"), "usr/local/lib/own_stat.so"
        run(CROSS_COMPILER, "-shared", "-fPIC", "-O2", "-o", self.root / library, source)
        (self.root / "etc/ld.so.preload").write_text(f"/{library}\n")

    def _add_namespace(self, undo):
        """Takes the emulation's network namespace, since the host's root may bind port 22 only in one of its own."""
        holder = undo.enter_context(emulation())
        # systemd-nspawn moves the root's mount, and one that was made outside the user namespace is locked in place.
        self._launcher = [*_launcher(holder), "sh", "-c", 'mount --bind "$0" "$0" && exec "$@"', self.root]
        run("ip", "netns", "attach", self._name, holder)
