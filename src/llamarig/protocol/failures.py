"""Errors as data, so that they can cross the link."""

import errno
import traceback

from llamarig.common.errors import BrokenEngine, InputError, MiscomputingEngine, PutOff, RigError
from llamarig.protocol.jobs import Failure

FREE_SPACE = "Free some space (`prune` removes what llamarig no longer needs) and run again."


def describe(error: Exception) -> Failure:
    """Converts an exception to a Failure, with a cause and a remedy for the user."""
    if isinstance(error, RigError):
        return Failure(error.cause, error.remedy, error.detail, type(error).__name__)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure("The disk that holds rig_root is full.", FREE_SPACE)
    if isinstance(error, OSError) and error.filename:
        return Failure(f"{error.filename}: {error.strerror}.", "Check that path and its permissions on the host.")
    trace = "".join(traceback.format_exception(error))
    return Failure(f"Unexpected error on the host: {error!r}.", "Please report it, with this trace.", trace)


def to_exception(failure: Failure) -> RigError:
    """Converts a Failure back to an exception."""
    kinds = {kind.__name__: kind for kind in (InputError, BrokenEngine, MiscomputingEngine, PutOff)}
    kind = kinds.get(failure.kind, RigError)
    return kind(failure.cause, failure.remedy, failure.detail)
