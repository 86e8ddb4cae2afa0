"""Real HAProxy of several versions, to run on this machine."""

import os
import shlex

from harness import machines
from harness.parts import CACHE, cached, run
from llamarig.common import files

# Debian's releases have 2.6, 3.0 and 3.2. LLAMARIG_TEST_HAPROXY lists further programs, as PATH does.
DEBIAN = "bookworm"
NEWER_DEBIANS = ("trixie", "forky")
OWN = [path for path in os.environ.get("LLAMARIG_TEST_HAPROXY", "").split(":") if path]


def install(which, folder):
    """Makes `folder/haproxy`, for a Debian release or a program's path."""
    program = folder / "haproxy"
    if which in OWN:
        command = [which]
    else:
        machines.require()
        root = machines.ready() if which == DEBIAN else _unpacked(which)
        libraries = next(root.glob("usr/lib/*-linux-gnu"))
        loader = next(libraries.glob("ld-linux*"))
        # HAProxy reloads by running its first argument again.
        command = [loader, "--library-path", libraries, "--argv0", program, root / "usr/sbin/haproxy"]
    files.write_atomic(program, f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n', 0o755)
    return program


def _unpacked(release):
    def make(root):
        wanted = ["--download-only", "--variant=minbase", "--include=haproxy"]
        # An older debootstrap has no script for a newer release, and they are all the same.
        run("debootstrap", *wanted, release, root, "", "/usr/share/debootstrap/scripts/sid")
        for package in root.glob("var/cache/apt/archives/*.deb"):
            run("dpkg-deb", "--extract", package, root)

    return cached(CACHE / f"haproxy-{release}", make)
