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
from llamarig.agent.gateway.routing import Lab
from llamarig.agent.system import sockets
from llamarig.protocol.gateway import Replica

CONNECT_SECONDS = 3
ANSWER_SECONDS = 10
PATIENT = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=3600)
BRIEF = aiohttp.ClientTimeout(total=ANSWER_SECONDS, sock_connect=CONNECT_SECONDS)
CHECK_SECONDS = 2  # between two checks of a replica that its host vouches for
DOUBTFUL_CHECK_SECONDS = 0.4
USER_AGENT = "llamarig-gateway"  # of its own requests
NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ServerFingerprintMismatch)
ANOTHER_MODEL = "another model or program answers there"


class Servers:
    def __init__(self, lab: Lab, on_change: Callable[[str], None]) -> None:
        """`on_change` is told of each model that has a new check."""
        self._lab = lab
        self._on_change = on_change
        self._checks: dict[LiveReplica, tuple[int, asyncio.Task[None]]] = {}  # each with the objections before it
        self._session = aiohttp.ClientSession(
            # A connection that is kept would hold one of a llama-server's few threads, and look like a client at work.
            connector=aiohttp.TCPConnector(force_close=True, limit=0, socket_factory=_new_socket),
            timeout=PATIENT,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )

    async def send(
        self, replica: Replica, ip: str, method: str, target: str, headers: CIMultiDict[str], **options: Any
    ) -> aiohttp.ClientResponse:
        """Returns once the answer's headers have come. `target` is a path and a query, as they are to be sent."""
        headers["Host"] = "localhost"  # a llama-server that limits its origins answers 403 to any other on loopback
        headers["Authorization"] = f"Bearer {replica.key or 'none'}"
        if replica.certificate:
            options["ssl"] = aiohttp.Fingerprint(bytes.fromhex(replica.certificate))
        elif replica.tls:  # its host has not said which it shows, so one of the system's authorities must vouch for it
            options["server_hostname"] = replica.address
        url = url_of(ip, replica.port, replica.tls, replica.prefix + target)
        return await self.request(method, url, headers=headers, **options)

    async def request(self, method: str, url: URL, **options: Any) -> aiohttp.ClientResponse:
        """Sends it, and follows no redirect, which would take the keys in its headers elsewhere."""
        return await self._session.request(method, url, allow_redirects=False, **options)

    async def ask(self, replica: LiveReplica, path: str, body: object = None, ip: str = "") -> tuple[int, Any]:
        """Returns the status and the JSON of a server's answer to a request of the gateway's own."""
        method, headers = "GET" if body is None else "POST", CIMultiDict({"User-Agent": USER_AGENT})
        async with await self.send(
            replica.latest, ip or replica.ip, method, path, headers, json=body, timeout=BRIEF
        ) as answer:
            try:
                return answer.status, await answer.json(content_type=None)
            except ValueError:
                return answer.status, None

    def check_those_due(self) -> None:
        now = self._lab.clock()
        for replica in self._lab.replicas.values():
            is_well = replica.is_vouched_for and replica.check and not replica.check.problem
            is_due = not replica.check or now - replica.checked > (CHECK_SECONDS if is_well else DOUBTFUL_CHECK_SECONDS)
            # While its host objects, a check could only tell whether that machine is still on.
            if is_due and (not replica.objection or replica.host.is_silent):
                self._start_check(replica)

    async def check_now(self, replicas: list[LiveReplica], seconds: float) -> None:
        """Waits for no longer than that. The checks go on."""
        if replicas:
            await asyncio.wait(list(map(self._start_check, replicas)), timeout=seconds)

    def _start_check(self, replica: LiveReplica) -> "asyncio.Task[None]":
        """Returns the one that is under way, if there is one."""
        if replica not in self._checks or self._checks[replica][0] != replica.objections:
            task = asyncio.create_task(self.check(replica))
            self._checks[replica] = replica.objections, task
            task.add_done_callback(functools.partial(self._forget_check, replica))
        return self._checks[replica][1]

    def _forget_check(self, replica: LiveReplica, task: "asyncio.Task[None]") -> None:
        if replica in self._checks and self._checks[replica][1] is task:
            del self._checks[replica]

    async def check(self, replica: LiveReplica) -> None:
        """Asks whether it is ready, takes the key and is the right model. A llama-server does not wake for that."""
        objections = replica.objections

        def note(check: Check) -> None:
            if objections == replica.objections:
                replica.note(check)
                self._on_change(replica.name)

        check = await self._check_at(replica, replica.ip) if replica.ip else None
        if check:
            note(check)
            if not check.problem:  # so a name is looked up only once it may have moved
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
            note(check or Check(f"the name {replica.latest.address} does not resolve there", is_unreachable=True))

    async def _check_at(self, replica: LiveReplica, ip: str) -> Check:
        try:
            problem = await self._problem(replica, ip)
        except (aiohttp.ClientError, OSError, asyncio.TimeoutError, ValueError) as error:
            return failed_check(replica.latest, error)
        return Check(_at(replica.latest, problem)) if problem else Check()

    async def _problem(self, replica: LiveReplica, ip: str) -> str:
        known = replica.latest
        status, _ = await self.ask(replica, "/props" if known.llama else known.health, ip=ip)
        if status >= 400:
            return _refusal(status)
        status, listing = await self.ask(replica, "/v1/models", ip=ip)
        if status == 401:
            return _refusal(status)
        entries = listing.get("data") if isinstance(listing, dict) else None
        listed = [entry.get("id") for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
        if known.llama:
            return "" if known.name in listed else ANOTHER_MODEL
        # Another image may list its model under any name.
        rivals = [other.name for other in self._lab.on_host(replica.host.name) if other.latest.port == known.port]
        return ANOTHER_MODEL if any(name in listed for name in rivals if name != known.name) else ""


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


def _refusal(status: int) -> str:
    return "it refuses the gateway's key" if status == 401 else f"it answers with HTTP {status}"


async def _addresses_of(name: str) -> list[str]:
    """Returns those of IPv4 first, which servers bind by default."""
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
