"""Accepts connections, and limits the time and memory of those that have not authenticated.

One port takes plain HTTP and TLS, told apart by the first byte. So hosts report over TLS whatever clients use.
"""

import asyncio
import asyncio.sslproto
import contextlib
import json
import socket
import ssl
import time

import aiohttp
from aiohttp import web

from llamarig.agent.gateway import refusals, replies, tls
from llamarig.agent.gateway.refusals import Refusal
from llamarig.agent.gateway.routing import Router
from llamarig.agent.system import sockets
from llamarig.protocol.gateway import PRIVATE_NAME

OPEN_FACTOR = 3  # this many times `max_connections` may be open
HEADER_SECONDS = 10
CROWDED_SECONDS = 0.5  # replaces the other timeouts while more than `max_connections` are open
KEEP_ALIVE_SECONDS = 120
DRAIN_SECONDS = 1  # the keep-alive once this process is replaced; closing at once could race with a request
DISCARD_SECONDS = 30  # for the rest of a refused body. Most clients read nothing before they have sent everything
UNREAD_SECONDS = 60  # for a client that has stopped reading its answer
TLS_HANDSHAKE = b"\x16"
MAX_HEADER = refusals.MAX_HEADER_KIB << 10

asyncio.sslproto.SSLProtocol.max_size = 32 << 10  # each connection has a buffer of this size, by default 256 KiB


