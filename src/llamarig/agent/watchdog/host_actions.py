"""Carries out what admins ask on the page, one thing after another, as `llamarig-host` would."""

import time
from collections.abc import Callable

from llamarig.agent.on_demand import residency
from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol import failures, service_control
from llamarig.protocol.page import Errand, Outcome

LONGEST_SECONDS = 2 * 3600
KEPT_SECONDS = 60  # for which the page hears of one that is done


class Errands(SupervisedThread):
    def __init__(self, rig: Rig, alert: Callable[[str], None]) -> None:
        super().__init__("carry out what the page asks", alert)
        self._rig = rig
        self._outcomes: dict[str, Outcome] = {}  # by ID
        self._ended: dict[str, float] = {}

    def outcomes(self) -> list[Outcome]:
        for name, at in list(self._ended.items()):
            if time.monotonic() - at > KEPT_SECONDS:
                self._outcomes.pop(name, None)
                self._ended.pop(name, None)
        return list(self._outcomes.values())

    def take(self, errand: Errand) -> None:
        """A gateway may repeat one."""
        if errand.id not in self._outcomes:
            self._outcomes[errand.id] = Outcome(errand)
            self.keep_running()
            self.wake()

    def step(self) -> None:
        for errand in [outcome.errand for outcome in list(self._outcomes.values()) if not outcome.is_done]:
            failure = ""
            try:
                self._carry_out(errand)
            except Exception as error:
                failure = str(failures.revive(failures.describe(error)))
            self._outcomes[errand.id] = Outcome(errand, is_done=True, failure=failure)
            self._ended[errand.id] = time.monotonic()

    def interval(self) -> float:
        return LONGEST_SECONDS

    def _carry_out(self, errand: Errand) -> None:
        state = self._rig.state()
        if errand.action == "pause":
            self._run_host_command(errand, "pause", *([f"--for={errand.seconds:f}s"] if errand.seconds else []))
        elif errand.action == "resume":
            if state.pause:  # `start` would also start what was stopped
                self._run_host_command(errand, "start")
        elif not (spec := state.serving(errand.service)) or not spec.kind.serves_a_model:
            raise RigError(f"There is no model '{errand.service}' here.")
        elif errand.action == "load":
            service_control.refuse_while_paused(state)
            self._run_host_command(errand, "switch" if state.running_in_place_of(spec.name) else "start", spec.name)
        elif spec.demand:
            self._unload(errand)
        else:
            self._run_host_command(errand, "stop", spec.name)

    def _unload(self, errand: Errand) -> None:
        """Its requests finish first, and the next one loads it again."""
        with residency.changing(self._rig) as models:
            models.ask_to_unload(errand.service, "asked")
        journal.add(self._rig, "order", errand.service, f"Asked to unload by {errand.by}.")

    def _run_host_command(self, errand: Errand, *words: str) -> None:
        result = commands.run(self._rig.command("host", f"--by={errand.by}", *words), LONGEST_SECONDS)
        if not result.ok:
            said = result.output.partition("error: ")[2] or result.output
            raise RigError(said.partition("\n")[0])
