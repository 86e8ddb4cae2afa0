"""Holds an update back until its time window opens and nobody uses the host."""

import time

from llamarig.common.errors import PutOff
from llamarig.common.times import Window
from llamarig.connections.session import Session
from llamarig.protocol.state import State


def wait(session: Session, deadline: float, window: Window | None) -> None:
    """Waits until the update may begin, or raises PutOff. Without a deadline it only checks the window.

    Other tasks may change the host meanwhile, since this can take hours.
    """
    opens_in = window.opens_in() if window else 0
    if opens_in > max(0, deadline - time.monotonic()):
        raise PutOff(f"it is not between {window}")
    if not deadline:
        return
    before = _snapshot(session.facts.state)
    with session.without_claim():
        if opens_in:
            session.say.note(f"Waiting until it is between {window}.")
            time.sleep(opens_in)
        session.say.note("Waiting until no model has work.")
        while (busy := session.ask.busy_models()) and time.monotonic() < deadline:
            if window and window.opens_in():
                break
    if busy:
        raise PutOff(f"{', '.join(busy)} still had work")
    if window and window.opens_in():
        raise PutOff(f"it is no longer between {window}")
    if _snapshot(session.facts.state) != before:
        raise PutOff("the host was changed meanwhile")


def _snapshot(state: State) -> object:
    services = {name: (record.current.spec, record.stopped) for name, record in state.services.items()}
    return services, state.pause, state.watchdog, state.trial
