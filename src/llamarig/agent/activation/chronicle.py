"""Writes into the journal what an activation did. A new generation is its own record."""

from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.protocol.activation import (
    Activation,
    BeginPause,
)
from llamarig.protocol.jobs import Failure
from llamarig.protocol.logs import untimed
from llamarig.protocol.state import Record


def note_success(rig: Rig, work: Activation, old: dict[str, Record]) -> None:
    state = rig.state()
    done = dict.fromkeys(work.stop, "Stopped") | dict.fromkeys(work.remove, "Removed")
    if work.resume:
        done[""] = "The pause was ended"
    if isinstance(work.purpose, BeginPause) and state.pause:
        done[""] = f"Paused {state.pause.end}"
    for spec in work.start:
        if spec.name in old and old[spec.name].current.number == state.services[spec.name].current.number:
            done[spec.name] = "Restarted" if work.purpose.reason == "restart" else "Started"
    for service, what in done.items():
        journal.add(rig, "swap" if work.purpose.reason == "switch" else "order", service, f"{what} by {work.by}.")


def note_failure(rig: Rig, work: Activation, failure: Failure) -> None:
    journal.add(
        rig, "incident", "", f"A {work.purpose.reason} by {work.by} failed. {failure.cause}", untimed(failure.detail)
    )
