"""Requests per key. HAProxy counts afresh after each start and reload, so its counts are added up here."""

import collections
import re
from dataclasses import dataclass, field

from llamarig.agent.gateway import admin
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.common import files, wire
from llamarig.protocol.gateway import FOLDER

FILE = f"{FOLDER}/counts.json"


@dataclass
class Counts:
    earlier: dict[str, int] = field(default_factory=dict)
    worker: str = ""
    its_own: dict[str, int] = field(default_factory=dict)

    @property
    def totals(self) -> dict[str, int]:
        return dict(collections.Counter(self.earlier) + collections.Counter(self.its_own))


def stored(rig: Rig) -> Counts:
    try:
        return wire.loads(Counts, files.read(rig.root / FILE))
    except (ValueError, TypeError):
        return Counts()


def raise_to(rig: Rig, requests: dict[str, int]) -> None:
    """Gives each person at least that total, which another copy has counted."""
    with files.locked(rig.run_file("counts.lock")):
        counts = stored(rig)
        if lacking := collections.Counter(requests) - collections.Counter(counts.totals):
            counts.earlier = dict(collections.Counter(counts.earlier) + lacking)
            files.write_atomic(rig.root / FILE, wire.dumps(counts))


def tally(rig: Rig) -> dict[str, int]:
    file = rig.root / FILE
    with files.locked(rig.run_file("counts.lock")):
        counts = stored(rig)
        said = admin.ask(rig, "show info; show table people")  # in one go, so that both are of one worker
        if pid := re.search(r"^Pid: (\d+)", said, re.MULTILINE):
            worker = f"{processes.boot_id()} {processes.Process.find(int(pid[1]))}"
            now = {person: int(count) for person, count in re.findall(r"key=(\S+) .*http_req_cnt=(\d+)", said)}
            earlier = counts.earlier if worker == counts.worker else counts.totals
            counts = Counts(earlier=earlier, worker=worker, its_own=now)
            if wire.dumps(counts) != files.read(file):
                files.write_note(file, wire.dumps(counts))
    return counts.totals
