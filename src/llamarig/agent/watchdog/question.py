"""Asks a running server the gate's test question again. All of the watchdog's checks do so through `ask`."""

from typing import Literal

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.verdict import CheckFailed, NoAnswer
from llamarig.agent.runtimes.api import Api, shows_idle
from llamarig.agent.watchdog.fault import Fault

Outcome = Literal["passed", "busy"] | CheckFailed
DAMAGED_MODEL = "Its model may be damaged: `deploy` checks what it downloaded, and fetches that again."


def ask(api: Api, options: dict[str, int] | None = None, attempts: int = 1) -> Outcome:
    """Returns "passed", or else the last attempt's failure. Returns "busy" for no answer from a server with work."""
    for _ in range(attempts):
        try:
            answers.check(api, options)
        except CheckFailed as error:
            failure = error
        else:
            return "passed"
    return "busy" if isinstance(failure, NoAnswer) and not shows_idle(api.slots()) else failure


def fault_for(failure: CheckFailed, remedy: str = DAMAGED_MODEL) -> Fault:
    cause = f"The server was running, but failed its test question: {failure}."
    return Fault("degenerate", cause, remedy, still_answers=True)
