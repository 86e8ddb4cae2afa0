"""Checks a command line with the real binary, before anything is stopped."""

import functools

from llamarig.common import files, signatures
from llamarig.common.commands import Result
from llamarig.common.errors import BrokenEngine, RigError
from llamarig.connections.session import Session
from llamarig.planning.engine import dialect, selection
from llamarig.planning.engine.dialect import Setting
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.spec import Kind, Spec

# Parsing these opens a file or folder that only an activation writes, or needs workers that are not running yet.
UNCHECKED_FLAGS = ("--api-key-file", "--slot-save-path", "--rpc")
NEED_WORKERS = ("device", "device-draft", "override-tensor")


def spellings(session: Session, planned: PlannedService) -> dict[str, str]:
    """Returns the spellings of the service's flags that its binary accepts. Raises if it accepts none for a flag."""
    spec = planned.spec
    if not planned.request or spec.kind is not Kind.MODEL:
        return spec.spellings
    unchecked = set(planned.request.service.files)
    if spec.peers:
        unchecked.update(NEED_WORKERS)
    settings = [setting for setting in planned.settings if setting.flag not in unchecked]
    own_flags = _own_flags(planned)

    @functools.cache
    def attempt_with(subcommand: str, *words: str) -> Result:
        argv = [planned.supplied.binary, *subcommand.split(), *own_flags, *words, "--version"]
        return session.ask.try_arguments(spec, argv)

    subcommand = spec.spellings.get(dialect.SUBCOMMAND, "")
    if not attempt_with(subcommand, *dialect.render(settings, spec.spellings)).ok and not attempt_with(subcommand).ok:
        other = "" if subcommand else dialect.SERVE
        if not attempt_with(other).ok:
            raise _cannot_run_error(spec, attempt_with(subcommand).output)
        subcommand = other
    attempt = functools.partial(attempt_with, subcommand)
    first = {flag: spelling for flag, spelling in spec.spellings.items() if flag != dialect.SUBCOMMAND}
    first |= {dialect.SUBCOMMAND: subcommand} if subcommand else {}
    accepted, culprit = dialect.negotiate(settings, first, lambda words: attempt(*words).ok)
    if culprit:
        up_to_culprit = settings[: settings.index(culprit) + 1]
        raise _rejected_flag_error(session, spec, culprit, attempt(*dialect.render(up_to_culprit, accepted)).output)
    return accepted


def _own_flags(planned: PlannedService) -> list[str]:
    """Returns the flags that llamarig sets itself. Each of those has one value, and the role's follow."""
    argv = planned.spec.launch.argv
    role_flags = dialect.render(planned.settings, planned.spec.spellings)
    own = argv[len(planned.program) : len(argv) - len(role_flags)]
    return [word for pair in zip(own[::2], own[1::2], strict=True) if pair[0] not in UNCHECKED_FLAGS for word in pair]


def _describe_server(spec: Spec) -> str:
    """Names a service's server for a message. A user's own binary has no pin, so its path is shown."""
    return f"The llama-server of {spec.name} ({spec.build if spec.pins.engine else spec.launch.argv[0]})"


def _cannot_run_error(spec: Spec, output: str) -> RigError:
    cause = f"{_describe_server(spec)} does not run on this host."
    detail = files.last_lines(output, 10)
    signature = signatures.match(output)
    if not signature:
        return BrokenEngine(cause, "What it said follows.", detail)
    if signature.name == "bad-flag":
        return BrokenEngine(f"{cause} {signature.cause}", signature.remedy, detail)
    return RigError(f"{cause} {signature.cause}", signature.remedy, detail)  # the host is at fault, not this build


def _rejected_flag_error(session: Session, spec: Spec, culprit: Setting, output: str) -> BrokenEngine:
    needs = selection.needed_features({culprit.flag: culprit.value}, session.probed.engines)
    others = " ".join(selection.engines_with_feature(need, session.probed) for need in needs)
    complaint, _, _ = output.partition("\nusage:")
    return BrokenEngine(
        f"{_describe_server(spec)} does not take `{' '.join(culprit.written)}`, nor any other spelling of it.",
        f"{others or 'Correct or remove it under args, or choose another engine.'} Nothing was stopped.",
        files.last_lines(complaint.strip(), 6),
    )
