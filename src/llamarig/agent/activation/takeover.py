"""Handles the foreign servers in an activation: measures and stops them, and restores them after a failure."""

import contextlib
import functools
from collections.abc import Iterator

from llamarig.agent.activation import draining
from llamarig.agent.activation.gate.baseline import Baseline, measure
from llamarig.agent.jobs.context import Context
from llamarig.agent.runtimes.api import REFUSED, busy_slots
from llamarig.agent.runtimes.foreign import control, launches
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import sockets
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol.activation import (
    Activation,
)
from llamarig.protocol.foreign import ForeignLaunch
from llamarig.protocol.names import FOREIGN_LOG
from llamarig.protocol.spec import Health, Spec

APPEAR_SECONDS = 120  # until it listens; a unit may pull an image or wait for the GPU first


@contextlib.contextmanager
def temporary_sudo_rules(work: Activation) -> Iterator[None]:
    """On exit, removes the sudo rules that the controller installed for this takeover."""
    try:
        yield
    finally:
        control.remove_sudo_rules(work.replaced)


def measure_baseline(context: Context, old: ForeignLaunch, successor: Spec) -> Baseline:
    """Measures a foreign server. Raises RigError if it does not answer, since nothing could then be compared."""
    context.phase(f"measuring {old.server}")
    api = launches.api(old, like=successor)
    if not api.health(timeout=30).ok or api.refuses_our_key():
        raise RigError(
            f"{old.server} does not answer, or not with the key that it was started with. Nothing was stopped.",
            "Wait until it has loaded, or add --force to replace it without a comparison.",
        )
    return measure(context.rig, api, successor.gate.budget)


def drain(context: Context, work: Activation) -> None:
    health = max((spec.health for spec in work.start), key=lambda health: health.drain, default=Health())
    for old in work.replaced:
        if old.server.pids and old.server.port:
            context.phase(f"letting {old.server} finish its requests")
            progress = draining.RequestProgress(launches.api(old))
            draining.wait_while_advancing(health, functools.partial(_has_finished, old), progress.has_advanced)


def stop(context: Context, work: Activation) -> None:
    for old in work.replaced:
        context.phase(f"stopping {old.server}")
        control.stop(old)


def disable(work: Activation) -> None:
    """Keeps the foreign servers from starting at boot. Call it last, so that they return after an earlier power cut."""
    for old in work.replaced:
        control.disable(old)


def restore(rig: Rig, replaced: list[ForeignLaunch]) -> list[str]:
    """Starts the foreign servers again, and returns a message on the outcome of each."""
    outcomes = []
    for old in replaced:
        name = old.server.supervisor.name if old.server.supervisor else f"Your {old.server.program}"
        try:
            control.restore(old, rig.root / FOREIGN_LOG)
        except (RigError, OSError) as error:
            outcomes.append(f"{name} could not be started again, so start it yourself. {error}")
            continue
        if old.server.pids and old.server.port:
            outcomes.append(
                f"{name} is serving again." if _comes_up(old) else f"{name} was started, and does not answer."
            )
    return outcomes


def _has_finished(old: ForeignLaunch) -> bool:
    slots = launches.api(old).slots()
    return not (busy_slots(slots) if slots.ok else sockets.has_clients(old.server.pids[0], old.server.port))


def _comes_up(old: ForeignLaunch) -> bool:
    api = launches.api(old)
    commands.wait_until(lambda: api.health().status != REFUSED, APPEAR_SECONDS, every=0.1)
    commands.wait_until(lambda: api.health().status in (200, REFUSED), Health.load_timeout, every=0.1)
    return api.health().ok
