"""How many requests each key has made, of any kind."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, wire
from llamarig.protocol.names import GATEWAY_FOLDER

FILE = f"{GATEWAY_FOLDER}/counts.json"


@dataclass(frozen=True)
class Counts:
    earlier: dict[str, int] = field(default_factory=dict)
    haproxy: dict[str, int] = field(default_factory=dict, metadata=wire.stored_as("its_own"))  # of its last process


def read(rig: Rig) -> Counter[str]:
    stored = _stored(rig)
    return Counter(stored.earlier) + Counter(stored.haproxy)


def add(rig: Rig, requests: Mapping[str, int]) -> None:
    with files.locked(rig.run_file(RunFile.COUNTS_LOCK)):
        stored = _stored(rig)
        totals = Counter(stored.earlier) + Counter(requests)
        files.write_note(rig.root / FILE, wire.dumps(Counts(totals, stored.haproxy)))


def raise_to(rig: Rig, requests: Mapping[str, int]) -> None:
    """Raises each person's total to at least the given one, which comes from another copy."""
    if missing := Counter(requests) - read(rig):
        (rig.root / GATEWAY_FOLDER).mkdir(exist_ok=True)
        add(rig, missing)


def save_haproxy_counts(rig: Rig, requests: Mapping[str, int]) -> None:
    with files.locked(rig.run_file(RunFile.COUNTS_LOCK)):
        stored = _stored(rig)
        files.write_note(
            rig.root / FILE, wire.dumps(Counts(stored.earlier, Counter(stored.haproxy) | Counter(requests)))
        )


def _stored(rig: Rig) -> Counts:
    return wire.read(Counts, rig.root / FILE, Counts())
