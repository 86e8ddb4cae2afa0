"""Frees the disk space that no generation worth keeping needs."""

import contextlib

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning import questions
from llamarig.planning.leftovers import is_clear, is_wanted
from llamarig.workflows.steps import gathering
from llamarig.workflows.steps.gathering import LookUp


def prune(session: Session, agreed: bool, ask: bool) -> None:
    named = questions.about(session.host).paths
    needed: set[str] = set()
    for service in session.host.services.values():
        with contextlib.suppress(RigError):
            spec = gathering.plan_service(session, service, LookUp.NOTHING).spec
            needed |= {*spec.artefacts, spec.launch.image}
    if not is_clear(session.probed):
        session.say.warn("The inventory does not say which services the host has, so its models are kept.")
    unneeded = session.ask.leftovers(named)
    leftovers = [each for each in unneeded if each.name not in needed and not is_wanted(each, session.probed)]
    if not leftovers:
        session.say.ok("there is nothing to prune")
        return
    size = f"{sum(each.frees for each in leftovers) / 2**20:,.0f} MiB"
    session.say.table(("not needed", "MiB"), [(each.name, f"{each.frees / 2**20:,.0f}") for each in leftovers])
    if agreed or (ask and session.say.confirm(f"Delete these, and free {size}?")):
        session.ask.prune(named, [each.name for each in leftovers])
        session.say.changed(f"free {size}")
    else:
        session.say.note(f"Nothing was deleted. `prune --yes` frees {size}.")
