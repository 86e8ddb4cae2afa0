"""Takes files away from under rig_root. Whatever else lies in their folders stays."""

import contextlib
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol.gateway import FOLDER, LUA_MODULES, PAGE_FILES
from llamarig.protocol.names import SECRETS, slug

SERVICE_FILES = (SECRETS, "compose.yml", "check.yml", "incidents.json", "report.md", "first-build.json")
LOGS = ("logs/{}.log", "logs/{}.log.clock", "logs/{}.log.1", "logs/{}.log.1.clock")
SERVICE_NOTES = (*LOGS, "run/{}.watch", "run/{}.boot", "run/{}.service-pid")
FORMER_GATEWAY_FILES = ("models.map", "models.json")
RENDERED_FILES = ("haproxy.cfg", "lab.lua", "replicas.map", "tokens.map", "tls.pem")
GATEWAY_FILES = (*RENDERED_FILES, *LUA_MODULES, *PAGE_FILES, *FORMER_GATEWAY_FILES)


def remove_service(rig: Rig, name: str) -> None:
    for path in service_files(rig, slug(name)):
        remove(rig, path)


def service_files(rig: Rig, folded: str) -> list[Path]:
    folder = rig.root / "services" / folded
    names = (*SERVICE_FILES, *GATEWAY_FILES) if folder == rig.root / FOLDER else SERVICE_FILES
    return [*(folder / name for name in names), *(rig.root / note.format(folded) for note in SERVICE_NOTES)]


def remove(rig: Rig, path: Path) -> None:
    """With the folders that this leaves empty, up to those of rig_root."""
    files.remove(path)
    with contextlib.suppress(OSError):
        for parent in path.relative_to(rig.root).parents[:-2]:  # the last two are a top folder and "."
            (rig.root / parent).rmdir()
