"""Servers for the far end: a Hub that can misbehave, a folder of releases, and a webhook."""

import contextlib
import functools
import hashlib
import http.server
import json
import re
import threading
import time
import urllib.parse
from pathlib import Path


@contextlib.contextmanager
def serving(handle, address="127.0.0.1"):
    """Yields its URL. `handle` takes the request handler."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                handle(self)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{address}:{server.server_port}"
        finally:
            server.shutdown()


def reply(request, status, body=b"", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    request.send_response(status)
    for name, value in ({"Content_Length": len(body)} | headers).items():
        request.send_header(name.replace("_", "-"), str(value))
    request.end_headers()
    if request.command != "HEAD":
        request.wfile.write(body)


def folder(root):
    def handle(request):
        file = root / request.path.lstrip("/")
        reply(request, 200, file.read_bytes()) if file.is_file() else reply(request, 404)

    return serving(handle)


@contextlib.contextmanager
def inbox(address="127.0.0.1"):
    """Yields its URL, and a list that gains the path and body of each request."""
    received = []

    def handle(request):
        received.append((request.path, request.rfile.read(int(request.headers["Content-Length"] or 0)).decode()))
        reply(request, 200)

    with serving(handle, address) as url:
        yield url, received


PORTAL = b"<html><body>Accept the terms to go online.</body></html>"


class Hub:
    def __init__(self):
        self.repos, self.tokens, self.requests = {}, {}, []
        self.revoked = ""  # a token
        self.allowance = ""  # what it says when no more may be downloaded
        self.claimed_size = 0  # of every file, in place of the true one
        self.faults = []  # one for each coming transfer: corrupt, cut, stall, or one that `_refuses` knows
        self.lookup_faults = []  # one for each other request
        self.ignores_ranges = False
        self.lists_commits = True  # a mirror may list files only by branch
        self.bytes_per_second = 0  # of each transfer
        self.sent = 0  # bytes that transfers have begun to send
        self.stalled, self.resume = threading.Event(), threading.Event()
        self._transfers, self._counting = [], threading.Lock()

    def publish(self, repo, contents):
        """Takes paths by name. Returns the new revision."""
        revision = hashlib.sha1(repr((repo, contents)).encode()).hexdigest()
        self.repos.setdefault(repo, {}).update({"main": (revision, contents), revision: (revision, contents)})
        return revision

    def transfers(self):
        """The Range of each request that a host made for a file's bytes."""
        return list(self._transfers)

    def __call__(self, request):
        path, span = urllib.parse.unquote(request.path.partition("?")[0]), request.headers["Range"] or ""
        self.requests.append((request.command, path, span))
        reads_a_header = "llamarig" in request.headers["User-Agent"]
        is_transfer = request.command == "GET" and "/resolve/" in path and not reads_a_header
        faults = self.faults if is_transfer else self.lookup_faults
        with self._counting:
            fault = faults.pop(0) if faults else ""
            if is_transfer:
                self._transfers.append(span)
        if self._refuses(request, fault):
            return None
        if self.revoked and request.headers["Authorization"] == f"Bearer {self.revoked}":
            return reply(request, 401, X_Error_Message="Invalid credentials in Authorization header")
        if self.allowance and "/resolve/" in path:
            return reply(request, 402, X_Error_Code="EgressLimitReached", X_Error_Message=self.allowance)
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if not found or found[1] not in self.repos:
            return reply(request, 404, X_Error_Code="RepoNotFound")
        repo, kind, named, name = found.groups()
        if (named or "main") not in self.repos[repo]:
            return reply(request, 404, X_Error_Code="RevisionNotFound")
        revision, contents = self.repos[repo][named or "main"]
        if kind == "tree" and named == revision and not self.lists_commits:
            return reply(request, 404)
        if kind == "tree":
            return reply(request, 200, [_entry(name, file, self.claimed_size) for name, file in contents.items()])
        if kind != "resolve":
            return reply(request, 200, {"id": repo, "sha": revision})
        if repo in self.tokens and request.headers["Authorization"] != f"Bearer {self.tokens[repo]}":
            return reply(request, 401, X_Error_Code="GatedRepo")
        return self._send(request, contents[name], revision, "" if self.ignores_ranges else span, fault, is_transfer)

    def _refuses(self, request, fault):
        """`503`, `429 25` with the seconds to wait, `portal`, `garbage`, `silence` or `reset`."""
        status, _, seconds = fault.partition(" ")
        if status.isdigit():
            reply(request, int(status), **{"Retry_After": seconds} if seconds else {})
        elif fault == "portal":
            reply(request, 200, PORTAL, Content_Type="text/html; charset=utf-8")
        elif fault == "garbage":
            reply(request, 200, b"OK")
        elif fault == "silence":
            self.resume.wait(20)
        else:
            return fault == "reset"
        return True

    def _send(self, request, file, revision, span, fault, is_transfer):
        size = file.stat().st_size
        first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", span or "bytes=0-").groups()
        start, end = int(first), min(size, int(last or size) + 1)
        headers = {"Content_Length": end - start, "ETag": f'"{_sha256(file)}"', "X_Repo_Commit": revision}
        if span:
            headers["Content_Range"] = f"bytes {start}-{end - 1}/{size}"
        reply(request, 206 if span else 200, **headers)
        began = time.monotonic()
        with file.open("rb") as source:
            source.seek(start)
            for at in range(start, end if request.command == "GET" else 0, 1 << 20):
                if fault in ("cut", "stall") and at - start > (end - start) / 3:
                    self.stalled.set()
                    return self.resume.wait(20 * (fault == "stall"))
                chunk = source.read(min(1 << 20, end - at))
                if is_transfer and self.bytes_per_second:
                    time.sleep(max(0, began + (at - start + len(chunk)) / self.bytes_per_second - time.monotonic()))
                if is_transfer:  # counted first, since a test may look as soon as the client has the last byte
                    with self._counting:
                        self.sent += len(chunk)
                request.wfile.write(chunk[::-1] if fault == "corrupt" else chunk)
        return None


def _entry(name, file, claimed_size):
    size = claimed_size or file.stat().st_size
    return {
        "type": "file",
        "path": name,
        "size": size,
        "oid": "0" * 40,
        "lfs": {"oid": _sha256(file), "size": size, "pointerSize": 1},
    }


@functools.cache
def _sha256(file):
    digest = hashlib.sha256()
    with Path(file).open("rb") as source:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
