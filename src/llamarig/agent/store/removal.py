"""Removes files under rig_root. Other files in their folders stay."""

import contextlib
from pathlib import Path

from llamarig.agent.store import run_files
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol import migrations
from llamarig.protocol.names import GATEWAY_FOLDER, SECRETS, slug

# A service's records are kept after its removal, until `prune`. Its working files are not.
LOGS = ("logs/{}.log", "logs/{}.log.clock", "logs/{}.log.1", "logs/{}.log.1.clock")
RECORDS = (*LOGS, "services/{}/incidents.json", "services/{}/report.md", "services/{}/first-build.json")
WORKING_FILES = (
    *(f"services/{{}}/{name}" for name in (SECRETS, "compose.yml", "check.yml")),
    *(f"run/{file.name_for('{}')}" for file in run_files.PER_SERVICE),
)


def remove_service(rig: Rig, name: str, keeps_records: bool = False) -> None:
    records = records_of(rig, slug(name)) if keeps_records else []
    for path in service_files(rig, slug(name)):
        if path not in records:
            remove(rig, path)


def records_of(rig: Rig, name_slug: str) -> list[Path]:
    return [rig.root / path.format(name_slug) for path in RECORDS]


def service_files(rig: Rig, name_slug: str) -> list[Path]:
    rendered = migrations.haproxy_files(rig.root) if f"services/{name_slug}" == GATEWAY_FOLDER else []
    return [*records_of(rig, name_slug), *(rig.root / path.format(name_slug) for path in WORKING_FILES), *rendered]


def remove(rig: Rig, path: Path) -> None:
    """Removes a path, and the parent folders that this leaves empty, except the top folders of rig_root."""
    files.remove(path)
    with contextlib.suppress(OSError):
        for parent in path.relative_to(rig.root).parents[:-2]:  # the last two are a top folder and "."
            (rig.root / parent).rmdir()
