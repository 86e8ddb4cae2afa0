"""The gateway's routes, and its periodic work."""

import asyncio
import contextlib
import os
import re
import time
import urllib.parse

from aiohttp import web

from llamarig.agent.gateway import inspection, refusals, registry_store, relay, replies
from llamarig.agent.gateway.dispatcher import Dispatcher
from llamarig.agent.gateway.keys import Keys, Person
from llamarig.agent.gateway.listener import Connection, Listener
from llamarig.agent.gateway.page.hosts import Hosts
from llamarig.agent.gateway.page.routes import Page
from llamarig.agent.gateway.paths import PATHS
from llamarig.agent.gateway.refusals import Refused
from llamarig.agent.gateway.relay import Relay, Services
from llamarig.agent.gateway.reports import Reports
from llamarig.agent.gateway.routing import Router
from llamarig.agent.gateway.servers import Servers
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage.recorder import Recorder
from llamarig.common import files, wire
from llamarig.common.errors import RigError
from llamarig.protocol import uplink

MODELS = re.compile(r"(?:/v1)?/models(?:/(.*))?")
MAX_REPORT_BYTES = 4 << 20
PERSON = web.RequestKey("person", str)


class Application:
    def __init__(self, rig: Rig, recorder: Recorder, requires_tls: bool) -> None:
        self._rig = rig
        self._store = registry_store.store(rig)
        self._version = self._registry_version()
        registry = registry_store.read(rig)
        if not (registry.settings and registry.identity):
            raise RigError("The gateway has lost its settings and routes.", "Run `deploy` for its host.")
        self._router = router = Router(registry.settings, time.monotonic)
        dispatcher = Dispatcher(router)
        self.services = Services(registry, router, Keys(), dispatcher, Servers(router, dispatcher.advance), recorder)
        page_hosts = Hosts(dispatcher.wake_polls)
        self._reports = Reports(router, dispatcher, self.services.servers, page_hosts)
        self._page = Page(rig, router, page_hosts, self._reports.last_known)
        server = web.Server(self._handle, handler_cancellation=True)
        self.listener = Listener(server, router, requires_tls)
        self._counting: asyncio.Task[None] | None = None
        self._apply_registry()

    def tick(self) -> None:
        """Does the work that no request or report triggers. Call it several times a second."""
        self._reload_registry()
        self.listener.close_idle()
        dispatcher = self.services.dispatcher
        if not dispatcher.is_closed:
            self.services.servers.start_due_checks()
        dispatcher.advance_all()
        full_models = {ticket.model for ticket in self.services.relays if ticket.lacks_tokens}
        if full_models and (not self._counting or self._counting.done()):
            self._counting = asyncio.create_task(self._count_prompts(full_models))

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, Connection)
        self._reload_registry()
        began = time.monotonic()
        try:
            response = await self._route(request, connection)
        except Refused as error:
            response = replies.refused(request, error.refusal)
            if not request.path.startswith(("/rig/", "/ui/")):
                outcome = f"{error.refusal.status}, {error.refusal.code}"
                relay.log(request, request.get(PERSON, "-"), request.remote or "", time.monotonic() - began, outcome)
        is_authenticated = connection not in self.listener.idle
        if not is_authenticated or (self.services.dispatcher.is_closed and not response.prepared):
            response.force_close()
        if is_authenticated:
            connection.end_request(keeps_alive=request.content.is_eof())
        return response

    async def _route(self, request: web.BaseRequest, connection: Connection) -> web.StreamResponse:
        path = request.rel_url.raw_path
        connection.await_key()
        if request.method == "OPTIONS":
            return _preflight(request)
        if path in ("/health", "/v1/health"):
            return replies.as_json(request, {"status": "ok"})
        if path.startswith("/rig/") and self.listener.is_private(request):
            return await self._handle_internal(request, connection)
        if file := self._page.file(request):
            return file
        models_path = MODELS.fullmatch(path)
        if not (path in PATHS or models_path or path.startswith("/ui/api/")):
            raise Refused(refusals.NOT_FOUND)
        person = self.services.keys.person([_bearer(request), request.headers.get("X-Api-Key", "")])
        connection.begin_request()
        if path.startswith("/ui/api/"):
            return await self._page.data(request, person)
        return await self._handle_client(
            request, person, urllib.parse.unquote(models_path[1] or "") if models_path else ""
        )

    async def _handle_client(self, request: web.BaseRequest, person: Person, name: str) -> web.StreamResponse:
        request[PERSON] = person.name
        token, _, address = request.headers.get(relay.FORWARDED, "").partition(" ")
        if not (token and self.listener.is_private(request) and self.services.keys.is_inspector(token)):
            address = (request.remote or "").removeprefix("::ffff:")
            self.services.recorder.count(person.name)
        endpoint = PATHS.get(request.rel_url.raw_path)
        if request.method not in ((endpoint.method,) if endpoint else ("GET", "HEAD")):
            raise Refused(refusals.WRONG_METHOD)
        if endpoint:
            return await Relay(self.services, request, endpoint, person, address).run()
        models = self._router.list_models(person)
        if name and name not in models:
            raise Refused(refusals.UNKNOWN_MODEL)
        relay.log(request, person.name, address, 0, "200")
        return replies.as_json(request, models[name] if name else {"object": "list", "data": list(models.values())})

    async def _handle_internal(self, request: web.BaseRequest, connection: Connection) -> web.Response:
        """Handles the routes for llamarig's own use: the inspection, and the hosts' reports."""
        keys, token = self.services.keys, _bearer(request)
        if request.path == inspection.PATH and keys.is_inspector(token):
            connection.begin_request()
            return replies.as_json(request, await self._reports.inspect())
        host = self._router.hosts.get(keys.host(token) or "")
        if request.path != uplink.PATH or not host:
            raise Refused(refusals.NOT_FOUND)
        connection.begin_request()
        try:
            report = wire.loads(uplink.Report, await request.clone(client_max_size=MAX_REPORT_BYTES).read())
        except (ValueError, TypeError, RecursionError) as error:
            raise Refused(refusals.malformed(error)) from None
        if report.format > uplink.FORMAT:
            raise Refused(refusals.malformed(f"it has format {report.format}, and this gateway reads {uplink.FORMAT}"))
        return replies.as_json(request, await self._reports.handle(host, report))

    async def _count_prompts(self, models: set[str]) -> None:
        """Counts the prompts' tokens for models whose context seems full, since a size in bytes overstates them."""
        for ticket, handler in list(self.services.relays.items()):
            serving = [replica for replica in self._router.models.get(ticket.model, []) if replica.state == "healthy"]
            if ticket.model in models and serving:
                await handler.count_prompt(serving[0])
                self.services.dispatcher.advance(ticket.model)

    def _registry_version(self) -> object:
        try:
            status = os.stat(self._store.file)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size

    def _reload_registry(self) -> None:
        """Reloads the registry if its file has changed. If the file and its copy are lost, restores it from memory."""
        version = self._registry_version()
        if version == self._version and version:
            return
        self._version = version
        try:
            if registry := self._store.read().value:
                self.services.registry = registry
                self._apply_registry()
            elif self._store.file.parent.exists():  # otherwise its root was destroyed, or moved by hand
                self._restore_registry()
        except (RigError, OSError) as error:
            health_records.log(f"The registry cannot be used, so the gateway goes on as it was. {error}")

    def _restore_registry(self) -> None:
        self._version = None
        with contextlib.suppress(OSError), files.locked(registry_store.lock(self._rig), wait=False) as has_lock:
            if has_lock and not self._store.read().value:
                self._store.write(self.services.registry)

    def _apply_registry(self) -> None:
        registry = self.services.registry
        self.services.keys.update(registry)
        self._router.update(registry)
        if registry.identity:
            self.listener.use_certificates(registry.identity.pem, registry.tls_pem)


def _bearer(request: web.BaseRequest) -> str:
    return request.headers.get("Authorization", "").partition(" ")[2].strip()


def _preflight(request: web.BaseRequest) -> web.Response:
    requested = request.headers.get("Access-Control-Request-Headers", "")
    allowed = {"Methods": "GET, POST", "Headers": requested if requested.isascii() else ""}
    headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
    return web.Response(status=204, headers=headers | {"Access-Control-Max-Age": "600"} | replies.cors(request))
