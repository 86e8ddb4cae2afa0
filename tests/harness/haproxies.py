"""Real HAProxy of several versions, to run on this machine."""

import os
import shlex

from harness import machines
from harness.parts import CACHE, cached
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
    return cached(CACHE / f"haproxy-{release}", lambda root: machines.unpack("haproxy", release, root))
