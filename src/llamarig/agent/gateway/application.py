"""The gateway's routes, and the chores that go with them."""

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
from llamarig.agent.gateway.routing import Lab
from llamarig.agent.gateway.servers import Servers
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage.recorder import Recorder
from llamarig.common import files, wire
from llamarig.common.errors import RigError
from llamarig.protocol import uplink

MODELS = re.compile(r"(?:/v1)?/models(?:/(.*))?")
MAX_REPORT = 4 << 20
PERSON = web.RequestKey("person", str)


class Application:
    def __init__(self, rig: Rig, recorder: Recorder, requires_tls: bool) -> None:
        self._rig = rig
        self._store = registry_store.store(rig)
        self._version = self._registry_version()
        registry = registry_store.read(rig)
        if not (registry.settings and registry.identity):
            raise RigError("The gateway has lost its settings and routes.", "Run `deploy` for its host.")
        self._lab = lab = Lab(registry.settings, time.monotonic)
        dispatcher = Dispatcher(lab)
        self.services = Services(registry, lab, Keys(), dispatcher, Servers(lab, dispatcher.advance), recorder)
        page_hosts = Hosts(dispatcher.announce)
        self._reports = Reports(lab, dispatcher, self.services.servers, page_hosts)
        self._page = Page(rig, lab, page_hosts, self._reports.as_known)
        server = web.Server(self._handle, handler_cancellation=True)
        self.listener = Listener(server, lab, requires_tls)
        self._counting: asyncio.Task[None] | None = None
        self._take_registry()

    def tick(self) -> None:
        """Does what no request and no report sets off. Call it several times a second."""
        self._follow_registry()
        self.listener.end_the_idle()
        dispatcher = self.services.dispatcher
        if not dispatcher.is_closed:
            self.services.servers.check_those_due()
        dispatcher.advance_all()
        crowded = {ticket.model for ticket in self.services.relays if ticket.lacks_tokens}
        if crowded and (not self._counting or self._counting.done()):
            self._counting = asyncio.create_task(self._count_prompts(crowded))

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, Connection)
        self._follow_registry()
        began = time.monotonic()
        try:
            response = await self._route(request, connection)
        except Refused as error:
            response = replies.refused(request, error.refusal)
            if not request.path.startswith(("/rig/", "/ui/")):
                outcome = f"{error.refusal.status}, {error.refusal.code}"
                relay.log(request, request.get(PERSON, "-"), request.remote or "", time.monotonic() - began, outcome)
        has_shown_a_key = connection not in self.listener.idle
        if not has_shown_a_key or (self.services.dispatcher.is_closed and not response.prepared):
            response.force_close()
        if has_shown_a_key:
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
            return await self._for_our_own(request, connection)
        if file := self._page.file(request):
            return file
        about_models = MODELS.fullmatch(path)
        if not (path in PATHS or about_models or path.startswith("/ui/api/")):
            raise Refused(refusals.NOT_FOUND)
        person = self.services.keys.person([_bearer(request), request.headers.get("X-Api-Key", "")])
        connection.begin_request()
        if path.startswith("/ui/api/"):
            return await self._page.data(request, person)
        return await self._for_a_person(
            request, person, urllib.parse.unquote(about_models[1] or "") if about_models else ""
        )

    async def _for_a_person(self, request: web.BaseRequest, person: Person, name: str) -> web.StreamResponse:
        request[PERSON] = person.name
        token, _, address = request.headers.get(relay.FORWARDED, "").partition(" ")
        if not (token and self.listener.is_private(request) and self.services.keys.is_inspector(token)):
            address = (request.remote or "").removeprefix("::ffff:")
            self.services.recorder.count(person.name)
        passed = PATHS.get(request.rel_url.raw_path)
        if request.method not in ((passed.method,) if passed else ("GET", "HEAD")):
            raise Refused(refusals.WRONG_METHOD)
        if passed:
            return await Relay(self.services, request, passed, person, address).run()
        listed = self._lab.listed(person)
        if name and name not in listed:
            raise Refused(refusals.UNKNOWN_MODEL)
        relay.log(request, person.name, address, 0, "200")
        return replies.as_json(request, listed[name] if name else {"object": "list", "data": list(listed.values())})

    async def _for_our_own(self, request: web.BaseRequest, connection: Connection) -> web.Response:
        keys, token = self.services.keys, _bearer(request)
        if request.path == inspection.PATH and keys.is_inspector(token):
            connection.begin_request()
            return replies.as_json(request, await self._reports.inspect())
        host = self._lab.hosts.get(keys.host(token) or "")
        if request.path != uplink.PATH or not host:
            raise Refused(refusals.NOT_FOUND)
        connection.begin_request()
        try:
            report = wire.loads(uplink.Report, await request.clone(client_max_size=MAX_REPORT).read())
        except (ValueError, TypeError, RecursionError) as error:
            raise Refused(refusals.malformed(error)) from None
        if report.format > uplink.FORMAT:
            raise Refused(refusals.malformed(f"it has format {report.format}, and this gateway reads {uplink.FORMAT}"))
        return replies.as_json(request, await self._reports.take(host, report))

    async def _count_prompts(self, models: set[str]) -> None:
        """Has a server count the prompts of those models' requests, since one waits for room. Bytes overstate them."""
        for ticket, its_relay in list(self.services.relays.items()):
            serving = [each for each in self._lab.models.get(ticket.model, []) if each.state == "healthy"]
            if ticket.model in models and serving:
                await its_relay.count_prompt(serving[0])
                self.services.dispatcher.advance(ticket.model)

    def _registry_version(self) -> object:
        try:
            status = os.stat(self._store.file)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size

    def _follow_registry(self) -> None:
        """Takes in a change to the file. Where that and its copy are both lost, it writes what it has in memory."""
        version = self._registry_version()
        if version == self._version and version:
            return
        self._version = version
        try:
            if registry := self._store.read().value:
                self.services.registry = registry
                self._take_registry()
            elif self._store.file.parent.exists():  # otherwise its root was destroyed, or moved by hand
                self._write_registry()
        except (RigError, OSError) as error:
            health_records.log(f"The registry cannot be used, so the gateway goes on as it was. {error}")

    def _write_registry(self) -> None:
        self._version = None
        with contextlib.suppress(OSError), files.locked(registry_store.lock(self._rig), wait=False) as ours:
            if ours and not self._store.read().value:
                self._store.write(self.services.registry)

    def _take_registry(self) -> None:
        registry = self.services.registry
        self.services.keys.update(registry)
        self._lab.update(registry)
        if registry.identity:
            self.listener.use_certificates(registry.identity.pem, registry.tls_pem)


def _bearer(request: web.BaseRequest) -> str:
    return request.headers.get("Authorization", "").partition(" ")[2].strip()


def _preflight(request: web.BaseRequest) -> web.Response:
    asked = request.headers.get("Access-Control-Request-Headers", "")
    allowed = {"Methods": "GET, POST", "Headers": asked if asked.isascii() else ""}
    headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
    return web.Response(status=204, headers=headers | {"Access-Control-Max-Age": "600"} | replies.cors(request))
