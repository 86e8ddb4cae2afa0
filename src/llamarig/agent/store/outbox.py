"""The alerts that the webhook has yet to accept, a file each, and the outcome of each channel's latest use."""

import time
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common import files, webhooks, wire
from llamarig.protocol.health import Channel, Delivery
from llamarig.protocol.spec import WatchdogSettings

MAX_WAITING = 200  # beyond that, the oldest are dropped
LATE_SECONDS = 60


def new_file(rig: Rig) -> Path:
    return rig.run_file(RunFile.UNSENT_ALERT, f"{time.time_ns():020d}")


def add(rig: Rig, file: Path, message: str) -> None:
    files.write_atomic(file, message)
    for oldest in waiting(rig)[:-MAX_WAITING]:
        oldest.unlink(missing_ok=True)


def waiting(rig: Rig) -> list[Path]:
    return sorted(rig.root.glob(f"run/{RunFile.UNSENT_ALERT.name_for('[0-9]' * 20)}"))


def text_to_send(file: Path, message: str) -> str:
    """Returns the text to send. A late alert is prefixed with the time when it was raised."""
    raised = int(file.stem.removeprefix("alert-")) / 1e9
    if time.time() - raised < LATE_SECONDS:
        return message
    return f"(from {time.strftime('%Y-%m-%d %H:%M %Z', time.localtime(raised))}) {message}"


def post(rig: Rig, settings: WatchdogSettings, message: str) -> str:
    """Posts a message to the webhook. Returns the error, if any."""
    try:
        webhooks.post(settings.webhook, settings.webhook_style, f"{settings.host}: {message}")
    except webhooks.DeliveryError as error:
        return _record_outcome(rig, "webhook", settings.webhook, error.cause)
    return _record_outcome(rig, "webhook", settings.webhook, "")


def send_heartbeat(rig: Rig, settings: WatchdogSettings) -> str:
    """Fetches the heartbeat URL. Returns the error, if any."""
    try:
        webhooks.fetch(settings.heartbeat)
    except webhooks.DeliveryError as error:
        return _record_outcome(rig, "heartbeat", settings.heartbeat, error.cause)
    return _record_outcome(rig, "heartbeat", settings.heartbeat, "")


def try_channels(rig: Rig, settings: WatchdogSettings, message: str) -> dict[str, str]:
    """Uses each channel once. Returns the error of each, which is empty if it worked."""
    errors = {}
    if settings.webhook:
        errors["webhook"] = post(rig, settings, message)
    if settings.heartbeat:
        errors["heartbeat"] = send_heartbeat(rig, settings)
    return errors


def check_connections(settings: WatchdogSettings) -> dict[str, str]:
    """Connects to each channel without sending anything. Returns the error of each, which is empty if it worked."""
    errors = dict.fromkeys(settings.channels, "")
    for channel, url in settings.channels.items():
        try:
            webhooks.check_connection(url)
        except webhooks.DeliveryError as error:
            errors[channel] = error.cause
    return errors


def delivery(rig: Rig, settings: WatchdogSettings) -> Delivery:
    failures = {}
    for channel, url in settings.channels.items():
        digest, _, cause = files.read(rig.run_file(RunFile.LAST_DELIVERY, channel)).partition(" ")
        if cause and digest == wire.digest(url):  # a failure of an earlier URL does not count
            failures[channel] = cause
    return Delivery(len(waiting(rig)) if settings.webhook else 0, failures)


def _record_outcome(rig: Rig, channel: Channel, url: str, cause: str) -> str:
    files.write_note(rig.run_file(RunFile.LAST_DELIVERY, channel), f"{wire.digest(url)} {cause}")
    return cause
