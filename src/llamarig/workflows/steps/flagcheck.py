"""Lets the real binary judge a command line, before anything is stopped."""

from llamarig.common import files, signatures
from llamarig.common.errors import BrokenEngine, RigError
from llamarig.connections.session import Session
from llamarig.planning.engine import dialect, selection
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.spec import Kind

# Parsing these opens a file that only an activation writes, or needs workers that are not running yet.
NOT_YET = ("--api-key-file", "--rpc")
NEED_WORKERS = ("device", "device-draft", "override-tensor")


def spellings(session: Session, planned: PlannedService) -> dict[str, str]:
    spec = planned.spec
    if not (planned.request and spec.kind is Kind.MODEL):
        return spec.spellings
    unasked = (*planned.request.service.files, *(NEED_WORKERS if spec.peers else ()))
    settings = [setting for setting in planned.settings if setting.flag not in unasked]
    binary, *own = spec.launch.argv[: len(spec.launch.argv) - len(dialect.render(planned.settings, spec.spellings))]
    start = [
        binary,
        *(word for pair in zip(own[::2], own[1::2], strict=True) if pair[0] not in NOT_YET for word in pair),
    ]
    refusals: dict[tuple[str, ...], str | None] = {}

    def refusal(words: list[str]) -> str | None:
        if tuple(words) not in refusals:
            result = session.ask.try_arguments(spec, [*start, *words, "--version"])
            refusals[tuple(words)] = None if result.ok else result.output
        return refusals[tuple(words)]

    if refusal(dialect.render(settings, spec.spellings)) is not None and (said := refusal([])) is not None:
        known = signatures.match(said)
        kind = RigError if known and known.name != "bad-flag" else BrokenEngine
        cause = f"{spec.build} does not run on this host. {known.cause if known else ''}".strip()
        raise kind(cause, known.remedy if known else "What it said follows.", files.last_lines(said, 10))
    taken, culprit = dialect.negotiate(settings, spec.spellings, lambda words: refusal(words) is None)
    if not culprit:
        return taken
    said = refusal(dialect.render(settings[: settings.index(culprit) + 1], taken)) or ""
    others = " ".join(
        selection.who_has(need, session.probed)
        for need in selection.needs({culprit.flag: culprit.value}, session.probed.engines)
    )
    raise BrokenEngine(
        f"{spec.build} does not take `{' '.join(culprit.written)}` of {spec.name}, in any spelling.",
        f"{others or 'Correct or remove it, or choose another engine.'} Nothing was stopped.",
        "\n".join(said.partition("\nusage:")[0].strip().splitlines()[-6:]),
    )
