"""Removes services, or all that llamarig made on a host."""

import collections
import dataclasses
from dataclasses import dataclass

from llamarig.config.lock import Seen
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning import ownership
from llamarig.planning.provision import power
from llamarig.protocol.activation import (
    Activation,
    Stop,
)
from llamarig.workflows.deploy import activate, provisioning
from llamarig.workflows.gateway import key_history, registration

LISTED_ONE_BY_ONE = ("models/", "engines/", "toolkits/")


@dataclass(frozen=True)
class Destruction:
    only: str  # one service's name
    models: bool
    keys: bool

    def preview(self, session: Session) -> None:
        say, facts = session.say, session.facts
        if _has_a_new_name(session):
            return
        rows = [(f"the service {name}", "") for name in self._services(session)]
        if self._is_whole(session) and facts.python:
            sizes: collections.Counter[str] = collections.Counter()
            for each in session.ask.to_destroy(self.models, self.keys):
                is_own_line = each.name.startswith(LISTED_ONE_BY_ONE) or "sha256:" in each.name
                sizes[each.name if is_own_line else "the watchdog, history, logs and caches"] += each.frees
            rows += [(name, f"{size / 2**20:,.0f}") for name, size in sizes.items()]
            if power.removal_steps(session.probed):
                rows.append(("the power limit", ""))
            if self.keys:
                rows.append(("the API key, and everyone's key to the gateway", ""))
        say.table((f"to remove from {session.host.name}", "MiB"), rows)
        if self._is_whole(session):
            say.note(f"Kept: {self._kept()}.")

    def run(self, session: Session) -> None:
        """The lock file keeps the host's pins, so that the next deploy brings the same versions back."""
        if _has_a_new_name(session):
            activate.save_lock(session, {}, Seen())
            return
        lifting = power.removal_steps(session.probed)  # while the host still says where it has moved from
        activate.gather_services(session)
        key_history.tell_lock(session)
        names = self._services(session)
        is_whole = self._is_whole(session)
        if not is_whole:
            if names:
                activate.activate(session, Activation(session.lab.user, Stop("destroy"), remove=names))
                session.say.changed(f"remove {', '.join(names)}")
        else:
            registration.forget(session.lab, session.host.name)
            session.ask.destroy(self.models, self.keys)
            session.say.changed(f"remove {', '.join([*names, 'the watchdog'])} and the engines")
            session.say.note(f"Kept: {self._kept()}.")
        if self.only:
            session.say.note("Its history and logs are kept until `prune`.")
        else:
            checkout = session.checkout
            activate.save_lock(session, checkout.locked, dataclasses.replace(checkout.seen, destroyed=True))
        if is_whole:  # last, since it may fail for want of sudo
            for step in lifting:
                provisioning.run(session, step)

    def _services(self, session: Session) -> list[str]:
        """One that is named is meant, whoever deployed it."""
        if self.only:
            return list(session.records(self.only))
        strangers = ownership.strangers(session.probed)
        for name, who in strangers.items():
            session.say.warn(f"{ownership.left_alone(name, who)} Until then, the host's files stay too.")
        return [name for name in session.records() if name not in strangers and self.only in ("", name)]

    def _is_whole(self, session: Session) -> bool:
        return not (self.only or ownership.strangers(session.probed))

    def _kept(self) -> str:
        kept = ["all that llamarig did not make"]
        if not self.models:
            kept.append("downloaded models (--models removes them)")
        if not self.keys:
            kept.append("keys (--keys)")
        return "; ".join(kept)


def forget(lab: Lab, name: str) -> None:
    """Drops a host from the lock file and the gateways, without reaching it."""
    lock, say = lab.project.lock, lab.reporter(name)
    registration.forget(lab, name)
    lock.write(name, {}, Seen())
    say.changed("drop it from llamarig.lock")
    if name in lock.access:
        say.note("What was revoked there stays recorded, so that no backup of it brings a key back.")
    if name in lab.project.inventory.hosts:
        say.note("Remove it from the inventory too, or the next `deploy` takes it for a new host.")


def _has_a_new_name(session: Session) -> bool:
    """Whether a host that left the inventory was only renamed in it."""
    listed, now = session.lab.project.inventory.hosts, session.facts.state.watchdog.host
    if session.host.name in listed or now not in listed:
        return False
    session.say.note(f"It is called {now} now, so its services stay, and only llamarig.lock forgets the old name.")
    return True