class Listener:
    def __init__(self, server: web.Server, router: Router, requires_tls: bool) -> None:
        self.server = server
        self.socket: socket.socket | None = None
        self.open: set[Connection] = set()
        self.idle: dict[Connection, tuple[float, float]] = {}  # with no request under way: (since, timeout)
        self._router = router
        self._requires_tls = requires_tls
        self._private = self._public = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._pems = ("", "")
        self._is_accepting = False

    def use_certificates(self, private_pem: str, user_pem: str) -> None:
        """Sets llamarig's private certificate and the user's. Raises OSError if OpenSSL refuses one."""
        if (private_pem, user_pem) != self._pems:
            private = self._private if private_pem == self._pems[0] else tls.server_context(private_pem)
            public = tls.server_context(user_pem if self._requires_tls else private_pem)
            public.sni_callback = self._choose_certificate
            self._private, self._public, self._pems = private, public, (private_pem, user_pem)

    def is_private(self, request: web.BaseRequest) -> bool:
        ssl_object = request.get_extra_info("ssl_object")
        return bool(ssl_object and ssl_object.context is self._private)

    def bind(self, address: str, port: int) -> socket.socket:
        """Starts listening. The port is shared with the process that this one is to replace."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.socket = socket.create_server(
            (address, port), family=family, backlog=4096, reuse_port=True, dualstack_ipv6=address == "::"
        )
        self.socket.setblocking(False)
        sockets.keep_alive(self.socket, idle=30, interval=10)  # each connection inherits these
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * UNREAD_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._set_accepting(True)
        return self.socket

    def close(self) -> None:
        """Accepts the pending connections, and stops listening."""
        if self.socket:
            self._accept()
            self._set_accepting(False)
            self.socket.close()
            self.socket = None

    def close_idle(self) -> None:
        """Closes the idle connections that have timed out. Call it several times a second."""
        is_crowded = len(self.open) > self._router.settings.max_connections
        now = time.monotonic()
        for connection, (since, timeout) in list(self.idle.items()):
            if not self.socket and timeout == KEEP_ALIVE_SECONDS and now - since > DRAIN_SECONDS:
                connection.end()
            elif now - since > (CROWDED_SECONDS if is_crowded else timeout):
                connection.end(refusals.TOO_MANY_CONNECTIONS if is_crowded else None)
        self._set_accepting(True)

    def _set_accepting(self, wanted: bool) -> None:
        if self.socket and wanted != self._is_accepting:
            loop = asyncio.get_running_loop()
            loop.add_reader(self.socket, self._accept) if wanted else loop.remove_reader(self.socket)
            self._is_accepting = wanted

    def _accept(self) -> None:
        assert self.socket
        while len(self.open) < OPEN_FACTOR * self._router.settings.max_connections:
            try:
                accepted, _ = self.socket.accept()
            except BlockingIOError:
                return
            except OSError:  # such as running out of file descriptors
                break
            Connection(self, accepted)
        self._set_accepting(False)  # further connections wait in the kernel's backlog

    def _choose_certificate(self, ssl_object: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> int | None:
        if name == PRIVATE_NAME:
            ssl_object.context = self._private
            return None
        return None if self._requires_tls else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

    def context_for(self, first_byte: bytes) -> ssl.SSLContext | None:
        return self._public if first_byte == TLS_HANDSHAKE or self._requires_tls else None


class Connection(web.RequestHandler):
    """One client connection. aiohttp limits each header's size; this also limits their total size and their time."""

    def __init__(self, listener: Listener, accepted: socket.socket) -> None:
        super().__init__(
            listener.server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]  # its documentation allows this
            auto_decompress=False,
            tcp_keepalive=False,
            keepalive_timeout=2 * KEEP_ALIVE_SECONDS,
            lingering_time=DISCARD_SECONDS,
            max_line_size=MAX_HEADER,
            max_field_size=MAX_HEADER,
            max_headers=256,
        )
        self._listener = listener
        self._header = b""  # the headers received so far, while they are incomplete
        self._body: aiohttp.StreamReader | None = None  # of the latest request
        accepted.setblocking(False)
        listener.open.add(self)
        listener.idle[self] = time.monotonic(), HEADER_SECONDS
        self._opening = asyncio.create_task(self._open(accepted))
        self._opening.add_done_callback(lambda _: None if self.transport else self._forget(accepted))

    def await_key(self) -> None:
        """Restarts the timeout. Call it when a request's headers have arrived."""
        self._listener.idle[self] = time.monotonic(), HEADER_SECONDS

    def begin_request(self) -> None:
        """Stops the timeout. Call it once the request has authenticated."""
        self._listener.idle.pop(self, None)

    def end_request(self, keeps_alive: bool) -> None:
        if self.transport:
            self._listener.idle[self] = time.monotonic(), KEEP_ALIVE_SECONDS if keeps_alive else DISCARD_SECONDS

    def end(self, refusal: Refusal | None = None) -> None:
        """Closes the connection once its output is flushed. A request that is still arriving gets the refusal."""
        self._listener.idle.pop(self, None)
        if not self.transport:
            self._opening.cancel()
            return
        if refusal and self._header:
            body = json.dumps({"error": refusal.error})
            headers = {"Content-Type": "application/json", "Content-Length": len(body), "Connection": "close"}
            lines = [f"{name}: {value}\r\n" for name, value in (headers | refusal.headers).items()]
            self.transport.write(f"HTTP/1.1 {refusal.status} Refused\r\n{''.join(lines)}\r\n{body}".encode())
        self.force_close()

    def data_received(self, data: bytes) -> None:
        if self._body is None or self._body.is_eof():  # these bytes are not part of a body
            self._header += data[: MAX_HEADER + 1 - len(self._header)]
            if b"\r\n\r\n" in self._header:
                self._header = b""
            elif len(self._header) > MAX_HEADER:
                self.end(refusals.HEADERS_TOO_LARGE)
                return
        super().data_received(data)
        if self._messages:
            self._body = self._messages[-1][1]

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if status == 400:  # aiohttp would log the line at fault, which may hold a key
            refusal = refusals.malformed("it is not valid HTTP")
        else:
            super().handle_error(request, status, exc, message)
            refusal = refusals.INTERNAL_ERROR
        response = replies.refused(request, refusal)
        response.force_close()
        return response

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def _forget(self, unopened: socket.socket | None = None) -> None:
        self._listener.open.discard(self)
        self._listener.idle.pop(self, None)
        if unopened:
            unopened.close()

    async def _open(self, accepted: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            try:
                first_byte = accepted.recv(1, socket.MSG_PEEK)
            except BlockingIOError:
                await _readable(accepted)
                first_byte = accepted.recv(1, socket.MSG_PEEK)
            if first_byte:
                await loop.connect_accepted_socket(lambda: self, accepted, ssl=self._listener.context_for(first_byte))


async def _readable(connection: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection)
