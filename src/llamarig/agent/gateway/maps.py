"""What changes with no reload: keys and figures. HAProxy has each map in a file for its next start, and in memory."""

import datetime
import re
import time

from llamarig.agent.gateway import admin
from llamarig.agent.store.rig import Rig
from llamarig.common import files
from llamarig.protocol.access import Key, Keyring, Limits
from llamarig.protocol.gateway import FOLDER, Registry, Replica

KEYS = "keys.map"
REPLICAS = "replicas.map"

Entries = dict[str, str]


def of_keys(people: Keyring) -> Entries:
    return {key.sha256.upper(): person + _limits(key.limits) for person, key in people.live().items()}


def of_replicas(registry: Registry) -> Entries:
    return {replica.id_on(host): _figures(replica) for host, replica in registry.enrolled()}


def text(entries: Entries) -> str:
    return "".join(f"{key} {value}\n" for key, value in entries.items())


def keys_in_use(rig: Rig) -> dict[str, Key]:
    """Returns them by person, as if they had been added when the map was written."""
    file = rig.root / FOLDER / KEYS
    added = file.stat().st_mtime if file.exists() else time.time()
    entries = _parse(files.read(file)) | (_loaded(rig, KEYS) or {})
    found = {}
    for sha256, value in entries.items():
        person, _, limits = value.partition("|")
        if re.fullmatch(r"[0-9A-F]{64}", sha256):
            found[person] = Key(sha256.lower(), added, _parse_limits(limits))
    return found


def enforce(rig: Rig, name: str, wanted: Entries) -> bool:
    """Says whether a running HAProxy has confirmed that it has these entries and no others."""
    file = rig.root / FOLDER / name
    if files.read(file) != text(wanted):
        try:
            files.write_atomic(file, text(wanted))
        except OSError:
            files.write_note(file, text(wanted))  # a full disk must keep no key alive
    if (loaded := _loaded(rig, name)) is None:
        return False
    for key in loaded.keys() - wanted.keys():
        admin.ask(rig, f"del map {FOLDER}/{name} {key}")
    for key, value in wanted.items() - loaded.items():
        admin.ask(rig, f"{'set' if key in loaded else 'add'} map {FOLDER}/{name} {key} {value}")
    return loaded == wanted or _loaded(rig, name) == wanted


def _figures(replica: Replica) -> str:
    state = "stopped" if replica.stopped else "running"
    return f"{state}|{replica.slots or 0}|{replica.context or 0}"


def _limits(limits: Limits) -> str:
    if limits == Limits():
        return ""
    expiry = ""
    if limits.last_day:
        midnight = datetime.datetime.fromisoformat(limits.last_day) + datetime.timedelta(days=1)
        expiry = f"{midnight.timestamp():.0f}"
    return f"|{limits.requests or ''}|{expiry}|{','.join(limits.models)}"


def _parse_limits(entry: str) -> Limits:
    if not (found := re.fullmatch(r"(\d*)\|(\d*)\|(.*)", entry)):
        return Limits()
    requests, expiry, models = found.groups()
    last_day = datetime.date.fromtimestamp(int(expiry) - 1).isoformat() if expiry else ""
    return Limits(models.split(",") if models else [], int(requests or 0), last_day)


def _loaded(rig: Rig, name: str) -> Entries | None:
    said = admin.ask(rig, f"show map {FOLDER}/{name}")
    if not said or said.startswith("Unknown map"):
        return None
    return _parse(said)


def _parse(lines: str) -> Entries:
    """HAProxy begins each line with an address in its memory."""
    return dict(re.findall(r"^(?:0x\w+ )?(\S+) (\S+)$", lines, re.MULTILINE))
