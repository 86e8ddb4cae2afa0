"""A reason to restart a server."""

from dataclasses import dataclass

from llamarig.common.signatures import Signature


@dataclass(frozen=True)
class Fault:
    kind: str
    cause: str
    remedy: str = ""
    still_answers: bool = False  # then the server is kept if a restart could not succeed
    suspected: Signature | None = None  # the cause, if its log names none

    @staticmethod
    def from_signature(signature: Signature, still_answers: bool = False) -> "Fault":
        return Fault(signature.name, signature.cause, signature.remedy, still_answers)
