"""Writes the answer to a client, and keeps a stream alive with pings while it has no events."""

import asyncio
import contextlib
import dataclasses
import json
import time
from collections.abc import Callable, Mapping

from aiohttp import web
from multidict import CIMultiDict

from llamarig.agent.gateway.paths import Api
from llamarig.agent.gateway.refusals import Refusal
from llamarig.common import wire

PING_SECONDS = 10  # Claude Code is reported to give up after 20, and nginx does after 60
EVENT_STREAM = "text/event-stream"
ANTHROPIC_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def as_json(request: web.BaseRequest, value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, text=wire.dumps(value), content_type="application/json", headers=cors(request))


def refused(request: web.BaseRequest, refusal: Refusal) -> web.Response:
    response = as_json(request, {"error": refusal.error}, refusal.status)
    response.headers.update(refusal.headers)
    if not request.content.is_eof():  # the rest of the body is read and discarded
        response.force_close()
    return response


def cors(request: web.BaseRequest) -> dict[str, str]:
    """Returns the headers that allow any origin, as llama-server does."""
    origin = request.headers.get("Origin", "")
    if not (origin and origin.isascii()):
        return {}
    return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "retry-after"}


class Reply:
    """The answer to one request for a model."""

    def __init__(self, request: web.BaseRequest, api: Api, is_last: Callable[[], bool]) -> None:
        """Takes a callback, `is_last`, which returns whether to close the connection after this answer."""
        self._is_last = is_last
        self.response: web.StreamResponse | None = None  # set once the headers are sent
        self.may_ping = True  # false in the middle of an event
        self._request = request
        self._api = api
        self._last_written = time.monotonic()
        self._pings: asyncio.Task[None] | None = None

    def start_pings(self) -> None:
        self._pings = asyncio.create_task(self._keep_alive())

    def stop_pings(self) -> None:
        if self._pings:
            self._pings.cancel()

    async def send_whole(self, status: int, headers: CIMultiDict[str], body: bytes) -> web.StreamResponse:
        """Sends a complete response at once, so that the client does not wait for the bookkeeping."""
        self.stop_pings()
        response = await self._prepare(web.Response(status=status, headers=headers, body=body))
        await response.write_eof()
        return response

    async def begin(self, status: int, headers: CIMultiDict[str]) -> web.StreamResponse:
        """Sends the headers, unless a ping has done so."""
        if self.response is None:
            return await self._prepare(web.StreamResponse(status=status, headers=headers))
        return self.response

    async def write(self, chunk: bytes) -> None:
        assert self.response is not None
        self._last_written = time.monotonic()
        await self.response.write(chunk)

    async def refuse(self, refusal: Refusal) -> web.StreamResponse:
        if self.response is None:
            return refused(self._request, refusal)
        if self.response.content_type == EVENT_STREAM:
            await self.write((b"" if self.may_ping else b"\n\n") + _error_event(self._api, refusal))
        return self.response

    def abort(self) -> None:
        """Closes the connection without ending the answer, so that no client mistakes it for complete."""
        if self._request.transport:
            self._request.transport.close()

    async def _prepare(self, response: web.StreamResponse) -> web.StreamResponse:
        self.response = response
        response.headers.update(cors(self._request))
        if response.content_type == EVENT_STREAM:
            response.headers["X-Accel-Buffering"] = "no"  # or an nginx in front would buffer it
        if self._is_last():
            response.force_close()
        await response.prepare(self._request)
        return response

    async def _keep_alive(self) -> None:
        ping = _event({"type": "ping"}) if self._api == "anthropic" else b": ping\n\n"
        with contextlib.suppress(ConnectionError):
            while True:
                await asyncio.sleep(max(1, self._last_written + PING_SECONDS - time.monotonic()))
                if self.may_ping and time.monotonic() - self._last_written > PING_SECONDS - 0.1:
                    await self.begin(200, CIMultiDict({"Content-Type": EVENT_STREAM, "Cache-Control": "no-cache"}))
                    await self.write(ping)


def parse_error(status: int, body: bytes) -> Refusal:
    """Parses a server's error, so that it can be sent as an event after a ping has already sent status 200."""
    refusal = Refusal(status if status >= 400 else 502, "server_error", f"The model answered with HTTP {status}.")
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        error = json.loads(body)["error"]
        code = error.get("code") if isinstance(error.get("code"), str) else error.get("type", refusal.code)
        return dataclasses.replace(refusal, code=str(code), message=str(error["message"]))
    return refusal


def _error_event(api: Api, refusal: Refusal) -> bytes:
    error = refusal.error
    if api == "anthropic":
        return _event({"type": "error", "error": error | {"type": ANTHROPIC_ERRORS.get(refusal.status, "api_error")}})
    if api == "responses":  # Codex reads the response's error, and OpenAI's SDKs raise only for the event's
        failed = {"object": "response", "status": "failed", "output": [], "error": error}
        return _event({"type": "response.failed", "response": failed, "error": error})
    return f"data: {json.dumps({'error': error})}\n\n".encode()


def _event(data: Mapping[str, object]) -> bytes:
    return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n".encode()
