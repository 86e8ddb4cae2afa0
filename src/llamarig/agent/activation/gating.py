"""Runs the gate on an activation's candidates, each with the memory that it will have when it serves."""

import dataclasses
import re
from collections.abc import Collection

from llamarig.agent import runtimes
from llamarig.agent.activation import handover, on_demand, takeover
from llamarig.agent.activation.gate import baseline, checks, loading, user_check
from llamarig.agent.activation.gate.baseline import Baseline
from llamarig.agent.activation.gate.comparison import Criteria
from llamarig.agent.activation.gate.verdict import Rejected, TooSlow, Unclear
from llamarig.agent.jobs.context import Context
from llamarig.agent.on_demand import residency
from llamarig.agent.runtimes import ports
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.uplink import lease
from llamarig.common.errors import Cancelled, RigError
from llamarig.protocol import shortcomings
from llamarig.protocol.activation import (
    Activation,
    Deploy,
    Start,
    Update,
)
from llamarig.protocol.jobs import Comparison
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import Figures, Generation, Record, Wanted

GATE_PREFIX = "in-its-gate-"
ALIAS = re.compile(r'--alias"?,? "?')  # up to where the name begins, in a unit or a Compose file


class Gating:
    def __init__(self, context: Context, work: Activation, old: dict[str, Record]) -> None:
        self._context = context
        self._work = work
        self._strict = bool(work.update and not work.update.force)  # it is an error if speeds cannot be compared
        self._old = old | {name: old[former] for name, former in work.deploy.renamed.items()}
        candidates = [*work.start, *work.checked]
        self._gates = context.status.gates = {spec.name: Comparison() for spec in candidates}
        self._candidates = {spec.name: spec for spec in candidates}
        self._baselines: dict[str, Baseline] = {}
        self._updated = {  # the generations to compare with
            spec.name: self._old[spec.name].current
            for spec in candidates
            if work.compares and spec.name in self._old and _is_changed_model_server(spec, self._old[spec.name])
        }

    def require_own_checks(self) -> None:
        for spec in (*self._work.start, *self._work.checked):
            if self._runs_own_check(spec):
                user_check.require_program(spec)

    def measure_baselines(self, running: Collection[str]) -> None:
        """Measures the running servers that are to be replaced. The others are measured just before their gate."""
        for name, generation in self._updated.items():
            if generation.spec.name in running:
                self._context.phase(f"measuring {name} before the change")
                self._set_baseline(name, self._measure(generation, self._candidates[name]))
        for replacement in self._work.deploy.replace:
            for spec in self._work.start:
                if spec.name == replacement.successor:
                    self._set_baseline(spec.name, takeover.measure_baseline(self._context, replacement.old, spec))

    def recheck_slowness(self, error: Exception) -> Exception:
        """Returns the error to report after the undo: Unclear instead of TooSlow if the old server is as slow now."""
        if not (isinstance(error, Rejected) and isinstance(slower := error.failure, TooSlow)):
            return error
        old = self._baselines[error.spec.name]
        if not (old.spec and self._context.rig.state().wanted(old.spec.name) is Wanted.RUNNING):
            return error
        self._context.phase(f"measuring {old.spec.name} again")
        if baseline.explains_slowness(self._runtime(old.spec), old, slower, error.spec):
            return Unclear(f"{error.cause} But the old build is now as slow at times, so the machine is to blame.")
        return error

    def check_alternatives(self) -> dict[str, RigError]:
        """Gates the alternatives that stay stopped, and returns the failures by name. These do not undo the change."""
        refused = {}
        for spec in self._work.checked:
            try:
                self._gate(spec, install=True)
            except Cancelled:
                raise
            except RigError as error:
                refused[spec.name] = error
            finally:
                self._runtime(spec).uninstall()
        return refused

    def start_new_servers(self, beside_the_old: Collection[str]) -> Runtime | None:
        """Starts and gates the new servers. Returns the on-demand model that stays loaded, if any.

        A gateway that starts beside the old one comes last, since undoing that would cut its streams.
        """
        for spec in self._work.start:
            if not spec.demand and spec.name not in beside_the_old:
                self._gate(spec, install=False)
        loaded = self._gate_on_demand_models()
        for name in beside_the_old:
            self._context.phase(f"starting {name} beside the one that runs")
            runtime = self._runtime(self._candidates[name])
            handover.run(runtime, self._old[name].current.spec)
            checks.admit(self._context, runtime, self._gates[name])
        return loaded

    def _gate_on_demand_models(self) -> Runtime | None:
        """Gates the on-demand models one at a time. Returns the last one if it stays loaded."""
        requested = self._work.purpose.load if isinstance(self._work.purpose, Start) else []
        last_used = dict(residency.read(self._context.rig).evicted) | dict.fromkeys(requested, float("inf"))
        specs = [spec for spec in self._work.start if spec.demand]
        specs.sort(key=lambda spec: last_used.get(spec.name, 0))
        for spec in specs:
            keep_loaded = spec is specs[-1] and spec.name in last_used
            self._gate(spec, install=True, keep_loaded=keep_loaded)
            if keep_loaded:
                return self._runtime(spec)
            self._runtime(spec).stop()
        return None

    def _gate(self, spec: Spec, install: bool, keep_loaded: bool = False) -> None:
        gate, runtime = self._gates[spec.name], self._runtime(spec)
        with on_demand.room_for(self._context, spec):
            ports.require_free(self._context.rig, spec)
            if spec.name in self._updated and not gate.old:
                self._set_baseline(spec.name, self._start_and_measure(self._updated[spec.name], spec))
            uses_alias = spec.kind is Kind.MODEL and not lease.reaches_all_gateways(self._context.rig)
            gated = self._runtime(_with_gate_alias(spec)) if uses_alias else runtime
            if install or uses_alias:
                gated.install()
            earlier = self._earlier_figures(spec)
            checks.admit(self._context, gated, gate, self._criteria(spec), is_new=not earlier)
            if gate.new and earlier:  # only a command's first gate measures the memory after use
                gate.new.add_first_use(earlier.first_use_mib)
            if gate.new and self._runs_own_check(spec):
                user_check.run(self._context, gated, gate.new)
            if uses_alias:
                gated.stop()
                runtime.install()
            if uses_alias and (keep_loaded or not install):
                self._context.phase(f"loading {spec.name} again, for a gateway that cannot hear this host")
                loading.start(runtime)
            self._warn_of_lost_context(spec.name)
            if keep_loaded:
                on_demand.keep_loaded(self._context.rig, spec.name)

    def _runs_own_check(self, spec: Spec) -> bool:
        """Returns whether gate.command runs. It may be slow or broken, so rollbacks and everyday starts skip it."""
        match self._work.purpose:
            case Start("start" | "switch"):
                return not self._old[spec.name].current.is_gated
            case Deploy() | Update() | Start("restart"):
                return True
        return False

    def _earlier_figures(self, spec: Spec) -> Figures | None:
        """Returns the figures of the latest gate that this very command passed, if any."""
        generations = self._old[spec.name].generations if spec.name in self._old else []
        gated = [old.figures for old in generations if old.is_gated and old.spec.launch == spec.launch]
        return gated[-1] if gated else None

    def _set_baseline(self, name: str, old: Baseline) -> None:
        self._baselines[name] = old
        self._gates[name].old = old.figures

    def _criteria(self, spec: Spec) -> Criteria | None:
        work = self._work
        if spec.name not in self._baselines:
            return None
        if work.update:
            remedy = "Stay on the old generation, and send the report to the fork."
        else:
            remedy = (
                "To accept that, add --force." if work.deploy.replace else "To accept that, deploy without --compare."
            )
        return Criteria(
            self._baselines[spec.name],
            remedy,
            bool(work.update),
            self._strict,
            bool(work.update and work.update.accept),
        )

    def _warn_of_lost_context(self, name: str) -> None:
        """Warns if the context has shrunk, which the plan cannot foresee if the server chooses its own."""
        if name in self._old and (new := self._gates[name].new):
            before = self._old[name].current.figures.slot_context
            self._context.status.warnings += shortcomings.lost_context(name, before, new.slot_context)

    def _measure(self, old: Generation, new: Spec) -> Baseline:
        return baseline.measure_generation(self._runtime(old.spec), old, new, self._strict)

    def _start_and_measure(self, old: Generation, new: Spec) -> Baseline:
        """Starts a generation only to measure it. If it no longer loads, returns the figures from its own gate."""
        self._context.phase(f"measuring {old.spec.name} before the change")
        runtime = self._runtime(old.spec)
        try:
            runtime.install()
            loading.start(runtime)
            return self._measure(old, new)
        except Rejected:
            return baseline.from_recorded_figures(self._context.rig, old)
        finally:
            runtime.uninstall()

    def _runtime(self, spec: Spec) -> Runtime:
        return runtimes.runtime_for(self._context.rig, spec)


def _is_changed_model_server(spec: Spec, old: Record) -> bool:
    return spec.kind.serves_a_model and old.current.spec != spec


def _with_gate_alias(spec: Spec) -> Spec:
    """Returns the spec with another alias. Gateways check that name, so one that missed the lease sends nothing."""
    launch = spec.launch
    previous = ["", *launch.argv]
    argv = [GATE_PREFIX + arg if flag == "--alias" else arg for flag, arg in zip(previous, launch.argv, strict=False)]
    definition = ALIAS.sub(lambda flag: flag[0] + GATE_PREFIX, launch.definition)
    return dataclasses.replace(spec, launch=dataclasses.replace(launch, argv=argv, definition=definition))
