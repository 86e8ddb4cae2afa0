"""Lets one other host of the lab read one model, also while it is still arriving here.

A loan is a process of its own, which writes nothing and needs no controller. It listens on a port that the system
chooses, on a private address, and ends when the borrower returns it or has been silent for two minutes.
"""

import contextlib
import hmac
import http.server
import re
import secrets
import socketserver
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from llamarig.agent.jobs import partial, runner
from llamarig.agent.jobs.partial import Span
from llamarig.agent.store import manifest
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import background, disk, sockets
from llamarig.agent.system.processes import Process
from llamarig.common import files
from llamarig.protocol.jobs import Loan
from llamarig.protocol.pins import ModelPin

IDLE_SECONDS = 120
SENT_AT_A_TIME = 16 << 20
CONVERTED = "converted"  # the name of a model that each host would make for itself
SUM_HEADER = "X-Sha256"  # of that one, since no pin has it


@dataclass(frozen=True)
class _Holding:
    paths: dict[str, Path]  # by the name that the borrower asks for
    # Only the job that ran when the loan began is waited for, so two hosts never wait for each other.
    download: Process | None = None


def lend(rig: Rig, name: str, pin: ModelPin, borrower: str) -> Loan | None:
    """None where this host lacks the model, or the borrower's address is not on a private network."""
    address = sockets.private_address_towards(borrower)
    holding = _find(rig, pin)
    if not (address and holding):
        return None
    with _Server(address, holding) as server:
        background.fork_detached(server.serve_until_returned)
        return Loan(name, address, server.server_address[1], server.token)


def _find(rig: Rig, wanted: ModelPin) -> _Holding | None:
    """Another revision may have the same bytes."""
    jobs = runner.unfinished(rig)
    for job in jobs:
        for pin in job.pins.models.values():
            if job.running and pin.content == wanted.content:
                return _Holding(_paths(rig, pin), runner.process_of(rig, job.id))
    generations = [each for record in rig.state().services.values() for each in record.generations]
    known = [*(generation.spec.pins for generation in generations), *(job.pins for job in jobs)]
    for pin in (wanted, *(pin for pins in known for pin in pins.models.values())):
        if pin.content == wanted.content and _is_whole(rig, pin):
            return _Holding(_paths(rig, pin))
    return None


def _is_whole(rig: Rig, pin: ModelPin) -> bool:
    sizes = {name: path.stat().st_size for name, path in _paths(rig, pin).items() if path.is_file()}
    return CONVERTED in sizes if pin.convert_to else sizes == {file.path: file.size for file in pin.files}


def _paths(rig: Rig, pin: ModelPin) -> dict[str, Path]:
    if pin.convert_to:
        return {CONVERTED: rig.root / pin.artefacts[0]}
    return {file.path: rig.root / pin.folder / file.path for file in pin.files}


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    timeout = 0.2

    def __init__(self, address: str, holding: _Holding) -> None:
        super().__init__((address, 0), _Request)
        self.holding = holding
        self.token = secrets.token_urlsafe(32)
        self.used = time.monotonic()
        self.is_returned = False

    def serve_until_returned(self) -> None:
        while not self.is_returned and time.monotonic() - self.used < IDLE_SECONDS:
            self.handle_request()


class _Request(http.server.BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_DELETE(self) -> None:
        if self._is_the_borrowers():
            self._answer(204)
            self.server.is_returned = True

    def do_GET(self) -> None:
        if not self._is_the_borrowers():
            return
        holding = self.server.holding
        target = holding.paths.get(urllib.parse.unquote(self.path.removeprefix("/")))
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        is_coming = holding.download and holding.download.alive  # asked first: it publishes before it ends
        if target and asked and self._send(target, Span(int(asked[1]), int(asked[2]) + 1)):
            return
        if target and asked and is_coming:
            self._answer(503, {"Retry-After": 1})
        else:
            self._answer(404)

    def _is_the_borrowers(self) -> bool:
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(token.encode(), self.server.token.encode()):
            self._answer(401)
            return False
        self.server.used = time.monotonic()
        return True

    def _send(self, target: Path, asked: Span) -> bool:
        """As much as is here from the first byte asked for. False if that one is not."""
        with contextlib.suppress(FileNotFoundError):
            if target.is_file():
                size = target.stat().st_size
                sha256 = files.read(manifest.sum_file(target))
                return self._send_from(target, [Span(0, size)], asked, str(size), sha256)
            if CONVERTED not in self.server.holding.paths:  # its part has no sum yet
                return self._send_from(manifest.part_file(target), partial.recorded(target), asked, "*", "")
        return False

    def _send_from(self, path: Path, here: list[Span], asked: Span, size: str, sha256: str) -> bool:
        start = asked.start
        end = next((min(span.end, asked.end) for span in here if span.start <= start < span.end), start)
        if end <= start:
            return False
        with path.open("rb") as file:
            extent = {"Content-Length": end - start, "Content-Range": f"bytes {start}-{end - 1}/{size}"}
            self._answer(206, {**extent, SUM_HEADER: sha256})
            self._copy(file, Span(start, end))
        return True

    def _copy(self, file: BinaryIO, span: Span) -> None:
        for at in range(span.start, span.end, SENT_AT_A_TIME):
            self.connection.sendfile(file, at, min(SENT_AT_A_TIME, span.end - at))
            self.server.used = time.monotonic()
        disk.release_cache(file.fileno(), up_to=span.end)

    def _answer(self, status: int, headers: dict[str, object] | None = None) -> None:
        self.send_response_only(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.end_headers()
