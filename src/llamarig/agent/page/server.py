"""The page's HTTP. HAProxy has checked the key or the token, and says whose it is."""

import contextlib
import http.server
import socketserver
import threading
import traceback
import urllib.parse
from typing import TypeVar

from llamarig.agent.gateway import registries, rendering
from llamarig.agent.page.hosts import Hosts
from llamarig.agent.page.viewer import BadKey, Forbidden, Viewer, Wish
from llamarig.agent.store import notes
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import sockets
from llamarig.common import wire
from llamarig.common.errors import InputError, RigError
from llamarig.protocol import failures
from llamarig.protocol.page import Snapshot

T = TypeVar("T")
SOCKET = "gateway-page.sock"
MAX_SNAPSHOT, MAX_WISH = 4 << 20, 4 << 10
STATUSES: dict[type[Exception], int] = {InputError: 400, BadKey: 401, Forbidden: 403}


class PageServer:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._hosts = Hosts()
        self._listener: _Listener | None = None

    def keep_serving(self) -> None:
        """Someone may have deleted its socket."""
        file = self._rig.run_file(SOCKET)
        if self._listener and file.exists():
            return
        self.close()
        file.unlink(missing_ok=True)
        with sockets.short_path(file) as path:
            self._listener = _Listener(path, self._rig, self._hosts)
        file.chmod(0o600)
        threading.Thread(target=self._listener.serve_forever, daemon=True).start()

    def close(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.shutdown()
            listener.server_close()


class _Listener(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, path: str, rig: Rig, hosts: Hosts) -> None:
        super().__init__(path, _Handler)
        self.rig = rig
        self.hosts = hosts


class _Handler(http.server.BaseHTTPRequestHandler):
    server: _Listener
    timeout = 10

    def do_GET(self) -> None:
        try:
            status, answer = 200, self._answer()
        except Exception as error:
            if not isinstance(error, RigError | OSError):
                notes.log(traceback.format_exc())
            failure = failures.describe(error)
            status = STATUSES.get(type(error), 503)
            answer = {"error": {"message": f"{failure.cause} {failure.remedy}".strip()}}
        body = wire.dumps(answer).encode()
        with contextlib.suppress(OSError):  # the browser has moved on
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self) -> object:
        rig, hosts = self.server.rig, self.server.hosts
        if reporter := self.headers["x-rig-reporter"]:
            host = next((each for each in registries.read(rig).tokens if rendering.reporter(each) == reporter), None)
            if not host:
                raise BadKey("That host has left the lab.")
            return hosts.hear(host, self._body(Snapshot, MAX_SNAPSHOT))
        viewer = Viewer(rig, hosts, self.headers["x-rig-person"])
        path, _, query = self.path.partition("?")
        asked = dict(urllib.parse.parse_qsl(query))
        match self.command, path.rpartition("/ui/api/")[2]:
            case "GET", "lab":
                return viewer.lab()
            case "GET", "requests":
                return viewer.requests()
            case "GET", "usage":
                return viewer.usage(asked.get("days", "14"))
            case "GET", "timeline":
                return viewer.timeline()
            case "GET", "connect":
                return viewer.connect(asked.get("url", ""))
            case "POST", "orders":
                return viewer.order(self._body(Wish, MAX_WISH))
        raise InputError("The page has no such route.")

    def _body(self, kind: type[T], limit: int) -> T:
        size = int(self.headers["Content-Length"] or 0)
        if size > limit:
            raise InputError(f"The request is larger than {limit} bytes.")
        try:
            return wire.loads(kind, self.rfile.read(size))
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"The request is malformed: {error}.") from None
