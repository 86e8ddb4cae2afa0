"""What start, stop, restart, switch and pause do to a host's services. It goes by the host's own records alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from llamarig.common.errors import InputError, RigError
from llamarig.protocol.activation import (
    Activation,
    BeginPause,
    Start,
    Stop,
)
from llamarig.protocol.facts import ServiceFacts
from llamarig.protocol.service_state import NEED_A_START
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import Pause, State, Wanted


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
        if self.state.pause and not self._is_the_gateway(only):
            work = self.resume(only)
            return Order(work, ["end the pause", *(f"start {spec.name}" for spec in work.start)])
        meant = [only] if only else [name for name in records if self._is_chosen(name)]
        to_start = (*NEED_A_START, "idle") if only else NEED_A_START
        starting = [name for name in meant if self.seen[name].state in to_start]
        well = [f"{name} is {self.seen[name].state}" for name in meant if name not in starting]
        return self._starting("start", starting, only, well)

    def restart(self, only: str) -> Order:
        if not self._is_the_gateway(only):
            refuse_while_paused(self.state)
        running = [name for name in self._meant(only) if not self.state.services[name].stopped]
        if not running:
            return self.start(only)
        idle = [name for name in running if self.seen[name].state == "idle" and not only]
        loaded = [name for name in running if name not in idle]
        return self._starting("restart", loaded, only, [f"{name} is idle" for name in idle])

    def stop(self, only: str) -> Order:
        running = [name for name in self._meant(only) if not self.state.services[name].stopped]
        return Order(
            Activation(self.by, Stop("stop"), stop=running) if running else None,
            changed=[f"stop {name}" for name in running],
            ok=[f"{name} is stopped" for name in self._meant(only) if name not in running],
        )

    def switch(self, name: str) -> Order:
        record = self.state.services[name]
        if not record.current.spec.share:
            raise InputError(f"{name} has no alternatives.", "Give it and the others the same `share`, and deploy.")
        refuse_while_paused(self.state)
        if record.current.spec.demand or not record.stopped:
            return self.start(name)
        running = self.state.running_in_place_of(name)
        work = Activation(self.by, Start("switch"), self._specs([name]), stop=[running] if running else [])
        return Order(work, [f"switch from {running or 'nothing'} to {name}"])

    def pause(self, seconds: float) -> Order:
        """With no seconds, it has no set end. A second pause replaces the end of the first."""
        if self.state.pause == Pause() and not seconds:
            return Order(ok=["the host is paused"])
        running = to_suspend(self.state)
        work = Activation(self.by, BeginPause(seconds, running))
        return Order(work, [f"pause {name}" for name in running] or ["set the end of the pause"])

    def resume(self, only: str = "") -> Activation:
        """What was stopped before the pause stays so, unless it is named."""
        names = []
        for name, record in self.state.services.items():
            can_stay_idle = record.current.spec.demand and record.current.is_gated
            if name == only or (self.state.wanted(name) is Wanted.PAUSED and not can_stay_idle):
                names.append(name)
        return Activation(
            self.by, Start("start", load=[only] if only else []), self._specs(names), resume=self.state.pause
        )

    def _is_the_gateway(self, only: str) -> bool:
        return bool(only) and self.state.services[only].kind is Kind.GATEWAY

    def _starting(self, reason: Literal["start", "restart"], names: list[str], only: str, ok: list[str]) -> Order:
        """A service that loads on demand stays loaded if it was named."""
        work = Activation(self.by, Start(reason, load=[only] if only else []), self._specs(names)) if names else None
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


def to_suspend(state: State) -> list[str]:
    """What a pause would take down."""
    wanted = state.names(Wanted.RUNNING, Wanted.ON_DEMAND)
    return [name for name in wanted if state.services[name].kind is not Kind.GATEWAY]


def refuse_while_paused(state: State) -> None:
    if state.pause:
        raise RigError(f"The host is paused {state.pause.end}.", "`start` ends the pause.")
