"""The gateway's connections to the replicas' servers, and its health checks of them."""

import asyncio
import errno
import functools
import socket
from collections.abc import Callable
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from llamarig.agent.gateway.replicas import Check, LiveReplica
from llamarig.agent.gateway.routing import Router
from llamarig.agent.system import sockets
from llamarig.protocol.gateway import Replica

CONNECT_SECONDS = 3
ANSWER_SECONDS = 10
RELAY_TIMEOUT = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=3600)
QUERY_TIMEOUT = aiohttp.ClientTimeout(total=ANSWER_SECONDS, sock_connect=CONNECT_SECONDS)
CHECK_SECONDS = 2  # between checks of a healthy replica
RECHECK_SECONDS = 0.4  # between checks of any other
USER_AGENT = "llamarig-gateway"  # for the gateway's own requests
NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ServerFingerprintMismatch)
ANOTHER_MODEL = "another model or program answers there"


class Servers:
    def __init__(self, router: Router, on_change: Callable[[str], None]) -> None:
        """Takes a callback, `on_change`, which gets the model's name after each health check."""
        self._router = router
        self._on_change = on_change
        self._checks: dict[LiveReplica, tuple[int, asyncio.Task[None]]] = {}  # each with `unready_count` at its start
        self._session = aiohttp.ClientSession(
            # A keep-alive connection would hold one of a llama-server's few threads, and look like a busy client.
            connector=aiohttp.TCPConnector(force_close=True, limit=0, socket_factory=_new_socket),
            timeout=RELAY_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )

    async def send(
        self, replica: Replica, ip: str, method: str, target: str, headers: CIMultiDict[str], **options: Any
    ) -> aiohttp.ClientResponse:
        """Sends a request to a replica, and returns once the headers arrive. `target` is the raw path and query."""
        headers["Host"] = "localhost"  # a llama-server that limits its origins answers 403 to any other on loopback
        headers["Authorization"] = f"Bearer {replica.key or 'none'}"
        if replica.certificate:
            options["ssl"] = aiohttp.Fingerprint(bytes.fromhex(replica.certificate))
        elif replica.tls:  # its host has not reported its certificate, so that is verified against the system's CAs
            options["server_hostname"] = replica.address
        url = url_of(ip, replica.port, replica.tls, replica.prefix + target)
        return await self.request(method, url, headers=headers, **options)

    async def request(self, method: str, url: URL, **options: Any) -> aiohttp.ClientResponse:
        """Sends a request without following redirects, which would leak the keys in its headers."""
        return await self._session.request(method, url, allow_redirects=False, **options)

    async def ask(self, replica: LiveReplica, path: str, body: object = None, ip: str = "") -> tuple[int, Any]:
        """Makes a request of the gateway's own, and returns the answer's status and JSON."""
        method, headers = "GET" if body is None else "POST", CIMultiDict({"User-Agent": USER_AGENT})
        async with await self.send(
            replica.latest, ip or replica.ip, method, path, headers, json=body, timeout=QUERY_TIMEOUT
        ) as answer:
            try:
                return answer.status, await answer.json(content_type=None)
            except ValueError:
                return answer.status, None

    def start_due_checks(self) -> None:
        now = self._router.clock()
        for replica in self._router.replicas.values():
            is_healthy = replica.is_reported_healthy and replica.check and not replica.check.problem
            is_due = not replica.check or now - replica.checked > (CHECK_SECONDS if is_healthy else RECHECK_SECONDS)
            # While its host reports it unready, a check could only show whether that machine is still on.
            if is_due and (not replica.unready_report or replica.host.is_silent):
                self._start_check(replica)

    async def check_now(self, replicas: list[LiveReplica], seconds: float) -> None:
        """Starts checks, and waits for them for at most `seconds`. They continue after that."""
        if replicas:
            await asyncio.wait(list(map(self._start_check, replicas)), timeout=seconds)

    def _start_check(self, replica: LiveReplica) -> "asyncio.Task[None]":
        """Starts a check, or returns the one that is already under way."""
        if replica not in self._checks or self._checks[replica][0] != replica.unready_count:
            task = asyncio.create_task(self.check(replica))
            self._checks[replica] = replica.unready_count, task
            task.add_done_callback(functools.partial(self._forget_check, replica))
        return self._checks[replica][1]

    def _forget_check(self, replica: LiveReplica, task: "asyncio.Task[None]") -> None:
        if replica in self._checks and self._checks[replica][1] is task:
            del self._checks[replica]

    async def check(self, replica: LiveReplica) -> None:
        """Checks that a server is ready, accepts the key and has the right model. This does not wake a llama-server."""
        unready_count = replica.unready_count

        def record(check: Check) -> None:
            if unready_count == replica.unready_count:
                replica.record_check(check)
                self._on_change(replica.name)

        check = await self._check_at(replica, replica.ip) if replica.ip else None
        if check:
            record(check)
            if not check.problem:  # so the name is resolved only when its address may have changed
                return
        others = [ip for ip in await _addresses_of(replica.latest.address) if ip != replica.ip]
        for ip in others:
            other = await self._check_at(replica, ip)
            if not check or check.is_unreachable or not other.problem:
                check = other
            if not other.problem:
                replica.ip = ip
                break
        if others or not check:
            record(check or Check(f"the name {replica.latest.address} does not resolve there", is_unreachable=True))

    async def _check_at(self, replica: LiveReplica, ip: str) -> Check:
        try:
            problem = await self._problem(replica, ip)
        except (aiohttp.ClientError, OSError, asyncio.TimeoutError, ValueError) as error:
            return failed_check(replica.latest, error)
        return Check(_at(replica.latest, problem)) if problem else Check()

    async def _problem(self, replica: LiveReplica, ip: str) -> str:
        latest = replica.latest
        status, _ = await self.ask(replica, "/props" if latest.llama else latest.health, ip=ip)
        if status >= 400:
            return _describe_status(status)
        status, listing = await self.ask(replica, "/v1/models", ip=ip)
        if status == 401:
            return _describe_status(status)
        entries = listing.get("data") if isinstance(listing, dict) else None
        listed = [entry.get("id") for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
        if latest.llama:
            return "" if latest.name in listed else ANOTHER_MODEL
        # Another image may list its model under any name.
        on_port = [other.name for other in self._router.on_host(replica.host.name) if other.latest.port == latest.port]
        return ANOTHER_MODEL if any(name in listed for name in on_port if name != latest.name) else ""


def failed_check(replica: Replica, error: Exception) -> Check:
    if isinstance(error, aiohttp.ServerFingerprintMismatch | aiohttp.ClientConnectorCertificateError):
        return Check(_at(replica, "it shows another certificate than its host has named"))
    if isinstance(error, aiohttp.ClientSSLError):
        return Check(_at(replica, "the TLS handshake fails"))
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return Check(_at(replica, "the connection times out"), is_unreachable=True)
    if isinstance(error, aiohttp.ClientConnectorError):
        is_refused = error.errno == errno.ECONNREFUSED
        problem = "the connection is refused" if is_refused else "there is no route to it"
        return Check(_at(replica, problem), is_unreachable=not is_refused)
    return Check(_at(replica, "its key cannot be sent" if isinstance(error, ValueError) else "it does not answer"))


def url_of(ip: str, port: int, tls: bool, target: str) -> URL:
    host = f"[{ip}]" if ":" in ip else ip
    return URL(f"{'https' if tls else 'http'}://{host}:{port}{target}", encoded=True)


def _at(replica: Replica, problem: str) -> str:
    return f"at {replica.address}, port {replica.port}, {problem}"


def _describe_status(status: int) -> str:
    return "it refuses the gateway's key" if status == 401 else f"it answers with HTTP {status}"


async def _addresses_of(name: str) -> list[str]:
    """Resolves a name. IPv4 addresses come first, since servers bind those by default."""
    try:
        answers = socket.getaddrinfo(name.strip("[]"), None, flags=socket.AI_NUMERICHOST)
    except (OSError, UnicodeError):
        try:
            answers = await asyncio.get_running_loop().getaddrinfo(name, None)
        except (OSError, UnicodeError):
            return []
    return sorted(dict.fromkeys(str(address[0]) for *_, address in answers), key=lambda ip: ":" in ip)


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    connection = socket.socket(*address[:3])
    sockets.keep_alive(connection, idle=10, interval=5)
    return connection
