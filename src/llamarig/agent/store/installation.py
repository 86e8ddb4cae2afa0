"""Installs the agent under rig_root."""

import contextlib
import os
import re
import shlex
import time
from pathlib import Path

from llamarig.agent.store.rig import PYTHON, Rig
from llamarig.common import files
from llamarig.protocol.names import GATEWAY, HOST_COMMAND
from llamarig.protocol.state import State

KEEP_OLD_AGENTS_SECONDS = 7 * 86400  # a job that an older controller started may still import from one


def install(rig: Rig, archive: str) -> None:
    target = rig.root / "agent" / rig.agent_digest
    if not target.exists():
        import zipfile  # imported late, since most sessions find the agent installed

        staged = target.with_name(f".{target.name}")
        files.remove(staged)
        with zipfile.ZipFile(archive) as source:
            source.extractall(staged)
        files.publish(staged, target)
    _write_command(rig)
    current = Path(rig.names.current_agent)
    if current.resolve() == target:
        return
    if current.exists():
        os.utime(current)  # the old agent is kept for a week from now
    link = current.with_name(".current")
    link.unlink(missing_ok=True)
    link.symlink_to(target.name)
    link.replace(current)
    gateway = (rig.store.read().value or State()).serving(GATEWAY)
    in_use = [target, current, *map(Path, gateway.launch.argv if gateway else [])]
    for old in agents(rig):
        if old not in in_use and time.time() - old.stat().st_mtime > KEEP_OLD_AGENTS_SECONDS:
            files.remove(old)


def _write_command(rig: Rig) -> None:
    """Writes the `llamarig-host` script. It has the agent's full path, so a link to it works from anywhere."""
    command = shlex.join([PYTHON, "-I", rig.names.current_agent, "host"])
    text = f'#!/bin/sh\n# Written by llamarig.\nexec {command} "$@"\n'
    if files.read(rig.root / HOST_COMMAND) != text:
        with contextlib.suppress(OSError):  # no task depends on it
            files.write_atomic(rig.root / HOST_COMMAND, text, 0o755)


def agents(rig: Rig) -> list[Path]:
    return [path for path in rig.root.glob("agent/*") if re.fullmatch(r"\.?([0-9a-f]{12}|current)", path.name)]
