"""Asks a running server the gate's test question again. Every check of the watchdog's does so through `ask`."""

from typing import Literal

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.verdict import NoAnswer, Wrong
from llamarig.agent.runtimes.api import Api, shows_idle
from llamarig.agent.watchdog.fault import Fault

Outcome = Literal["passed", "busy"] | Wrong
DAMAGED_MODEL = "Its model may be damaged: `deploy` checks what it downloaded, and fetches that again."


def ask(api: Api, options: dict[str, int] | None = None, attempts: int = 1) -> Outcome:
    """Returns what was wrong with the last attempt, if all failed. Silence under load proves nothing."""
    for _ in range(attempts):
        try:
            answers.check(api, options)
        except Wrong as error:
            wrong = error
        else:
            return "passed"
    return "busy" if isinstance(wrong, NoAnswer) and not shows_idle(api.slots()) else wrong


def fault_for(wrong: Wrong, remedy: str = DAMAGED_MODEL) -> Fault:
    what = f"The server was running, but failed its test question: {wrong}."
    return Fault("degenerate", what, remedy, still_answers=True)
