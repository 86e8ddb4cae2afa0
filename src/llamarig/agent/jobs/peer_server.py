"""Lets one other host of the lab read one model, even while it is still being downloaded here.

Each offer is a process of its own, which writes nothing and needs no controller. It listens on a private address, on a
port that the system chooses, and ends when the client closes the offer or has been silent for two minutes.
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
from llamarig.protocol.jobs import PeerOffer
from llamarig.protocol.pins import ModelPin

IDLE_SECONDS = 120
SEND_BYTES = 16 << 20
CONVERTED = "converted"  # the name of a converted model, which each host would otherwise make for itself
SUM_HEADER = "X-Sha256"  # the converted model's hash, since no pin has it


@dataclass(frozen=True)
class _Model:
    paths: dict[str, Path]  # by the name that the client requests
    # Only the job that was running when the offer was made is waited for, so two hosts never wait for each other.
    download: Process | None = None


def offer(rig: Rig, name: str, pin: ModelPin, client: str) -> PeerOffer | None:
    """Starts serving a model. Returns None if this host lacks it, or the client is not on a private network."""
    address = sockets.private_address_towards(client)
    model = _find(rig, pin)
    if not (address and model):
        return None
    with _Server(address, model) as server:
        background.fork_detached(server.serve_until_closed)
        return PeerOffer(name, address, server.server_address[1], server.token)


def _find(rig: Rig, wanted: ModelPin) -> _Model | None:
    """Finds the model here, complete or still downloading. It compares content, since revisions may share bytes."""
    jobs = runner.unfinished(rig)
    for job in jobs:
        for pin in job.pins.models.values():
            if job.running and pin.content == wanted.content:
                return _Model(_paths(rig, pin), runner.process_of(rig, job.id))
    generations = [entry for record in rig.state().services.values() for entry in record.generations]
    all_pins = [*(generation.spec.pins for generation in generations), *(job.pins for job in jobs)]
    for pin in (wanted, *(pin for pins in all_pins for pin in pins.models.values())):
        if pin.content == wanted.content and _is_complete(rig, pin):
            return _Model(_paths(rig, pin))
    return None


def _is_complete(rig: Rig, pin: ModelPin) -> bool:
    sizes = {name: path.stat().st_size for name, path in _paths(rig, pin).items() if path.is_file()}
    return CONVERTED in sizes if pin.convert_to else sizes == {file.path: file.size for file in pin.files}


def _paths(rig: Rig, pin: ModelPin) -> dict[str, Path]:
    if pin.convert_to:
        return {CONVERTED: rig.root / pin.artefacts[0]}
    return {file.path: rig.root / pin.folder / file.path for file in pin.files}


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    timeout = 0.2

    def __init__(self, address: str, model: _Model) -> None:
        super().__init__((address, 0), _Request)
        self.model = model
        self.token = secrets.token_urlsafe(32)
        self.last_used = time.monotonic()
        self.is_closed = False

    def serve_until_closed(self) -> None:
        while not self.is_closed and time.monotonic() - self.last_used < IDLE_SECONDS:
            self.handle_request()


class _Request(http.server.BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_DELETE(self) -> None:
        if self._authenticate():
            self._answer(204)
            self.server.is_closed = True

    def do_GET(self) -> None:
        if not self._authenticate():
            return
        model = self.server.model
        target = model.paths.get(urllib.parse.unquote(self.path.removeprefix("/")))
        requested = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        is_downloading = model.download and model.download.alive  # checked first: a job publishes before it ends
        if target and requested and self._send(target, Span(int(requested[1]), int(requested[2]) + 1)):
            return
        if target and requested and is_downloading:
            self._answer(503, {"Retry-After": 1})
        else:
            self._answer(404)

    def _authenticate(self) -> bool:
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(token.encode(), self.server.token.encode()):
            self._answer(401)
            return False
        self.server.last_used = time.monotonic()
        return True

    def _send(self, target: Path, requested: Span) -> bool:
        """Sends as much of the span as is here. Returns False if its first byte is not."""
        with contextlib.suppress(FileNotFoundError):
            if target.is_file():
                size = target.stat().st_size
                sha256 = files.read(manifest.sum_file(target))
                return self._send_from(target, [Span(0, size)], requested, str(size), sha256)
            if CONVERTED not in self.server.model.paths:  # a conversion in progress has no hash yet
                return self._send_from(manifest.part_file(target), partial.recorded(target), requested, "*", "")
        return False

    def _send_from(self, path: Path, available: list[Span], requested: Span, size: str, sha256: str) -> bool:
        start = requested.start
        end = next((min(span.end, requested.end) for span in available if span.start <= start < span.end), start)
        if end <= start:
            return False
        with path.open("rb") as file:
            extent = {"Content-Length": end - start, "Content-Range": f"bytes {start}-{end - 1}/{size}"}
            self._answer(206, {**extent, SUM_HEADER: sha256})
            self._copy(file, Span(start, end))
        return True

    def _copy(self, file: BinaryIO, span: Span) -> None:
        for offset in range(span.start, span.end, SEND_BYTES):
            self.connection.sendfile(file, offset, min(SEND_BYTES, span.end - offset))
            self.server.last_used = time.monotonic()
        disk.release_cache(file.fileno(), up_to=span.end)

    def _answer(self, status: int, headers: dict[str, object] | None = None) -> None:
        self.send_response_only(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.end_headers()
