"""Removes services, or all that llamarig made on a host."""

import collections
import dataclasses
from dataclasses import dataclass

from llamarig.config.lock import HostRecord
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

LISTED_SEPARATELY = ("models/", "engines/", "toolkits/")


@dataclass(frozen=True)
class Destruction:
    only: str  # one service's name, or empty for all
    models: bool
    keys: bool

    def preview(self, session: Session) -> None:
        say, facts = session.say, session.facts
        if _was_renamed(session):
            return
        rows = [(f"the service {name}", "") for name in self._services(session)]
        if self._is_whole_host(session) and facts.python:
            sizes: collections.Counter[str] = collections.Counter()
            for item in session.ask.list_to_destroy(self.models, self.keys):
                is_own_line = item.name.startswith(LISTED_SEPARATELY) or "sha256:" in item.name
                sizes[item.name if is_own_line else "the watchdog, history, logs and caches"] += item.frees
            rows += [(name, f"{size / 2**20:,.0f}") for name, size in sizes.items()]
            if power.removal_steps(session.probed):
                rows.append(("the power limit", ""))
            if self.keys:
                rows.append(("the API key, and everyone's key to the gateway", ""))
        say.table((f"to remove from {session.host.name}", "MiB"), rows)
        if self._is_whole_host(session):
            say.note(f"Kept: {self._kept()}.")

    def run(self, session: Session) -> None:
        """Removes the services. The lock file keeps their pins, so the next deploy brings the same versions back."""
        if _was_renamed(session):
            activate.save_lock(session, {}, HostRecord())
            return
        power_steps = power.removal_steps(session.probed)  # now, while the host still knows its former rig_root
        activate.recover_state(session)
        key_history.sync_to_lock(session)
        names = self._services(session)
        is_whole = self._is_whole_host(session)
        if not is_whole:
            if names:
                activate.activate(session, Activation(session.lab.user, Stop("destroy"), remove=names))
                session.say.changed(f"remove {', '.join(names)}")
        else:
            registration.unregister(session.lab, session.host.name)
            session.ask.destroy(self.models, self.keys)
            session.say.changed(f"remove {', '.join([*names, 'the watchdog'])} and the engines")
            session.say.note(f"Kept: {self._kept()}.")
        if self.only:
            session.say.note("Its history and logs are kept until `prune`.")
        else:
            checkout = session.checkout
            activate.save_lock(session, checkout.locked, dataclasses.replace(checkout.host_record, destroyed=True))
        if is_whole:  # this comes last, since it may fail without sudo
            for step in power_steps:
                provisioning.run(session, step)

    def _services(self, session: Session) -> list[str]:
        """Returns the services to remove. One that the user named is removed whoever deployed it."""
        if self.only:
            return list(session.records(self.only))
        unknown = ownership.unknown_services(session.probed)
        for name, deployer in unknown.items():
            session.say.warn(f"{ownership.left_alone(name, deployer)} Until then, the host's files stay too.")
        return [name for name in session.records() if name not in unknown]

    def _is_whole_host(self, session: Session) -> bool:
        return not (self.only or ownership.unknown_services(session.probed))

    def _kept(self) -> str:
        items = ["all that llamarig did not make"]
        if not self.models:
            items.append("downloaded models (--models removes them)")
        if not self.keys:
            items.append("keys (--keys)")
        return "; ".join(items)


def forget(lab: Lab, name: str) -> None:
    """Drops a host from the lock file and the gateways, without reaching it."""
    lock, say = lab.project.lock, lab.reporter(name)
    registration.unregister(lab, name)
    lock.write(name, {}, HostRecord())
    say.changed("drop it from llamarig.lock")
    if name in lock.access:
        say.note("What was revoked there stays recorded, so that no backup of it brings a key back.")
    if name in lab.project.inventory.hosts:
        say.note("Remove it from the inventory too, or the next `deploy` takes it for a new host.")


def _was_renamed(session: Session) -> bool:
    """Returns whether a host that left the inventory was only renamed in it, and if so, says that."""
    listed, new_name = session.lab.project.inventory.hosts, session.facts.state.watchdog.host
    if session.host.name in listed or new_name not in listed:
        return False
    session.say.note(f"It is called {new_name} now, so its services stay, and only llamarig.lock forgets the old name.")
    return True
