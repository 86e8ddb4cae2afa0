"""Serves the page's files, which need no key, and its data."""

import asyncio
import functools
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from llamarig.agent.gateway import refusals, replies
from llamarig.agent.gateway.keys import Person
from llamarig.agent.gateway.page.hosts import Hosts
from llamarig.agent.gateway.page.viewer import ActionRequest, Viewer
from llamarig.agent.gateway.refusals import Refusal, Refused
from llamarig.agent.gateway.routing import Router
from llamarig.agent.store.rig import Rig
from llamarig.common import wire
from llamarig.common.errors import InputError, RigError
from llamarig.protocol.gateway import Inspection

MAX_ACTION_BYTES = 4 << 10
MAX_QUERIES = 2  # at once; DNS lookups share the same few threads
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Page:
    def __init__(self, rig: Rig, router: Router, hosts: Hosts, inspect: Callable[[], Inspection]) -> None:
        self._new_viewer = functools.partial(Viewer, rig, router, hosts, inspect)
        self._queries = asyncio.Semaphore(MAX_QUERIES)
        self._files = {
            f"/ui/{file.name}".removesuffix("index.html"): (file.read_bytes(), CONTENT_TYPES[file.suffix])
            for file in Path(__file__).with_name("ui").iterdir()
            if file.suffix in CONTENT_TYPES
        }

    def file(self, request: web.BaseRequest) -> web.Response | None:
        """Returns the response for a static file, or None if the request is for something else."""
        path = request.rel_url.raw_path
        if path == "/ui" or (path == "/" and "text/html" in request.headers.get("Accept", "")):
            return web.Response(status=302, headers={"Location": "ui/"})  # relative, for a proxy with a prefix
        if path not in self._files:
            return None
        body, kind = self._files[path]
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=HEADERS)

    async def data(self, request: web.BaseRequest, person: Person) -> web.Response:
        """Handles a request to /ui/api/. Raises Refused."""
        try:
            response = replies.as_json(request, await self._answer(request, self._new_viewer(person)))
        except InputError as error:
            raise Refused(Refusal(400, "bad_request", str(error))) from None
        except RigError as error:
            raise Refused(Refusal(503, "page_unavailable", str(error))) from None
        response.headers.update(HEADERS)
        return response

    async def _answer(self, request: web.BaseRequest, viewer: Viewer) -> object:
        match request.method, request.path.removeprefix("/ui/api/"):
            case "GET", "lab":
                return viewer.lab()
            case "GET", "requests":
                async with self._queries:
                    return await asyncio.to_thread(viewer.requests)
            case "GET", "usage":
                async with self._queries:
                    return await asyncio.to_thread(viewer.usage, request.query.get("days", "14"))
            case "GET", "timeline":
                return viewer.timeline()
            case "GET", "connect":
                return viewer.connect(request.query.get("url", ""))
            case "POST", "orders":
                viewer.require_admin()
                try:
                    action = wire.loads(ActionRequest, await request.clone(client_max_size=MAX_ACTION_BYTES).read())
                except (ValueError, TypeError, RecursionError, web.HTTPRequestEntityTooLarge) as error:
                    raise Refused(refusals.malformed(error)) from None
                return await viewer.send_action(action)
        raise InputError("The page has no such route.")
