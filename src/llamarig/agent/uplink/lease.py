"""The lease that keeps the gateways' requests from changing services. It needs no controller, and ends with its job."""

import contextlib
import threading
from collections.abc import Iterator

from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.common import files
from llamarig.common.errors import RigError

RENEW_SECONDS = 1  # the watchdog reports too, but it may not be running


@contextlib.contextmanager
def held(rig: Rig, names: list[str]) -> Iterator[None]:
    """Reports these services as changing for as long as the block runs. The caller holds the activation lock."""
    file = report.lease_file(rig)
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            report_to_gateways(rig)

    files.write_note(file, " ".join(names))
    try:
        with files.locked(file):
            report_to_gateways(rig)
            threading.Thread(target=renew, daemon=True).start()
            yield
    finally:
        ended.set()
        report_to_gateways(rig)


def report_to_gateways(rig: Rig) -> set[str]:
    """Reports to each gateway, and returns the services that still have requests. Skips a gateway that is down."""
    busy: set[str] = set()
    for uplink in rig.cached_state().uplinks.values():
        with contextlib.suppress(RigError):
            busy |= {name for name, activity in report.send_once(uplink, rig).usage.items() if activity.requests}
    return busy


def reaches_all_gateways(rig: Rig) -> bool:
    """Reports to the gateways on other hosts, and returns whether all answered. A local one is reachable if it runs."""
    state = rig.cached_state()
    try:
        for gateway, uplink in state.uplinks.items():
            if gateway != state.watchdog.host and uplink.address != "127.0.0.1":
                report.send_once(uplink, rig)
    except RigError:
        return False
    return True
