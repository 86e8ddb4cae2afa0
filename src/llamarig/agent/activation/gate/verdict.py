"""How a check fails."""

from collections.abc import Callable

from llamarig.common import signatures
from llamarig.common.errors import RigError
from llamarig.common.signatures import NOISE, Signature
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Figures

LOG_LINES = 20

Checks = dict[str, Callable[[], None]]  # by name; each raises Wrong


def record(figures: Figures, name: str, check: Callable[[], None]) -> None:
    """Runs a check, and notes whether it passed. What it raises is the caller's to judge."""
    figures.checks[name] = False
    check()
    figures.checks[name] = True


class Wrong(Exception):
    """What a server did wrong, worded to follow "NAME failed its gate:"."""

    def __init__(self, what: str, remedy: str = "") -> None:
        super().__init__(what)
        self.remedy = remedy


class NoAnswer(Wrong):
    """Silence, a dropped connection or an HTTP error. Unlike a wrong answer, load alone can cause these."""


class Silence(NoAnswer):
    """It took gate.timeout, or the server is gone."""


class WrongOutput(Wrong):
    """It computes something else, which it would probably do with other models too."""


class Explained(Wrong):
    """It says more than that the server has crashed."""


class Slower(Wrong):
    def __init__(self, what: str, remedy: str, workload: str = "", tokens_per_second: float = 0) -> None:
        super().__init__(what, remedy)
        self.workload, self.tokens_per_second = workload, tokens_per_second


class Unclear(RigError):
    """The machine was too busy to judge the server, so nothing is held against it."""

    def __init__(self, cause: str, otherwise: str = "") -> None:
        super().__init__(
            cause, f"The new version is not rejected; run again when the host is idle. {otherwise}".strip()
        )


class Rejected(RigError):
    """The server itself is at fault, not the circumstances."""

    def __init__(self, spec: Spec, wrong: Wrong, log: str, suspected: Signature | None = None) -> None:
        """`suspected` is a certain lack of memory, and stands in for a cause that the log does not name."""
        cause = f"{spec.name} failed its gate: {wrong}."
        remedy = wrong.remedy
        if not remedy and (known := signatures.match(log) or suspected):
            cause = f"{cause} {known.cause}"
            remedy = known.remedy
        lines = [line for line in log.splitlines() if not NOISE.search(line)]
        super().__init__(cause, remedy or "The end of its log follows.", "\n".join(lines[-LOG_LINES:]))
        self.spec, self.wrong = spec, wrong
        self.lacked_room = bool(suspected)  # which no version of it would have had
