"""Offers a program on a host as a Unix socket here, for a library that can only connect by itself."""

import contextlib
import socketserver
import tempfile
import threading
from collections.abc import Iterator, Sequence

from llamarig.common.errors import Unreachable
from llamarig.connections.link import CHUNK, Link, Stream

SILENT_SECONDS = 300
SHUTDOWN_SECONDS = 0.05


@contextlib.contextmanager
def as_socket(link: Link, argv: Sequence[str]) -> Iterator[str]:
    """Yields a path that only this user can reach. Each connection talks to a new run of the program."""

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError, Unreachable):  # the library reports that its connection ended
                program = link.start(argv)
                threading.Thread(target=self._pass_input, args=(program,), daemon=True).start()
                while output := program.read(SILENT_SECONDS):
                    self.request.sendall(output)
                program.finish()

        def _pass_input(self, program: Stream) -> None:
            with contextlib.suppress(OSError):
                while data := self.request.recv(CHUNK):
                    program.write(data)
            with contextlib.suppress(OSError):
                program.close_input()

    # A socket's path may have about 100 bytes, which $TMPDIR can use up.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/relay", Connection) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(SHUTDOWN_SECONDS,), daemon=True).start()
        try:
            yield f"{folder}/relay"
        finally:
            server.shutdown()
