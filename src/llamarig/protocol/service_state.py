"""The states of a service. `status`, the watchdog, the gateway and its page all use these words."""

from dataclasses import dataclass
from typing import Literal

ServiceState = Literal[
    "healthy", "sleeping", "loading", "changing", "idle", "failing", "blocked", "unreachable", "paused", "stopped"
]


@dataclass(frozen=True)
class Traits:
    """What follows from a state."""

    label: str  # on the page
    colour: Literal["good", "busy", "bad", ""]  # of that label
    listed_as: Literal["loaded", "loading", "unloaded", "failed", ""]  # in /v1/models; empty to leave it out
    is_well: bool = False  # `status` exits 0
    needs_start: bool = False  # `start` and `deploy` start it again
    gateway_only: bool = False  # a host never says that of itself in `status` or in its metrics


# Best first. A model with several replicas is in the state of its best.
STATES: dict[ServiceState, Traits] = {
    "healthy": Traits("ready", "good", "loaded", is_well=True),
    "sleeping": Traits("ready", "good", "loaded", is_well=True),  # by llama-server's own sleep-idle-seconds
    "loading": Traits("loading", "busy", "loading"),
    "changing": Traits("changing", "busy", "loading", gateway_only=True),  # an activation is replacing it
    "idle": Traits("on demand", "", "unloaded", is_well=True),  # a request loads it
    "failing": Traits("failing", "bad", "failed", needs_start=True),
    "blocked": Traits("cannot load", "bad", "failed", needs_start=True),  # by a problem of its host, such as a lost GPU
    "unreachable": Traits("unreachable", "bad", "failed", gateway_only=True),
    "paused": Traits("paused", "", "unloaded", is_well=True),
    "stopped": Traits("stopped", "", "", needs_start=True),
}
ANSWERING = [state for state, traits in STATES.items() if traits.listed_as == "loaded"]
UP = [*ANSWERING, "idle"]  # a client would be answered
FAULTY = [state for state, traits in STATES.items() if traits.listed_as == "failed"]  # gateways send it no requests
NEED_A_START = [state for state, traits in STATES.items() if traits.needs_start]


def rank(state: ServiceState) -> int:
    """Returns a sort key that puts the best state first."""
    return list(STATES).index(state)


def is_well(state: ServiceState, on_demand: bool) -> bool:
    """Returns whether nothing is wrong. Loading is everyday work for a service that does it on demand."""
    return STATES[state].is_well or (state == "loading" and on_demand)
