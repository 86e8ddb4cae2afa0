"""Sends the result of an unattended `rebuild` as an alert."""

from llamarig.common import webhooks
from llamarig.common.errors import RigError
from llamarig.config.services import Host
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.protocol.reports.changes import Changes


def send_result(lab: Lab, host: Host, changes: Changes, also_unchanged: bool) -> None:
    """Sends the result through the host, which retries until it is delivered, or from here if the host cannot."""
    if not (changes.failed or changes.changed or changes.warnings or also_unchanged):
        return
    alerts, say = host.variables.rig_alerts, lab.reporter(host.name)
    if not alerts.webhook:
        say.warn("It has no webhook under rig_alerts, so nobody is told.")
        return
    message = summary(changes)
    try:
        if not _queue_on_host(lab, host, message):
            webhooks.post(alerts.webhook, alerts.style, f"{host.name}: {message}")
    except webhooks.DeliveryError as error:
        say.warn(f"The result was not sent, as the webhook fails: {error.cause}.")


def short_summary(changes: Changes) -> str:
    """Returns the result in a few words for `status`, worded to follow "the last run"."""
    if changes.failed:
        return f"failed: {changes.failed[0].rstrip('.')}"
    if changes.changed:
        return f"made this change: {'; '.join(changes.changed)}"
    return f"changed nothing: {changes.warnings[0].rstrip('.')}" if changes.warnings else "changed nothing"


def summary(changes: Changes) -> str:
    if changes.failed:
        outcome = "failed"
    elif changes.changed:
        outcome = "is done"
    else:
        outcome = "changed nothing"
    messages = [*changes.failed, *changes.warnings, *changes.changed, *changes.ok, *changes.notes]
    return "\n- ".join([f"The rebuild {outcome}.", *messages])


def _queue_on_host(lab: Lab, host: Host, message: str) -> bool:
    try:
        with Session(lab, host) as session:
            facts = session.facts
            if not (facts.state.watchdog.webhook and facts.watchdog_is_current):
                return False
            session.ask.alert(message)
    except RigError:
        return False
    return True
