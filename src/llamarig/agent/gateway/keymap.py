"""The keys as HAProxy has them: in a file for its next start, and in its memory. They change with no reload."""

import re

from llamarig.agent.gateway import admin, rendering
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol.gateway import FOLDER, Key

MAP = f"{FOLDER}/keys.map"


def in_use(rig: Rig) -> dict[str, str]:
    """People, by the hash of their key."""
    return _entries(files.read(rig.root / MAP)) | (_loaded(rig) or {})


def enforce(rig: Rig, keys: dict[str, Key]) -> bool:
    """Says whether a running HAProxy has confirmed that it takes these keys and no others."""
    wanted = {key.sha256: person for person, key in keys.items()}
    text = rendering.key_map(keys)
    if files.read(rig.root / MAP) != text:
        try:
            files.write_atomic(rig.root / MAP, text)
        except OSError:
            files.write_note(rig.root / MAP, text)  # a full disk must keep no key alive
    if (loaded := _loaded(rig)) is None:
        return False
    for sha256, _ in loaded.items() - wanted.items():
        admin.ask(rig, f"del map {MAP} {sha256.upper()}")
    for sha256, person in wanted.items() - loaded.items():
        admin.ask(rig, f"add map {MAP} {sha256.upper()} {person}")
    return loaded == wanted or _loaded(rig) == wanted


def _loaded(rig: Rig) -> dict[str, str] | None:
    said = admin.ask(rig, f"show map {MAP}")
    return _entries(said) if said else None


def _entries(text: str) -> dict[str, str]:
    return {sha256.lower(): person for sha256, person in re.findall(r"\b([0-9A-F]{64}) (\S+)", text)}
