"""Relays one request to a replica, and the answer back. The relay is cancelled if its client disconnects."""

import asyncio
import contextlib
import dataclasses
import errno
import functools
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from llamarig.agent.gateway import refusals, replies, servers, slots
from llamarig.agent.gateway.bodies import KEEP_BYTES, Body, Params
from llamarig.agent.gateway.dispatcher import Dispatcher
from llamarig.agent.gateway.keys import Keys, Person, Quota
from llamarig.agent.gateway.paths import Endpoint
from llamarig.agent.gateway.queue import Ticket
from llamarig.agent.gateway.refusals import Refused
from llamarig.agent.gateway.replicas import LiveReplica
from llamarig.agent.gateway.replies import EVENT_STREAM, Reply
from llamarig.agent.gateway.routing import Router
from llamarig.agent.gateway.servers import Servers
from llamarig.agent.gateway.tokens import Meter, Tokens
from llamarig.agent.runtimes.api import LOOPBACK
from llamarig.agent.store import health_records
from llamarig.agent.usage.recorder import Recorder
from llamarig.protocol.gateway import PRIVATE_NAME, Registry
from llamarig.protocol.usage import CLIENT_LEFT, Request

FORWARDED = "X-Rig-Forwarded"  # the inspector's token and the client's address, from the previous gateway process
MAX_RESETS = 2
HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "proxy-authorization"}
# A llama-server that limits its origins answers 403 based on the last two. The gateway checks keys and does CORS.
NOT_FOR_SERVERS = {*HOP_BY_HOP, "accept-encoding", "expect", "x-api-key", FORWARDED.lower(), "origin", "sec-fetch-site"}
NOT_FOR_CLIENTS = {*HOP_BY_HOP, "access-control-allow-origin"}


@dataclass
class Services:
    """The objects that all requests share."""

    registry: Registry
    router: Router
    keys: Keys
    dispatcher: Dispatcher
    servers: Servers
    recorder: Recorder
    body_memory: Quota = field(default_factory=Quota)
    relays: "dict[Ticket, Relay]" = field(default_factory=dict)  # those that are queued or running
    numbers: Iterator[int] = field(default_factory=itertools.count)
    is_stopping: bool = False


