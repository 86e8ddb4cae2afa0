"""What start, stop, restart and switch do to a host's services. It goes by the host's own records alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from llamarig.common.errors import InputError
from llamarig.protocol.facts import UNWELL, ServiceFacts
from llamarig.protocol.jobs import Activation
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import State


@dataclass(frozen=True)
class Order:
    work: Activation | None = None
    changed: list[str] = field(default_factory=list)  # what to tell once that is done
    ok: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Orders:
    """`only` is the name of a deployed service, or nothing for all."""

    state: State
    seen: Mapping[str, ServiceFacts]
    by: str

    def start(self, only: str) -> Order:
        records = self.state.services
        if only and (running := self.state.running_in_place_of(only)):
            raise InputError(f"{running} runs in place of {only}.", f"Use `switch --to {only}`.")
        meant = [only] if only else [name for name in records if self._is_chosen(name)]
        starting = [name for name in meant if self.seen[name].condition in UNWELL]
        well = [f"{name} is {self.seen[name].condition}" for name in meant if name not in starting]
        return self._starting("start", starting, well)

    def restart(self, only: str) -> Order:
        running = [name for name in self._meant(only) if not self.state.services[name].stopped]
        return self._starting("restart", running, []) if running else self.start(only)

    def stop(self, only: str) -> Order:
        running = [name for name in self._meant(only) if not self.state.services[name].stopped]
        return Order(
            Activation(self.by, "stop", stop=running) if running else None,
            changed=[f"stop {name}" for name in running],
            ok=[f"{name} is stopped" for name in self._meant(only) if name not in running],
        )

    def switch(self, name: str) -> Order:
        record = self.state.services[name]
        if not record.current.spec.share:
            raise InputError(f"{name} has no alternatives.", "Give it and the others the same `share`, and deploy.")
        if not record.stopped:
            return self.start(name)
        running = self.state.running_in_place_of(name)
        work = Activation(self.by, "switch", self._specs([name]), stop=[running] if running else [])
        return Order(work, [f"switch from {running or 'nothing'} to {name}"])

    def _starting(self, reason: str, names: list[str], ok: list[str]) -> Order:
        work = Activation(self.by, reason, self._specs(names)) if names else None
        return Order(work, [f"{reason} {name}" for name in names], ok)

    def _is_chosen(self, name: str) -> bool:
        """Of alternatives, the one that runs; or, where all are stopped, the one that ran last."""
        records = self.state.services
        members = self.state.share_of(name)
        return not members or name == max(
            members, key=lambda each: (not records[each].stopped, records[each].activated)
        )

    def _meant(self, only: str) -> list[str]:
        return [only] if only else list(self.state.services)

    def _specs(self, names: list[str]) -> list[Spec]:
        return [self.state.services[name].current.spec for name in names]
