"""Frees the disk space that no generation worth keeping needs."""

import contextlib

from llamarig.errors import RigError
from llamarig.workflows.planning import Planner
from llamarig.workflows.session import Session


def prune(session: Session, agreed: bool, ask: bool) -> None:
    keep = []
    for service in session.host.services.values():  # a deploy that failed its gate has downloads worth keeping
        with contextlib.suppress(RigError):
            spec = Planner(session).draft(service, resolve=False).spec
            keep += [*spec.artefacts, spec.launch.image]
    if not (leftovers := session.ask.prune(keep, delete=False)):
        return session.say.ok("there is nothing to prune")
    size = f"{sum(each.frees for each in leftovers) / 2**20:,.0f} MiB"
    session.say.table(("not needed", "MiB"), [(each.name, f"{each.frees / 2**20:,.0f}") for each in leftovers])
    if not (agreed or (ask and session.say.confirm(f"Delete these, and free {size}?"))):
        return session.say.note(f"Nothing was deleted. `prune --yes` frees {size}.")
    session.ask.prune(keep, delete=True)
    return session.say.changed(f"free {size}")
