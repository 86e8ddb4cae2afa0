"""Runs the actions that admins request on the page, one at a time, as `llamarig-host` would."""

import time
from collections.abc import Callable

from llamarig.agent.on_demand import residency
from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol import failures, service_control
from llamarig.protocol.page import HostAction, Outcome

TIMEOUT_SECONDS = 2 * 3600
KEPT_SECONDS = 60  # for which a finished action is still reported to the page


class HostActions(SupervisedThread):
    def __init__(self, rig: Rig, alert: Callable[[str], None]) -> None:
        super().__init__("carry out what the page asks", alert)
        self._rig = rig
        self._outcomes: dict[str, Outcome] = {}  # by ID
        self._ended: dict[str, float] = {}

    def outcomes(self) -> list[Outcome]:
        for action_id, ended_at in list(self._ended.items()):
            if time.monotonic() - ended_at > KEPT_SECONDS:
                self._outcomes.pop(action_id, None)
                self._ended.pop(action_id, None)
        return list(self._outcomes.values())

    def submit(self, action: HostAction) -> None:
        """Queues the action, unless it is known already: a gateway may send one twice."""
        if action.id not in self._outcomes:
            self._outcomes[action.id] = Outcome(action)
            self.ensure_running()
            self.wake()

    def step(self) -> None:
        for action in [outcome.host_action for outcome in list(self._outcomes.values()) if not outcome.is_done]:
            failure = ""
            try:
                self._perform(action)
            except Exception as error:
                failure = str(failures.to_exception(failures.describe(error)))
            self._outcomes[action.id] = Outcome(action, is_done=True, failure=failure)
            self._ended[action.id] = time.monotonic()

    def interval(self) -> float:
        return TIMEOUT_SECONDS

    def _perform(self, action: HostAction) -> None:
        state = self._rig.state()
        if action.action == "pause":
            self._run_host_command(action, "pause", *([f"--for={action.seconds:f}s"] if action.seconds else []))
        elif action.action == "resume":
            if state.pause:  # `start` would also start what was stopped
                self._run_host_command(action, "start")
        elif not (spec := state.serving(action.service)) or not spec.kind.serves_a_model:
            raise RigError(f"There is no model '{action.service}' here.")
        elif action.action == "load":
            service_control.refuse_while_paused(state)
            self._run_host_command(action, "switch" if state.running_in_place_of(spec.name) else "start", spec.name)
        elif spec.demand:
            self._unload(action)
        else:
            self._run_host_command(action, "stop", spec.name)

    def _unload(self, action: HostAction) -> None:
        """Marks an on-demand model to be unloaded. Its requests finish first, and the next one loads it again."""
        with residency.changing(self._rig) as models:
            models.ask_to_unload(action.service, "asked")
        journal.add(self._rig, "order", action.service, f"Asked to unload by {action.by}.")

    def _run_host_command(self, action: HostAction, *args: str) -> None:
        result = commands.run(self._rig.command("host", f"--by={action.by}", *args), TIMEOUT_SECONDS)
        if not result.ok:
            message = result.output.partition("error: ")[2] or result.output
            raise RigError(message.partition("\n")[0])
