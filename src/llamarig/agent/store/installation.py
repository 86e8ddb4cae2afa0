"""Puts the agent in place."""

import os
import re
import time
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.common import files

KEEP_OLD_AGENTS_SECONDS = 7 * 86400  # a job that an older controller started may still import from one


def install(rig: Rig, archive: str) -> None:
    target = rig.root / "agent" / rig.agent_digest
    if not target.exists():
        import zipfile  # not for the many sessions that find it in place

        staged = target.with_name(f".{target.name}")
        files.remove(staged)
        with zipfile.ZipFile(archive) as source:
            source.extractall(staged)
        files.publish(staged, target)
    current = Path(rig.names.current_agent)
    if current.resolve() == target:
        return
    if current.exists():
        os.utime(current)  # its week starts now
    link = current.with_name(".current")
    link.unlink(missing_ok=True)
    link.symlink_to(target.name)
    link.replace(current)
    for old in agents(rig):
        if old not in (target, current) and time.time() - old.stat().st_mtime > KEEP_OLD_AGENTS_SECONDS:
            files.remove(old)


def agents(rig: Rig) -> list[Path]:
    return [path for path in rig.root.glob("agent/*") if re.fullmatch(r"\.?([0-9a-f]{12}|current)", path.name)]
