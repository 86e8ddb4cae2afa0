"""Keeps the gateways' requests from services that are changing. It needs no controller, and ends with its process."""

import contextlib
import threading
from collections.abc import Iterator

from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.common import files
from llamarig.common.errors import RigError

RENEW_SECONDS = 1  # the watchdog tells them too, but it may not be running


@contextlib.contextmanager
def held(rig: Rig, names: list[str]) -> Iterator[None]:
    """The caller holds the activation lock."""
    file = report.lease_file(rig)
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            tell_gateways(rig)

    files.write_note(file, " ".join(names))
    try:
        with files.locked(file):
            tell_gateways(rig)
            threading.Thread(target=renew, daemon=True).start()
            yield
    finally:
        ended.set()
        tell_gateways(rig)


def tell_gateways(rig: Rig) -> set[str]:
    """Returns the services that still have requests from them. A gateway that is down holds nothing up."""
    busy: set[str] = set()
    for uplink in rig.cached_state().uplinks.values():
        with contextlib.suppress(RigError):
            busy |= {name for name, usage in report.send_once(uplink, rig).usage.items() if usage.requests}
    return busy


def is_heard(rig: Rig) -> bool:
    """Tells each gateway what is changing, and says whether all have heard. One on this host would, if it ran."""
    state = rig.cached_state()
    try:
        for gateway, uplink in state.uplinks.items():
            if gateway != state.watchdog.host and uplink.address != "127.0.0.1":
                report.send_once(uplink, rig)
    except RigError:
        return False
    return True
