"""A reason to restart a server."""

from dataclasses import dataclass

from llamarig.common.signatures import Signature


@dataclass(frozen=True)
class Fault:
    kind: str
    what: str
    remedy: str = ""
    still_answers: bool = False  # then a restart that could not succeed is worse than the fault
    suspected: Signature | None = None  # the cause, if its log names none

    @staticmethod
    def of(known: Signature, still_answers: bool = False) -> "Fault":
        return Fault(known.name, known.cause, known.remedy, still_answers)