class Relay:
    def __init__(self, services: Services, request: web.BaseRequest, endpoint: Endpoint, person: Person, address: str):
        self._services = services
        self._number = next(services.numbers)
        self._request = request
        self._endpoint = endpoint
        self._person = person
        self._record = Request(time.time(), person.name, address, request.path)
        self._began = self._queued = time.monotonic()
        self._body = Body(services.body_memory, person.name)
        self._reply = Reply(request, endpoint.api, is_last=lambda: services.dispatcher.is_closed)
        self._params = Params()
        self._ticket: Ticket | None = None
        self._replica: LiveReplica | None = None
        self._meter: Meter | None = None
        self._first_event = self._last_chunk = 0.0
        self._status = CLIENT_LEFT
        self._remark = ""  # for the log
        self._is_counted = False  # whether a server has counted the prompt
        self._is_forwarded = False
        self._work: asyncio.Task[web.StreamResponse] | None = None
        self._has_left = False

    async def run(self) -> web.StreamResponse:
        """Handles the request. Returns the response, which may have been sent already."""
        keys = self._services.keys
        try:
            keys.begin_request(self._person, self._services.router.settings.max_connections)
        except Refused as error:
            self._status, self._remark = error.refusal.status, error.refusal.code
            self._finish(None)
            return replies.refused(self._request, error.refusal)
        self._update_record()
        self._work = asyncio.create_task(self._answer())
        left = False
        try:
            return await asyncio.shield(self._work)  # so that the slots can be read before the request is cancelled
        except (asyncio.CancelledError, ConnectionError):
            left = True
            raise
        except Exception:
            self._status = refusals.INTERNAL_ERROR.status
            raise
        finally:
            keys.end_request(self._person)
            self._reply.stop_pings()
            await self._clean_up(left)

    async def count_prompt(self, replica: LiveReplica) -> None:
        """Replaces the estimate of the prompt's size by a server's token count, once."""
        if not self._is_counted and self._ticket and self._ticket.claim and 0 < self._body.size <= KEEP_BYTES:
            self._is_counted = True
            with contextlib.suppress(ValueError, RecursionError):
                counted = await slots.count_tokens(self._services.servers, replica, self._body.as_text())
                self._ticket.claim.prompt = counted or self._ticket.claim.prompt

    async def _answer(self) -> web.StreamResponse:
        try:
            await self._body.read(self._request, self._services.router.settings)
            self._params = await self._body.parse(self._request)
            ticket = self._ticket = self._new_ticket(self._services.router.model_for(self._person, self._params.model))
            self._services.relays[ticket] = self
            self._queued = time.monotonic()
            self._update_record(model=ticket.model)
            if self._params.streams and self._endpoint.generates:
                self._reply.start_pings()
            async with await self._send(ticket) as answer:
                return await self._relay_answer(answer)
        except Refused as error:
            self._status, self._remark = error.refusal.status, error.refusal.code
            return await self._reply.refuse(error.refusal)

    def _new_ticket(self, model: str) -> Ticket:
        replicas = [replica.latest for replica in self._services.router.models[model]]
        ticket = Ticket(self._person.name, model, self._endpoint.takes_a_slot, self._endpoint.method == "GET")
        if self._endpoint.generates:
            may_have_media = any(replica.takes_images and replica.shared_context for replica in replicas)
            ticket.claim, ticket.size = self._body.claim(self._params, may_have_media), self._body.size
            ticket.conversation = self._body.conversation() if len(replicas) > 1 else None
        return ticket

    async def _send(self, ticket: Ticket) -> aiohttp.ClientResponse:
        """Tries replicas until one accepts the request. Raises Refused."""
        services, resets = self._services, 0
        while replica := await services.dispatcher.acquire(ticket):
            if not replica.is_reported_healthy:  # another server may have taken its port since its last check
                await services.servers.check(replica)
            if replica.state == "healthy":
                self._replica = replica
                self._update_record(host=replica.host.name, waited=round(time.monotonic() - self._queued, 3))
                try:
                    return await services.servers.send(
                        replica.latest,
                        replica.ip,
                        self._request.method,
                        self._request.rel_url.raw_path_qs,
                        self._headers(NOT_FOR_SERVERS),
                        data=self._body.payload() if self._body.size else None,
                    )
                except (aiohttp.ClientError, OSError) as error:
                    # The kernel resets a connection whose bytes nobody has read, as when its server is dying.
                    was_reset = getattr(error, "errno", None) in (errno.ECONNRESET, errno.EPIPE)
                    resets += was_reset
                    can_retry = isinstance(error, servers.NOT_CONNECTED) or (was_reset and resets <= MAX_RESETS)
                    if not (can_retry and self._body.is_in_memory):
                        raise Refused(_failure(error)) from None
                    replica.record_check(servers.failed_check(replica.latest, error))
                    self._replica = None
                    self._update_record(host=None, waited=None)
            services.dispatcher.queue.remove(ticket)
        return await self._send_to_successor()

    async def _send_to_successor(self) -> aiohttp.ClientResponse:
        """Forwards the request to the new process, which now gets the hosts' reports and records the usage."""
        registry = self._services.registry
        assert registry.settings and registry.identity
        self._is_forwarded = True
        headers = self._headers({*HOP_BY_HOP, "expect"})
        headers[FORWARDED] = f"{registry.inspector} {self._record.address}"
        address, port = LOOPBACK.get(registry.settings.bind, registry.settings.bind), registry.settings.port
        try:
            return await self._services.servers.request(
                self._request.method,
                servers.url_of(address, port, True, self._request.rel_url.raw_path_qs),
                headers=headers,
                data=self._body.payload() if self._body.size else None,
                ssl=aiohttp.Fingerprint(bytes.fromhex(registry.identity.sha256)),
                server_hostname=PRIVATE_NAME,
            )
        except (aiohttp.ClientError, OSError) as error:
            self._is_forwarded = False
            raise Refused(_failure(error)) from None

    def _headers(self, dropped: set[str]) -> CIMultiDict[str]:
        headers = _without(self._request.headers, dropped)
        headers["Content-Length"] = str(self._body.size)
        return headers

    async def _relay_answer(self, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        reply, content, claim = self._reply, answer.content, self._ticket and self._ticket.claim
        self._body.release()
        headers = _without(answer.headers, NOT_FOR_CLIENTS)
        is_stream = headers.get("Content-Type", "").startswith(EVENT_STREAM)
        meter = self._meter = Meter(is_stream, self._endpoint.api == "anthropic", self._params.prompts)
        if not is_stream:
            reply.stop_pings()
        try:
            if reply.response is not None and not (is_stream and answer.ok):
                raise Refused(replies.parse_error(answer.status, await content.read(KEEP_BYTES)))
            if content.is_eof() and reply.response is None:  # true of most unstreamed answers; it saves a write
                meter.feed(body := content.read_nowait())
                self._last_chunk = time.monotonic()
                response = await reply.send_whole(answer.status, headers, body)
                self._status = answer.status
                return response
            response = await reply.begin(answer.status, headers)
            while chunk := await content.readany():
                meter.feed(chunk)
                self._last_chunk = time.monotonic()
                if is_stream:
                    reply.may_ping = meter.is_between_events
                    self._first_event = self._first_event or (self._last_chunk if meter.events else 0)
                    if claim:
                        claim.events = meter.events
                if not self._has_left:
                    await reply.write(chunk)
        except aiohttp.ClientConnectionResetError:  # the client left; its server works on until `_clean_up`
            await asyncio.sleep(2 * slots.FIRST_POLL_SECONDS)
            raise
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            self._status = _failure(error).status
            response = await reply.refuse(_failure(error))
            reply.abort()
            return response
        self._status = answer.status
        return response

    async def _clean_up(self, left: bool) -> None:
        """Ends the work that is still under way, and records the outcome."""
        assert self._work
        self._has_left, ended = left, time.monotonic()
        tokens = self._meter.result() if self._meter and (self._work.done() or self._meter.events) else None
        try:
            if left and tokens:
                self._status = 200  # an SDK may close at the last event, before the end of the HTTP answer
            elif left and self._services.is_stopping:
                self._status = refusals.SERVER_DIED.status
            elif left and self._replica and self._endpoint.generates and not self._work.done():
                tokens = await self._cancel_and_count(self._replica, self._work)
                self._status = CLIENT_LEFT
        finally:
            self._work.cancel()
            self._work.add_done_callback(lambda work: work.cancelled() or work.exception())  # nobody awaits it now
            self._body.release()
            if self._ticket:
                del self._services.relays[self._ticket]
                self._services.dispatcher.release(self._ticket)
            self._finish(tokens, ended)

    async def _cancel_and_count(self, replica: LiveReplica, work: "asyncio.Task[Any]") -> Tokens | None:
        """Disconnects from the server, and returns the tokens that it generated for a client that left."""
        running_on = functools.partial(self._services.dispatcher.running_on_host, replica.host.name, replica.name)
        concurrent, tokens = set(running_on()), None
        if replica.latest.llama:
            tokens = await slots.cancel(self._services.servers, replica, work.cancel)
        if not concurrent <= set(running_on()):  # the slot that stopped may have been another request's
            tokens = None
        if not self._meter:
            return tokens
        from_events = Tokens(None, None, self._meter.events) if self._meter.events else None
        return self._meter.result() or tokens or from_events

    def _update_record(self, **changes: Any) -> None:
        if changes:
            self._record = dataclasses.replace(self._record, **changes)
        if self._endpoint.takes_a_slot:
            self._services.recorder.update(self._number, self._record)

    def _finish(self, tokens: Tokens | None, ended: float = 0) -> None:
        if self._is_forwarded:
            self._services.recorder.update(self._number, None)
            return
        record, seconds = self._record, (ended or time.monotonic()) - self._began
        status = 500 if self._status < 400 and self._meter and self._meter.has_error else self._status
        if not tokens and (400 <= status < CLIENT_LEFT or not record.host):
            tokens = Tokens(0, 0, 0)
        first, speed = self._timing(tokens)
        self._update_record(
            status=status,
            waited=round(self._began + seconds - self._queued, 3)
            if self._ticket and not record.host
            else record.waited,
            first_token=round(max(0, first - self._began), 3) if first else None,
            seconds=round(seconds, 3),
            prompt_tokens=tokens.prompt if tokens else None,
            cached_tokens=tokens.cached if tokens else None,
            completion_tokens=tokens.completion if tokens else None,
            tokens_per_second=round(speed, 1) if speed else None,
        )
        model = record.model if self._ticket else self._params.model and f"asked for {self._params.model[:100]!a}"
        parts = [
            "499, the client left" if status == CLIENT_LEFT else str(status),
            self._remark,
            f"{model} on {record.host}" if record.host else model,
            f"{tokens.prompt or 0} tokens in and {tokens.completion} out" if tokens and record.host else "",
        ]
        log(self._request, record.person, record.address, seconds, ", ".join(filter(None, parts)))

    def _timing(self, tokens: Tokens | None) -> tuple[float, float]:
        """Returns the time of the first token, and the tokens per second. Either is 0 if it is unknown."""
        if not (tokens and tokens.completion and self._last_chunk):
            return 0, 0
        if tokens.seconds > 0:
            return self._last_chunk - tokens.seconds, tokens.completion / tokens.seconds
        seconds = self._last_chunk - self._first_event if self._first_event else 0
        return self._first_event, (tokens.completion - 1) / seconds if seconds else 0


def log(request: web.BaseRequest, person: str, address: str, seconds: float, outcome: str) -> None:
    path = ascii(request.rel_url.raw_path[:200])[1:-1]
    health_records.log(f"{person} at {address}: {request.method} {path} took {1000 * seconds:.0f} ms: {outcome}")


def _failure(error: BaseException) -> refusals.Refusal:
    return refusals.TIMED_OUT if isinstance(error, aiohttp.SocketTimeoutError) else refusals.SERVER_DIED


def _without(headers: CIMultiDictProxy[str], dropped: set[str]) -> CIMultiDict[str]:
    return CIMultiDict([(name, value) for name, value in headers.items() if name.lower() not in dropped])
