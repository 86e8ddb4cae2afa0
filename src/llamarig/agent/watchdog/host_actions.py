"""Carries out what admins ask on the page, one thing after another, as `llamarig-host` would."""

import threading
import time

from llamarig.agent.on_demand import residency
from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol import failures, service_control
from llamarig.protocol.page import Errand, Outcome

LONGEST_SECONDS = 2 * 3600
KEPT_SECONDS = 60  # for which the page hears of one that is done


class Errands:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._outcomes: dict[str, Outcome] = {}  # by ID
        self._ended: dict[str, float] = {}
        self._turn = threading.Lock()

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
            threading.Thread(target=self._see_through, args=(errand,), daemon=True).start()

    def _see_through(self, errand: Errand) -> None:
        failure = ""
        try:
            with self._turn:
                self._carry_out(errand)
        except Exception as error:
            failure = str(failures.revive(failures.describe(error)))
        self._outcomes[errand.id] = Outcome(errand, is_done=True, failure=failure)
        self._ended[errand.id] = time.monotonic()

    def _carry_out(self, errand: Errand) -> None:
        state = self._rig.state()
        if errand.action == "pause":
            self._run(errand, "pause", *([f"--for={errand.seconds:f}s"] if errand.seconds else []))
        elif errand.action == "resume":
            if state.pause:  # `start` would also start what was stopped
                self._run(errand, "start")
        elif not (spec := state.serving(errand.service)) or not spec.kind.serves_a_model:
            raise RigError(f"There is no model '{errand.service}' here.")
        elif errand.action == "load":
            service_control.refuse_while_paused(state)
            self._run(errand, "switch" if state.running_in_place_of(spec.name) else "start", spec.name)
        elif spec.demand:
            self._unload(errand)
        else:
            self._run(errand, "stop", spec.name)

    def _unload(self, errand: Errand) -> None:
        """Its requests finish first, and the next one loads it again."""
        with residency.changing(self._rig) as loads:
            if stay := loads.stays.get(errand.service):
                stay.leaving = stay.leaving or "asked"
        journal.add(self._rig, "order", errand.service, f"Asked to unload by {errand.by}.")

    def _run(self, errand: Errand, *words: str) -> None:
        result = commands.run(self._rig.command("host", f"--by={errand.by}", *words), LONGEST_SECONDS)
        if not result.ok:
            said = result.output.partition("error: ")[2] or result.output
            raise RigError(said.partition("\n")[0])
