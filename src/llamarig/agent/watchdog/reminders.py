"""Warns of a disk that is filling up, and of a scheduled update that did not run."""

import shutil
import time

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.watchdog.alerts import Alerts
from llamarig.common import files
from llamarig.protocol.state import State

LOW_DISK_SHARE, MAX_LOW_DISK_MIB = 0.05, 20 * 1024
RECOVERED_FACTOR = 1.2  # of the limit; above it, the next shortage is announced again


class Reminders:
    """Sends each warning once. That is recorded in a file, so that the next watchdog does not repeat it."""

    def __init__(self, rig: Rig, alerts: Alerts) -> None:
        self._rig = rig
        self._alerts = alerts
        self._sent = {file: files.read(rig.run_file(file)) for file in (RunFile.DISK_ALERTED, RunFile.SCHEDULE_ALERTED)}

    def check_disk(self, state: State) -> None:
        usage = shutil.disk_usage(self._rig.root)
        free_mib = usage.free >> 20
        limit = state.watchdog.min_free_disk_mib or min(LOW_DISK_SHARE * (usage.total >> 20), MAX_LOW_DISK_MIB)
        if free_mib < limit and not self._sent[RunFile.DISK_ALERTED]:
            self._set_sent(RunFile.DISK_ALERTED, "low")
            self._alerts.send(
                f"Only {free_mib:,} MiB is free on the disk that holds {self._rig.root}. "
                "`prune` shows what llamarig keeps there, and frees the rest."
            )
        elif free_mib > limit * RECOVERED_FACTOR and self._sent[RunFile.DISK_ALERTED]:
            self._set_sent(RunFile.DISK_ALERTED, "")

    def check_schedule(self, state: State) -> None:
        schedule = state.schedule
        if schedule and time.time() > schedule.due and self._sent[RunFile.SCHEDULE_ALERTED] != str(schedule.due):
            self._set_sent(RunFile.SCHEDULE_ALERTED, str(schedule.due))
            self._alerts.announce("incident", schedule.missed)

    def _set_sent(self, file: RunFile, text: str) -> None:
        self._sent[file] = text
        files.write_note(self._rig.run_file(file), text)
