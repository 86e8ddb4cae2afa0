"""Copies a model from the host that lends it. Whatever goes wrong, the Hub is left for the rest."""

from collections.abc import Callable
from pathlib import Path

from llamarig.agent.jobs import peer_server, sources, transfer
from llamarig.agent.jobs.context import Context
from llamarig.agent.jobs.partial import Span
from llamarig.agent.jobs.sources import Lender, Unavailable
from llamarig.agent.store import manifest
from llamarig.common import files
from llamarig.common.retry import TransientError
from llamarig.protocol.pins import ModelPin, PinnedFile


class Borrower:
    """Without a loan, it takes nothing."""

    def __init__(self, context: Context, pin: ModelPin) -> None:
        self._context = context
        self._pin = pin
        self._lender = sources.Lender(context.loan, context.hub) if context.loan else None
        self._copied: list[Path] = []

    def __enter__(self) -> "Borrower":
        return self

    def __exit__(self, *_: object) -> None:
        self._give_back()

    def take(self, missing: list[PinnedFile]) -> list[PinnedFile]:
        """Returns those that are still missing."""
        folder = self._context.rig.root / self._pin.folder
        self._with_the_loan(lambda lender: self._copy(lender, {folder / file.path: file for file in missing}))
        return [file for file in missing if folder / file.path not in self._copied]

    def take_converted(self) -> bool:
        """It is checked against the sum that the lender noted when it converted the pinned files."""
        target = self._context.rig.root / self._pin.artefacts[0]

        def copy(lender: Lender) -> None:
            file = transfer.patience_with(lender, self._context).retry(lambda: _converted_file(lender))
            files.write_atomic(manifest.sum_file(target), file.sha256)
            self._copy(lender, {target: file})

        self._with_the_loan(copy)
        return target in self._copied

    def _with_the_loan(self, copy: Callable[[Lender], None]) -> None:
        if not (lender := self._lender):
            return
        status = self._context.status
        instead = f"{self._pin.wanted} comes from the Hub, and not from {lender.name}"
        try:
            copy(lender)
            status.notes.append(f"copied {self._pin.wanted} from {lender.name}")
        except Unavailable as error:
            status.warnings.append(f"{instead}: {error}.")
        except TransientError as trouble:
            status.warnings.append(
                f"{instead}: {trouble}. If a firewall is in the way, let {lender.name} take connections from this "
                "host, or set `rig_lending: false`."
            )
        self._give_back()

    def _copy(self, lender: Lender, wanted: dict[Path, PinnedFile]) -> None:
        self._context.phase(lender.phase, sum(file.size for file in wanted.values()), "bytes", fills_disk=True)
        for target, file in wanted.items():
            before = sum(wanted[each].size for each in self._copied)
            if not transfer.fetch(self._context, lender, file, target, before):
                raise Unavailable(
                    f"{target.name} came with a wrong hash. `deploy --host {lender.name} --force` checks its copy"
                )
            self._copied.append(target)

    def _give_back(self) -> None:
        if self._lender:
            self._lender.give_back()
        self._lender = None


def _converted_file(lender: Lender) -> PinnedFile:
    with lender.get(peer_server.CONVERTED, Span(0, 1)) as reply:
        size = reply.headers.get("Content-Range", "").rpartition("/")[2]
        sha256 = reply.headers.get(peer_server.SUM_HEADER, "")
    if not (size.isdecimal() and sha256):
        raise Unavailable("it has no sum of its copy")
    return PinnedFile(peer_server.CONVERTED, int(size), sha256)
