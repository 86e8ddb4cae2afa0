"""Requests per key. HAProxy counts afresh after each start and reload, so its counts are added up here."""

import collections
import contextlib
import re
from dataclasses import dataclass, field

from llamarig.host import files, processes
from llamarig.host.gateway import admin
from llamarig.host.records import wire
from llamarig.host.records.gateway import FOLDER
from llamarig.host.rig import Rig


@dataclass
class _Counts:
    earlier: dict[str, int] = field(default_factory=dict)
    worker: str = ""
    its_own: dict[str, int] = field(default_factory=dict)

    @property
    def totals(self) -> dict[str, int]:
        return dict(collections.Counter(self.earlier) + collections.Counter(self.its_own))


def tally(rig: Rig) -> dict[str, int]:
    file, counts = rig.root / FOLDER / "counts.json", _Counts()
    with files.locked(rig.run_file("counts.lock")):
        with contextlib.suppress(ValueError, TypeError):
            counts = wire.loads(_Counts, files.read(file))
        said = admin.ask(rig, "show info; show table people")  # in one go, so that both are of one worker
        if pid := re.search(r"^Pid: (\d+)", said, re.MULTILINE):
            worker = f"{processes.boot_id()} {processes.Process.find(int(pid[1]))}"
            now = {person: int(count) for person, count in re.findall(r"key=(\S+) .*http_req_cnt=(\d+)", said)}
            counts = _Counts(counts.earlier if worker == counts.worker else counts.totals, worker, now)
            if wire.dumps(counts) != files.read(file):
                files.write_note(file, wire.dumps(counts))
    return counts.totals
