"""The real gateway on this machine, in front of servers that answer when a test tells them to.

A real llama-server cannot be made to hold a request for exactly as long as a test needs, nor to answer in no time.
"""

import contextlib
import dataclasses
import http.client
import http.server
import json
import select
import socket
import sys
import threading
import time
from pathlib import Path

from harness.project import eventually, free_port
from harness.project import http as request
from llamarig.agent import main, runtimes
from llamarig.agent.activation import handover
from llamarig.agent.gateway import control
from llamarig.agent.gateway.servers import USER_AGENT
from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.agent.uplink.connection import Connection
from llamarig.common import files, tcp
from llamarig.connections import certificates
from llamarig.protocol.access import Limits, sha256
from llamarig.protocol.gateway import GatewayChange, HashedKey, Registration, Replica, Settings, Uplink
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.spec import Gate, Kind, Launch, Spec
from llamarig.protocol.state import Generation, Record
from llamarig.protocol.uplink import Report, ServiceReport

CHAT = "/v1/chat/completions"
TIMEOUT = 15
SERVER_KEY = "it's 100% $secret"


class Server:
    """A request whose body has `"hold": true` is `open` until `release` is called, or its client leaves."""

    def __init__(self, name, port=0, prefix="", address="127.0.0.1", tls=None):
        self.name, self.port, self.prefix, self.address = name, port, prefix, address
        self.tls = tls  # a context
        self.seen = []  # path, headers and body of each request but the health checks
        self.open = self.abandoned = 0
        self._released = threading.Semaphore(0)
        self._lock = threading.Lock()
        self._connections = set()
        self.start()

    def start(self):
        server = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                server._connections.add(self.connection)
                with contextlib.suppress(OSError):
                    server._handle(self)
                server._connections.discard(self.connection)
                self.close_connection = True

            do_POST = do_GET

            def log_message(self, *_):
                pass

        class Listener(http.server.ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in self.address else socket.AF_INET

            request_queue_size = 128

            def handle_error(self, *_):
                pass

        self._listener = Listener((self.address, self.port), Handler)
        if self.tls:
            self._listener.socket = self.tls.wrap_socket(self._listener.socket, server_side=True)
        self.port = self._listener.server_port
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def kill(self):
        self._listener.shutdown()
        self._listener.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def release(self, count=1):
        self._released.release(count)

    def replica(self, **more):
        fields = {"key": SERVER_KEY, "slots": 1, "context": 512, "prefix": self.prefix}
        return Replica(**{"name": self.name, "address": self.address, "port": self.port} | fields | more)

    def _handle(self, asked):
        body = asked.rfile.read(int(asked.headers["Content-Length"] or 0))
        if not asked.path.startswith(self.prefix):
            return _reply(asked, 404, {})
        if asked.headers["Authorization"] != f"Bearer {SERVER_KEY}":
            return _reply(asked, 401, {})
        if asked.path == f"{self.prefix}/v1/models":
            return _reply(asked, 200, {"data": [{"id": self.name, "capabilities": ["completion"]}]})
        if asked.headers["User-Agent"] == USER_AGENT:  # a health check, or a count of tokens: one for each word
            return _reply(asked, 200, {"tokens": json.loads(body)["content"].split()} if body else {})
        self.seen.append((asked.path, asked.headers, body))
        if body.startswith(b'{"echo"'):
            return _reply(asked, 200, json.loads(body))
        if body.startswith(b'{"redirect"'):
            return _reply(asked, 307, {}, f"Location: {json.loads(body)['redirect']}\r\n")
        if body.startswith(b'{"pieces"'):
            return _stream(asked, **json.loads(body))
        holds = b'"hold": true' in body
        with self._counted_as_open() if holds else contextlib.nullcontext():
            self._answer(asked, holds, b'"stream": true' in body, b'"late": true' in body)
        return None

    def _answer(self, asked, holds, streams, is_late):
        if is_late:  # as in a prefill, after which the prompt turns out to be too long
            self._wait(asked.connection)
            _reply(asked, 400, {"error": {"code": 400, "message": "Too long.", "type": "exceed_context_size_error"}})
            return
        if streams:
            asked.send_response(200)
            asked.send_header("Content-Type", "text/event-stream")
            asked.send_header("Transfer-Encoding", "chunked")
            asked.end_headers()
            asked.wfile.write(b"d\r\ndata: first\n\n\r\n")
        if holds and not self._wait(asked.connection):
            self.abandoned += 1
        elif streams:
            asked.wfile.write(b"d\r\ndata: [DONE]\n\r\n0\r\n\r\n")
        else:
            _reply(asked, 200, {"model": self.name, "port": self.port, "choices": [{"message": {"content": "So."}}]})

    def _wait(self, connection):
        closing = select.poll()
        closing.register(connection, select.POLLIN)
        for _ in range(6000):
            if self._released.acquire(timeout=0.01):
                return True
            if closing.poll(0):
                break
        return False

    @contextlib.contextmanager
    def _counted_as_open(self):
        with self._lock:
            self.open += 1
        try:
            yield
        finally:
            with self._lock:
                self.open -= 1


def _reply(asked, status, body, headers=""):
    text = json.dumps(body).encode()
    head = f"HTTP/1.1 {status} Scripted\r\nContent-Length: {len(text)}\r\nAccess-Control-Allow-Origin: own\r\n"
    head += f"{headers}Content-Type: application/json\r\nConnection: close\r\n\r\n"
    asked.wfile.write(head.encode() + text)


def _stream(asked, pieces, every=0.01, **_):
    asked.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    began = time.monotonic()
    for count, piece in enumerate((*pieces, ""), start=1):
        asked.wfile.write(b"%x\r\n%s\r\n" % (len(piece.encode()), piece.encode()))
        time.sleep(max(0, began + count * every - time.monotonic()))


class Gateway:
    """People's keys are their names."""

    def __init__(self, root: Path, **settings):
        self.rig = Rig(str(root), "test")
        self.rig.create()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = Settings("127.0.0.1", self.port, **{"max_body_mib": 32, "wait": 30} | settings)
        self.tokens = {}
        self._servers, self._connections = [], []
        entry = root / "agent/test/__main__.py"
        files.write_atomic(entry, files.read(main.__file__))
        argv = [sys.executable, str(entry.parent), "gateway", "--host", "127.0.0.1", "--port", str(self.port)]
        tls = bool(self.settings.tls_files)
        launch = Launch("process", [*argv, "--tls"] if tls else argv)
        spec = Spec(GATEWAY, "127.0.0.1", self.port, launch, kind=Kind.GATEWAY, tls=tls, gate=Gate("health"))
        with self.rig.changing_state() as state:
            state.services[GATEWAY] = Record([Generation(1, time.time(), "test", "deploy", spec)])
        self.runtime = runtimes.runtime_for(self.rig, spec)

    def __enter__(self):
        self.certificate = self.change(settings=self.settings, identity=certificates.new_identity()).certificate
        self.add_key("ann")
        self.add_key("bob")
        self.runtime.start()
        eventually(lambda: tcp.accepts(f"127.0.0.1:{self.port}"), 30, 0.02)
        return self

    def __exit__(self, *_):
        for connection in self._connections:
            connection.close()
        self.runtime.stop()
        for server in self._servers:
            server.kill()

    @property
    def log(self):
        return files.read(self.runtime.log_file)

    @property
    def process(self):
        return self.runtime.presence().process

    def replace(self):
        """Starts a second process, as an upgrade does, and waits until it has taken over."""
        handover.run(self.runtime, self.runtime.spec)

    def change(self, **fields):
        view = control.apply(self.rig, GatewayChange(**fields))
        self.tokens |= view.tokens
        return view

    def configure(self, **settings):
        self.settings = dataclasses.replace(self.settings, **settings)
        return self.change(settings=self.settings)

    def add_key(self, person, **limits):
        self.change(add={person: HashedKey(sha256(person), Limits(**limits))})

    def server(self, name="chat", **more):
        self._servers.append(Server(name, **more))
        return self._servers[-1]

    def enrol(self, *replicas, host="a", reports=False):
        return self.change(hosts={host: Registration(list(replicas), reports)})

    def serve(self, name="chat", host="a", reports=False, **fields):
        """One server as all that the host has."""
        server = self.server(name)
        self.enrol(server.replica(**fields), host=host, reports=reports)
        return server

    def uplink(self, host="a"):
        return Uplink("127.0.0.1", self.port, self.tokens[host], certificate=self.certificate)

    def report(self, *lines, host="a", stamp=None, poll=False):
        """Each line is `NAME STATE SLOTS CONTEXT`, and then maybe `SECONDS REFUSAL`. Returns each service's use."""
        services = {}
        for line in lines:
            name, state, slots, context, seconds, refusal = [*line.split(" ", 5), 0, ""][:6]
            report_of_it = service_report(state, slots=int(slots), context=int(context))
            services[name] = dataclasses.replace(report_of_it, refusal=refusal, retry_after=int(seconds))
        with contextlib.closing(Connection(self.uplink(host))) as connection:
            return report.send(connection, Report("boot", stamp or time.monotonic_ns(), services, poll)).usage

    def ask(self, key="ann", path=CHAT, model="chat", **body):
        return request("POST", self.url + path, key, json=body | ({"model": model} if model else {}), timeout=TIMEOUT)

    def get(self, path, key="ann", **options):
        return request("GET", self.url + path, key, **options)

    def begin(self, key="ann", model="chat", path=CHAT, **body):
        """Sends a request. `getresponse` of the result has its answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        self._connections.append(connection)
        connection.connect()
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # so that a small request arrives whole
        connection.request("POST", path, json.dumps(body | {"model": model}), {"Authorization": f"Bearer {key}"})
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
        return connection

    def connect(self):
        self._connections.append(socket.create_connection(("127.0.0.1", self.port), timeout=TIMEOUT))
        return self._connections[-1]

    def peak_mib(self):
        return self.process.memory_mib("VmHWM")


def is_unanswered(connection, seconds=0.3):
    answer = select.poll()
    answer.register(getattr(connection, "sock", connection), select.POLLIN)
    return not answer.poll(1000 * seconds)


def refusal(reply):
    """Its status and code, from either client."""
    if isinstance(reply, http.client.HTTPResponse):
        return reply.status, json.loads(reply.read())["error"]["code"]
    return reply.status_code, reply.json()["error"]["code"]


def service_report(state, **figures):
    """Besides the states, it takes `loading-on-request`, and `unknown` for none."""
    on_request = state in ("idle", "loading-on-request")
    state = None if state == "unknown" else state.removesuffix("-on-request")
    return ServiceReport(state, loads_on_request=on_request, **figures)
