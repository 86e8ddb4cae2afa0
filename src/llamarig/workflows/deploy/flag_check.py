"""Lets the real binary judge a command line, before anything is stopped."""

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
NOT_YET = ("--api-key-file", "--slot-save-path", "--rpc")
NEED_WORKERS = ("device", "device-draft", "override-tensor")


def spellings(session: Session, planned: PlannedService) -> dict[str, str]:
    spec = planned.spec
    if not planned.request or spec.kind is not Kind.MODEL:
        return spec.spellings
    unasked = set(planned.request.service.files)
    if spec.peers:
        unasked.update(NEED_WORKERS)
    settings = [setting for setting in planned.settings if setting.flag not in unasked]
    own_flags = _own_flags(planned)

    @functools.cache
    def attempt_with(subcommand: str, *words: str) -> Result:
        argv = [planned.supplied.binary, *subcommand.split(), *own_flags, *words, "--version"]
        return session.ask.try_arguments(spec, argv)

    subcommand = spec.spellings.get(dialect.SUBCOMMAND, "")
    if not attempt_with(subcommand, *dialect.render(settings, spec.spellings)).ok and not attempt_with(subcommand).ok:
        other = "" if subcommand else dialect.SERVE
        if not attempt_with(other).ok:
            raise _does_not_run(spec, attempt_with(subcommand).output)
        subcommand = other
    attempt = functools.partial(attempt_with, subcommand)
    first = {flag: spelling for flag, spelling in spec.spellings.items() if flag != dialect.SUBCOMMAND}
    first |= {dialect.SUBCOMMAND: subcommand} if subcommand else {}
    taken, culprit = dialect.negotiate(settings, first, lambda words: attempt(*words).ok)
    if culprit:
        up_to_culprit = settings[: settings.index(culprit) + 1]
        raise _does_not_take(session, spec, culprit, attempt(*dialect.render(up_to_culprit, taken)).output)
    return taken


def _own_flags(planned: PlannedService) -> list[str]:
    """Returns the flags that llamarig sets itself. Each of those has one value, and the role's follow."""
    argv = planned.spec.launch.argv
    of_the_role = dialect.render(planned.settings, planned.spec.spellings)
    own = argv[len(planned.program) : len(argv) - len(of_the_role)]
    return [word for pair in zip(own[::2], own[1::2], strict=True) if pair[0] not in NOT_YET for word in pair]


def _server_of(spec: Spec) -> str:
    """A user's own binary has no pin, and is known by its path."""
    return f"The llama-server of {spec.name} ({spec.build if spec.pins.engine else spec.launch.argv[0]})"


def _does_not_run(spec: Spec, said: str) -> RigError:
    cause = f"{_server_of(spec)} does not run on this host."
    detail = files.last_lines(said, 10)
    known = signatures.match(said)
    if not known:
        return BrokenEngine(cause, "What it said follows.", detail)
    if known.name == "bad-flag":
        return BrokenEngine(f"{cause} {known.cause}", known.remedy, detail)
    return RigError(f"{cause} {known.cause}", known.remedy, detail)  # the host is at fault, and not this version


def _does_not_take(session: Session, spec: Spec, culprit: Setting, said: str) -> BrokenEngine:
    needs = selection.needs({culprit.flag: culprit.value}, session.probed.engines)
    others = " ".join(selection.who_has(need, session.probed) for need in needs)
    complaint, _, _ = said.partition("\nusage:")
    return BrokenEngine(
        f"{_server_of(spec)} does not take `{' '.join(culprit.written)}`, nor any other spelling of it.",
        f"{others or 'Correct or remove it under args, or choose another engine.'} Nothing was stopped.",
        files.last_lines(complaint.strip(), 6),
    )
