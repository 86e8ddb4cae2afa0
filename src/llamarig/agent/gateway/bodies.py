"""Reads a request's body within the size limits, and parses the fields that the gateway needs."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from llamarig.agent.gateway import refusals
from llamarig.agent.gateway.keys import Quota
from llamarig.agent.gateway.refusals import Refused
from llamarig.agent.gateway.token_budget import Claim
from llamarig.protocol.gateway import Settings

READ_TIMEOUT_SECONDS = 50
CHUNK_BYTES = 256 << 10
KEEP_BYTES = 1 << 20  # a body up to this size stays in memory until its answer ends, for recounts and retries
MAX_FORM_FIELDS = 256
MAX_VALUE_BYTES = 1024  # of a name or a number
PREFIX_BYTES = 512  # this much of a plain prompt identifies its conversation
MEDIA = re.compile(rb'"(?:image|image_url|input_image|input_audio|input_video|multimodal_data)"')
ABSENT = msgspec.Raw(b"null")


class _Fields(msgspec.Struct):
    """The fields that the gateway reads. They stay raw and the rest is skipped, so a large body is cheap to parse."""

    model: msgspec.Raw = ABSENT
    stream: msgspec.Raw = ABSENT
    n: msgspec.Raw = ABSENT
    n_cmpl: msgspec.Raw = ABSENT
    n_predict: msgspec.Raw = ABSENT
    max_tokens: msgspec.Raw = ABSENT
    max_completion_tokens: msgspec.Raw = ABSENT
    max_output_tokens: msgspec.Raw = ABSENT
    messages: msgspec.Raw = ABSENT
    input: msgspec.Raw = ABSENT
    prompt: msgspec.Raw = ABSENT


class _Message(msgspec.Struct):
    role: Any = None
    content: msgspec.Raw = ABSENT


_decode_fields = msgspec.json.Decoder(_Fields).decode


@dataclass
class Params:
    """The parameters of a request that matter for routing and queueing."""

    model: str = ""
    streams: bool = False
    max_tokens: int | None = None
    answers: int = 1
    prompts: int = 1
    is_opaque: bool = False  # the body is not JSON, or is compressed


class Body:
    """A request's body. It counts towards `body_memory_mib` until `release` is called."""

    def __init__(self, memory: Quota, person: str) -> None:
        self.data = bytearray()
        self.size = 0
        self._memory = memory
        self._person = person
        self._reserved = 0
        self._fields = _Fields()

    async def read(self, request: web.BaseRequest, settings: Settings) -> None:
        """Reads the whole body. Raises Refused if it is too large, too slow or malformed."""
        self._reserve(request.content_length or 0, settings)
        content = request.content
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while not content.at_eof():
                self.data += content.read_nowait() or await asyncio.wait_for(content.readany(), READ_TIMEOUT_SECONDS)
                self._reserve(len(self.data), settings)
        except asyncio.TimeoutError:
            raise Refused(refusals.TOO_SLOW) from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError):
            raise Refused(refusals.malformed("its body is not valid HTTP")) from None
        self.size = len(self.data)

    def release(self) -> None:
        self._memory.release(self._person, self._reserved)
        self._reserved = 0
        if len(self.data) > KEEP_BYTES:
            self.data, self._fields = bytearray(), _Fields()

    @property
    def is_in_memory(self) -> bool:
        return len(self.data) == self.size

    def payload(self) -> bytearray | AsyncIterator[memoryview]:
        """Returns the data to send. A large body is released as soon as the server has it."""

        async def chunks() -> AsyncIterator[memoryview]:
            for start in range(0, self.size, CHUNK_BYTES):
                yield memoryview(self.data[start : start + CHUNK_BYTES])
            self.release()

        return self.data if self.size <= KEEP_BYTES else chunks()

    async def parse(self, request: web.BaseRequest) -> Params:
        """Parses the request's parameters from its JSON, form or query. Raises Refused."""
        params, query_model = Params(is_opaque=bool(self.data)), request.query.get("model", "")
        if request.content_type.startswith("multipart/"):
            params.model = await self._model_in_form(request)
        elif self.data and "Content-Encoding" not in request.headers:
            try:
                params = self._parse_json()
            except (msgspec.DecodeError, RecursionError) as error:
                if not query_model:  # the body may name a model other than the default
                    raise Refused(refusals.malformed(error)) from None
        params.model = params.model or query_model
        return params

    def claim(self, params: Params, may_have_media: bool) -> Claim:
        has_media = may_have_media and (self.size > KEEP_BYTES or bool(MEDIA.search(self.data)))
        answers, events = params.answers * params.prompts, 0 if params.streams else None
        return Claim(self.size, params.max_tokens, answers, takes_all=has_media or params.is_opaque, events=events)

    def conversation(self) -> int | None:
        """Returns a hash of the conversation's opening, which is the same for each of its turns."""
        if self.size > 4 * KEEP_BYTES:
            return None
        fields = self._fields
        text = max(fields.messages, fields.input, fields.prompt, key=len)
        with contextlib.suppress(msgspec.DecodeError, StopIteration):
            messages = msgspec.json.decode(text, type=list[_Message])
            first = next(i for i, message in enumerate(messages) if message.role == "user")
            return hash(tuple(bytes(message.content) for message in messages[: first + 1]))
        return hash(bytes(memoryview(text)[:PREFIX_BYTES]))

    def as_text(self) -> str:
        """Returns the JSON much as a chat template would write it, which never has fewer tokens than the prompt."""
        return json.dumps(json.loads(self.data), ensure_ascii=False)

    def _reserve(self, size: int, settings: Settings) -> None:
        if size > settings.max_body_mib << 20:
            raise Refused(refusals.too_large(settings.max_body_mib))
        if size > self._reserved:
            if not self._memory.take(self._person, settings.body_memory_mib << 20, size, replacing=self._reserved):
                raise Refused(refusals.BODY_MEMORY_FULL)
            self._reserved = size

    def _parse_json(self) -> Params:
        start = 3 if self.data.startswith(b"\xef\xbb\xbf") else 0
        fields = self._fields = _decode_fields(memoryview(self.data)[start:])
        raw_limits = (fields.n_predict, fields.max_completion_tokens, fields.max_tokens, fields.max_output_tokens)
        limits = [limit for limit in map(_value, raw_limits) if limit is not None]
        is_limited = limits and all(isinstance(limit, int) and limit > 0 for limit in limits)
        model = _value(fields.model)
        return Params(
            model=model if isinstance(model, str) else "",
            streams=_value(fields.stream) is True,
            max_tokens=max(limits) if is_limited else None,
            answers=max([1, *(count for count in map(_value, (fields.n, fields.n_cmpl)) if isinstance(count, int))]),
            prompts=_count_prompts(fields.prompt),
        )

    async def _model_in_form(self, request: web.BaseRequest) -> str:
        content = aiohttp.StreamReader(request.protocol, limit=self.size + 1)
        for start in range(0, self.size, CHUNK_BYTES):
            content.feed_data(bytes(self.data[start : start + CHUNK_BYTES]))
        content.feed_eof()
        try:
            form = aiohttp.MultipartReader(request.headers, content)
            for _ in range(MAX_FORM_FIELDS):
                part = await form.next()
                if not isinstance(part, aiohttp.BodyPartReader):
                    return ""
                if part.name == "model":
                    return (await part.read())[:MAX_VALUE_BYTES].decode(errors="replace")
        except (ValueError, AssertionError, RuntimeError, aiohttp.http.HttpProcessingError):
            raise Refused(refusals.malformed("its form cannot be read")) from None
        raise Refused(refusals.malformed(f"its form has over {MAX_FORM_FIELDS} fields"))


def _value(field: msgspec.Raw) -> Any:
    """Returns a field's value. If that is too long, returns the start of its text, which matches no name."""
    if field is ABSENT:
        return None
    with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
        return msgspec.json.decode(memoryview(field)[:MAX_VALUE_BYTES])
    return bytes(memoryview(field)[:MAX_VALUE_BYTES]).decode(errors="replace")


def _count_prompts(field: msgspec.Raw) -> int:
    """Returns the number of prompts. A list holds several, unless it contains token IDs."""
    if bytes(memoryview(field)[:1]) != b"[" or len(field) > KEEP_BYTES:
        return 1
    items = msgspec.json.decode(field, type=list[msgspec.Raw])
    return 1 if any(bytes(memoryview(item)[:1]).isdigit() for item in items) else max(1, len(items))
