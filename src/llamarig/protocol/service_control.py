"""Plans what start, stop, restart, switch and pause do to a host's services, from the host's own records alone."""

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
class ControlPlan:
    """The activation that a command needs, if any, and the steps to report."""

    work: Activation | None = None
    changed: list[str] = field(default_factory=list)  # reported once the activation is done
    ok: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ServiceControl:
    """Plans each command. `only` is the name of a deployed service, or "" for all."""

    state: State
    observed: Mapping[str, ServiceFacts]
    by: str

    def start(self, only: str) -> ControlPlan:
        records = self.state.services
        if only and (running := self.state.running_in_place_of(only)):
            raise InputError(f"{running} runs in place of {only}.", f"Use `switch --to {only}`.")
        if self.state.pause and not self._is_the_gateway(only):
            work = self.resume(only)
            return ControlPlan(work, ["end the pause", *(f"start {spec.name}" for spec in work.start)])
        names = [only] if only else [name for name in records if self._is_chosen(name)]
        to_start = (*NEED_A_START, "idle") if only else NEED_A_START
        starting = [name for name in names if self.observed[name].state in to_start]
        unchanged = [f"{name} is {self.observed[name].state}" for name in names if name not in starting]
        return self._plan_start("start", starting, only, unchanged)

    def restart(self, only: str) -> ControlPlan:
        if not self._is_the_gateway(only):
            refuse_while_paused(self.state)
        running = [name for name in self._selected(only) if not self.state.services[name].stopped]
        if not running:
            return self.start(only)
        idle = [name for name in running if self.observed[name].state == "idle" and not only]
        loaded = [name for name in running if name not in idle]
        return self._plan_start("restart", loaded, only, [f"{name} is idle" for name in idle])

    def stop(self, only: str) -> ControlPlan:
        running = [name for name in self._selected(only) if not self.state.services[name].stopped]
        return ControlPlan(
            Activation(self.by, Stop("stop"), stop=running) if running else None,
            changed=[f"stop {name}" for name in running],
            ok=[f"{name} is stopped" for name in self._selected(only) if name not in running],
        )

    def switch(self, name: str) -> ControlPlan:
        record = self.state.services[name]
        if not record.current.spec.share:
            raise InputError(f"{name} has no alternatives.", "Give it and the others the same `share`, and deploy.")
        refuse_while_paused(self.state)
        if record.current.spec.demand or not record.stopped:
            return self.start(name)
        running = self.state.running_in_place_of(name)
        work = Activation(self.by, Start("switch"), self._specs([name]), stop=[running] if running else [])
        return ControlPlan(work, [f"switch from {running or 'nothing'} to {name}"])

    def pause(self, seconds: float) -> ControlPlan:
        """Plans a pause, which has no set end if `seconds` is 0. A second pause replaces the end of the first."""
        if self.state.pause == Pause() and not seconds:
            return ControlPlan(ok=["the host is paused"])
        running = to_suspend(self.state)
        work = Activation(self.by, BeginPause(seconds, running))
        return ControlPlan(work, [f"pause {name}" for name in running] or ["set the end of the pause"])

    def resume(self, only: str = "") -> Activation:
        """Returns the activation that ends a pause. A service that was stopped before stays so, unless it is named."""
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

    def _plan_start(
        self, reason: Literal["start", "restart"], names: list[str], only: str, ok: list[str]
    ) -> ControlPlan:
        """Plans a start or a restart. A service that loads on demand stays loaded if it was named."""
        work = Activation(self.by, Start(reason, load=[only] if only else []), self._specs(names)) if names else None
        return ControlPlan(work, [f"{reason} {name}" for name in names], ok)

    def _is_chosen(self, name: str) -> bool:
        """Returns whether the service has no alternatives, or is the one that runs or, if none does, that ran last."""
        records = self.state.services
        members = self.state.share_of(name)
        return not members or name == max(
            members, key=lambda other: (not records[other].stopped, records[other].activated)
        )

    def _selected(self, only: str) -> list[str]:
        return [only] if only else list(self.state.services)

    def _specs(self, names: list[str]) -> list[Spec]:
        return [self.state.services[name].current.spec for name in names]


def to_suspend(state: State) -> list[str]:
    """Returns the services that a pause would take down."""
    wanted = state.names(Wanted.RUNNING, Wanted.ON_DEMAND)
    return [name for name in wanted if state.services[name].kind is not Kind.GATEWAY]


def refuse_while_paused(state: State) -> None:
    if state.pause:
        raise RigError(f"The host is paused {state.pause.end}.", "`start` ends the pause.")
