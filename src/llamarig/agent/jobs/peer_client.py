"""Copies a model from another host that offers it. If anything goes wrong, the rest comes from the Hub."""

from collections.abc import Callable
from pathlib import Path

from llamarig.agent.jobs import peer_server, sources, transfer
from llamarig.agent.jobs.context import Context
from llamarig.agent.jobs.partial import Span
from llamarig.agent.jobs.sources import Peer, Unavailable
from llamarig.agent.store import manifest
from llamarig.common import files
from llamarig.common.retry import TransientError
from llamarig.protocol.pins import ModelPin, PinnedFile


class PeerClient:
    """Copies files from the job's peer. If no peer has made an offer, it copies nothing."""

    def __init__(self, context: Context, pin: ModelPin) -> None:
        self._context = context
        self._pin = pin
        self._peer = sources.Peer(context.peer_offer, context.hub) if context.peer_offer else None
        self._copied: list[Path] = []

    def __enter__(self) -> "PeerClient":
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def copy_files(self, missing: list[PinnedFile]) -> list[PinnedFile]:
        """Copies what it can, and returns the files that are still missing."""
        folder = self._context.rig.root / self._pin.folder
        self._try_copy(lambda peer: self._copy(peer, {folder / file.path: file for file in missing}))
        return [file for file in missing if folder / file.path not in self._copied]

    def copy_converted(self) -> bool:
        """Copies the converted model, checked against the hash that the peer stored. Returns whether that worked."""
        target = self._context.rig.root / self._pin.artefacts[0]

        def copy(peer: Peer) -> None:
            file = transfer.backoff_for(peer, self._context).retry(lambda: _converted_file(peer))
            files.write_atomic(manifest.sum_file(target), file.sha256)
            self._copy(peer, {target: file})

        self._try_copy(copy)
        return target in self._copied

    def _try_copy(self, copy: Callable[[Peer], None]) -> None:
        if not (peer := self._peer):
            return
        status = self._context.status
        instead = f"{self._pin.wanted} comes from the Hub, and not from {peer.name}"
        try:
            copy(peer)
            status.notes.append(f"copied {self._pin.wanted} from {peer.name}")
        except Unavailable as error:
            status.warnings.append(f"{instead}: {error}.")
        except TransientError as error:
            status.warnings.append(
                f"{instead}: {error}. If a firewall is in the way, let {peer.name} take connections from this "
                "host, or set `rig_lending: false`."
            )
        self._close()

    def _copy(self, peer: Peer, wanted: dict[Path, PinnedFile]) -> None:
        self._context.phase(peer.phase, sum(file.size for file in wanted.values()), "bytes", fills_disk=True)
        for target, file in wanted.items():
            before = sum(wanted[path].size for path in self._copied)
            if not transfer.fetch(self._context, peer, file, target, before):
                raise Unavailable(
                    f"{target.name} came with a wrong hash. `deploy --host {peer.name} --force` checks its copy"
                )
            self._copied.append(target)

    def _close(self) -> None:
        if self._peer:
            self._peer.close()
        self._peer = None


def _converted_file(peer: Peer) -> PinnedFile:
    with peer.get(peer_server.CONVERTED, Span(0, 1)) as reply:
        size = reply.headers.get("Content-Range", "").rpartition("/")[2]
        sha256 = reply.headers.get(peer_server.SUM_HEADER, "")
    if not (size.isdecimal() and sha256):
        raise Unavailable("it has no sum of its copy")
    return PinnedFile(peer_server.CONVERTED, int(size), sha256)
