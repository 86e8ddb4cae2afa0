"""Waits with an update until nobody uses the host."""

import time

from llamarig.connections.session import Session
from llamarig.protocol.state import State


def obstacle(session: Session, deadline: float) -> str:
    """Why the update is put off, or nothing. Other tasks may change the host meanwhile, since this can take hours."""
    session.say.note("Waiting until no model has work.")
    before = _as_planned(session.facts.state)
    session.ask.let_go()
    while (busy := session.ask.busy_models()) and time.monotonic() < deadline:
        pass
    session.probe()
    if busy:
        return f"{', '.join(busy)} still had work"
    return "" if _as_planned(session.facts.state) == before else "the host was changed meanwhile"


def _as_planned(state: State) -> object:
    services = {name: (record.current.spec, record.stopped) for name, record in state.services.items()}
    return services, state.pause, state.watchdog, state.trial
