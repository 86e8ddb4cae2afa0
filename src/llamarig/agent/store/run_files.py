"""The files under rig_root/run. `destroy` deletes what is listed here, and takes any other file for the user's."""

import enum
import re

# What may stand for each placeholder in a file's name.
PLACEHOLDERS = {"service": "[a-z0-9_-]+", "digest": "[0-9a-f]{12}", "time": "[0-9]{20}", "channel": "webhook|heartbeat"}


class RunFile(enum.Enum):
    # Locks, outermost first. A process that holds one may wait only for those further down, and so none deadlocks.
    WATCHDOG_LOCK = "watchdog.lock"  # held for as long as the watchdog runs
    CONTROLLER_LOCK = "claim.lock"  # held by the one task that may change the host
    ACTIVATION_LOCK = "activation.lock"  # held while a trial decides what serves
    SERVICE_LOCK = "{service}.service-lock"  # held by whoever starts or stops the service; taken in order of name
    CHANGING_LOCK = "changing.lock"  # lists the services that are changing, for as long as it is held
    START_LOCK = "{service}.start-lock"  # held while the service's unit or process is being started
    BUILD_LOCK = "build.lock"
    CONDA_LOCK = "conda.lock"
    DOWNLOAD_LOCK = "{digest}.lock"  # one for each file; taken in order of name
    LIBRARY_LOCK = "python-{digest}.lock"
    DISK_SPACE_LOCK = "space.lock"
    STATE_LOCK = "state.lock"
    RESIDENCY_LOCK = "residency.lock"
    REGISTRY_LOCK = "gateway.lock"
    USAGE_LOCK = "usage.lock"
    COUNTS_LOCK = "counts.lock"
    API_KEY_LOCK = "api-key.lock"
    MANIFEST_LOCK = "made.lock"
    JOURNAL_LOCK = "journal.lock"

    # The last good copies of files that are kept elsewhere under rig_root.
    STATE_COPY = "state.copy"
    REGISTRY_COPY = "registry.copy"
    API_KEY_COPY = "api-key.copy"
    API_KEY_HISTORY_COPY = "api-key-history.copy"
    MANIFEST_COPY = "made.copy"

    # Of one service. They are deleted with it.
    SERVICE_HEALTH = "{service}.watch"
    SERVICE_PID = "{service}.service-pid"  # under the `process` runtime
    SERVICE_BOOT = "{service}.boot"  # the boot in which its unit has waited for the services ahead of it

    # Of the watchdog.
    WATCHDOG_PID = "watchdog.pid"
    WATCHDOG_VERSION = "watchdog.about"  # its agent's digest, and what supervises it
    WATCHDOG_PULSE = "watchdog.pulse"  # when it last checked on all services
    WATCHDOG_BOOT = "watchdog.boot"
    RESIDENCY = "residency.json"
    UNSENT_ALERT = "alert-{time}.waiting"
    LAST_DELIVERY = "{channel}.outcome"
    DISK_ALERTED = "disk.alerted"
    SCHEDULE_ALERTED = "schedule.alerted"

    CONTROLLER_TASK = "claim.holder"  # who holds CONTROLLER_LOCK, and for which task
    CONTROLLER_PID = "claim.pid"
    DISK_RESERVE = "reserve"

    def name_for(self, key: str) -> str:
        """Returns the file's name, with `key` in place of its placeholder if it has one."""
        return re.sub(r"\{\w+\}", lambda _: key, self.value)

    def matches(self, file_name: str) -> bool:
        """Returns whether that is a name of this file, or of a temporary file from writing it."""
        pattern = self.value.replace(".", r"\.").format_map({key: f"({text})" for key, text in PLACEHOLDERS.items()})
        return bool(re.fullmatch(rf"{pattern}|\.{pattern}\.\w+", file_name))


PER_SERVICE = [file for file in RunFile if "{service}" in file.value and file is not RunFile.SERVICE_LOCK]
PER_HOST = [file for file in RunFile if file not in PER_SERVICE]
