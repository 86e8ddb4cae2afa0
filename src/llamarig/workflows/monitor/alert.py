"""alert test: has a host send a test alert in the same way as a real one."""

from llamarig.common import webhooks
from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning import supervision
from llamarig.protocol.health import Delivery


def test(session: Session) -> None:
    wanted, deployed = supervision.settings(session.probed), session.facts.state.watchdog
    if not wanted.channels:
        raise RigError("It has no webhook and no heartbeat.", "Give it `rig_alerts: {webhook: URL}`, and deploy.")
    if not session.records() or (wanted.channels, wanted.webhook_style) != (deployed.channels, deployed.webhook_style):
        raise RigError("It does not have the inventory's rig_alerts yet.", "Run `deploy`.")
    outcomes = session.ask.try_alerts(f"This is a test alert, sent by {session.lab.user}.")
    failures = {channel: cause for channel, cause in outcomes.items() if cause}
    for channel in outcomes:
        if channel not in failures:
            session.say.ok(f"the {channel} has taken the test")
    if failures:
        raise RigError(" ".join(Delivery(session.facts.alerts.waiting, failures).problems()), webhooks.REMEDY)
    if not session.facts.watchdog:
        raise RigError("The watchdog is not running, so nothing would raise an alert.", "Run `start` or `deploy`.")
