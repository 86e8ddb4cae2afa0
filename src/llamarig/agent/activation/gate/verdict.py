"""The exceptions with which the gate's checks fail."""

from collections.abc import Callable

from llamarig.common import signatures
from llamarig.common.errors import RigError
from llamarig.common.signatures import NOISE, Signature
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Figures

LOG_LINES = 20

Checks = dict[str, Callable[[], None]]  # by name; each raises CheckFailed


def run_check(figures: Figures, name: str, check: Callable[[], None]) -> None:
    """Runs a check, and records in `figures` whether it passed. Its exception is passed on to the caller."""
    figures.checks[name] = False
    check()
    figures.checks[name] = True


class CheckFailed(Exception):
    """A server failed a check. The message is worded to follow "NAME failed its gate:"."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


class NoAnswer(CheckFailed):
    """A timeout, a dropped connection or an HTTP error. Unlike a wrong answer, heavy load alone can cause these."""


class Unresponsive(NoAnswer):
    """The server did not answer within gate.timeout, or is gone."""


class WrongOutput(CheckFailed):
    """The server computes wrong results, and would probably do so with other models too."""


class DiagnosedFailure(CheckFailed):
    """A failure whose message is more precise than the plain report of a crash, and so is not replaced by one."""


class TooSlow(CheckFailed):
    def __init__(self, cause: str, remedy: str, workload: str = "", tokens_per_second: float = 0) -> None:
        super().__init__(cause, remedy)
        self.workload, self.tokens_per_second = workload, tokens_per_second


class Unclear(RigError):
    """The machine was too busy to judge the server, so the new version is not rejected."""

    def __init__(self, cause: str, alternative: str = "") -> None:
        super().__init__(
            cause, f"The new version is not rejected; run again when the host is idle. {alternative}".strip()
        )


class Rejected(RigError):
    """The server failed its gate by its own fault, and not because the machine was busy."""

    def __init__(self, spec: Spec, failure: CheckFailed, log: str, suspected: Signature | None = None) -> None:
        """Builds the message. `suspected` is a certain lack of memory, and is the cause unless the log names one."""
        cause = f"{spec.name} failed its gate: {failure}."
        remedy = failure.remedy
        if not remedy and (signature := signatures.match(log) or suspected):
            cause = f"{cause} {signature.cause}"
            remedy = signature.remedy
        lines = [line for line in log.splitlines() if not NOISE.search(line)]
        super().__init__(cause, remedy or "The end of its log follows.", "\n".join(lines[-LOG_LINES:]))
        self.spec, self.failure = spec, failure
        self.lacked_memory = bool(suspected)  # then any other version would have failed too
