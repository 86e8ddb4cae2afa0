"""Reads a request's body within the limits, and finds what it asks for."""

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
from llamarig.agent.gateway.keys import Shares
from llamarig.agent.gateway.refusals import Refused
from llamarig.agent.gateway.token_budget import Claim
from llamarig.protocol.gateway import Settings

SILENCE_SECONDS = 50
PIECE = 256 << 10
KEPT = 1 << 20  # a body up to this size stays in memory until its answer ends, to be counted or sent again
MOST_FIELDS = 256  # of a form
LONGEST_VALUE = 1024  # bytes, of a name or a number
OPENING_BYTES = 512  # of a plain prompt, by which its conversation is known
MEDIA = re.compile(rb'"(?:image|image_url|input_image|input_audio|input_video|multimodal_data)"')
ABSENT = msgspec.Raw(b"null")


class _Fields(msgspec.Struct):
    """The rest is skipped and these stay text, so a large body costs no memory and little time."""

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
class Asked:
    model: str = ""
    streams: bool = False
    max_tokens: int | None = None
    answers: int = 1
    prompts: int = 1
    is_opaque: bool = False  # it is no JSON, or is compressed


class Body:
    """It counts towards `body_memory_mib` until `release`."""

    def __init__(self, memory: Shares, person: str) -> None:
        self.data = bytearray()
        self.size = 0
        self._memory = memory
        self._person = person
        self._reserved = 0
        self._fields = _Fields()

    async def read(self, request: web.BaseRequest, settings: Settings) -> None:
        """Raises Refused."""
        self._reserve(request.content_length or 0, settings)
        content = request.content
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while not content.at_eof():
                self.data += content.read_nowait() or await asyncio.wait_for(content.readany(), SILENCE_SECONDS)
                self._reserve(len(self.data), settings)
        except asyncio.TimeoutError:
            raise Refused(refusals.TOO_SLOW) from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError):
            raise Refused(refusals.malformed("its body is not valid HTTP")) from None
        self.size = len(self.data)

    def release(self) -> None:
        self._memory.give_back(self._person, self._reserved)
        self._reserved = 0
        if len(self.data) > KEPT:
            self.data, self._fields = bytearray(), _Fields()

    @property
    def is_at_hand(self) -> bool:
        return len(self.data) == self.size

    def payload(self) -> bytearray | AsyncIterator[memoryview]:
        """Returns what to send. A large one is let go as soon as the server has it."""

        async def in_pieces() -> AsyncIterator[memoryview]:
            for start in range(0, self.size, PIECE):
                yield memoryview(self.data[start : start + PIECE])
            self.release()

        return self.data if self.size <= KEPT else in_pieces()

    async def parse(self, request: web.BaseRequest) -> Asked:
        """Raises Refused."""
        asked, in_query = Asked(is_opaque=bool(self.data)), request.query.get("model", "")
        if request.content_type.startswith("multipart/"):
            asked.model = await self._model_in_form(request)
        elif self.data and "Content-Encoding" not in request.headers:
            try:
                asked = self._in_json()
            except (msgspec.DecodeError, RecursionError) as error:
                if not in_query:  # it may well name another model than the default
                    raise Refused(refusals.malformed(error)) from None
        asked.model = asked.model or in_query
        return asked

    def claim(self, asked: Asked, may_have_media: bool) -> Claim:
        has_media = may_have_media and (self.size > KEPT or bool(MEDIA.search(self.data)))
        answers, events = asked.answers * asked.prompts, 0 if asked.streams else None
        return Claim(self.size, asked.max_tokens, answers, takes_all=has_media or asked.is_opaque, events=events)

    def conversation(self) -> int | None:
        """Returns a number that is the same for each turn of one conversation: that of its opening."""
        if self.size > 4 * KEPT:
            return None
        fields = self._fields
        text = max(fields.messages, fields.input, fields.prompt, key=len)
        with contextlib.suppress(msgspec.DecodeError, StopIteration):
            messages = msgspec.json.decode(text, type=list[_Message])
            first = next(at for at, message in enumerate(messages) if message.role == "user")
            return hash(tuple(bytes(message.content) for message in messages[: first + 1]))
        return hash(bytes(memoryview(text)[:OPENING_BYTES]))

    def as_text(self) -> str:
        """Returns its JSON much as a chat template would write it out, which is never fewer tokens than the prompt."""
        return json.dumps(json.loads(self.data), ensure_ascii=False)

    def _reserve(self, size: int, settings: Settings) -> None:
        if size > settings.max_body_mib << 20:
            raise Refused(refusals.too_large(settings.max_body_mib))
        if size > self._reserved:
            if not self._memory.take(self._person, settings.body_memory_mib << 20, size, replacing=self._reserved):
                raise Refused(refusals.BODY_MEMORY_FULL)
            self._reserved = size

    def _in_json(self) -> Asked:
        start = 3 if self.data.startswith(b"\xef\xbb\xbf") else 0
        fields = self._fields = _decode_fields(memoryview(self.data)[start:])
        limits = (fields.n_predict, fields.max_completion_tokens, fields.max_tokens, fields.max_output_tokens)
        given = [limit for limit in map(_value, limits) if limit is not None]
        is_limited = given and all(isinstance(limit, int) and limit > 0 for limit in given)
        model = _value(fields.model)
        return Asked(
            model=model if isinstance(model, str) else "",
            streams=_value(fields.stream) is True,
            max_tokens=max(given) if is_limited else None,
            answers=max([1, *(count for count in map(_value, (fields.n, fields.n_cmpl)) if isinstance(count, int))]),
            prompts=_count_prompts(fields.prompt),
        )

    async def _model_in_form(self, request: web.BaseRequest) -> str:
        content = aiohttp.StreamReader(request.protocol, limit=self.size + 1)
        for start in range(0, self.size, PIECE):
            content.feed_data(bytes(self.data[start : start + PIECE]))
        content.feed_eof()
        try:
            form = aiohttp.MultipartReader(request.headers, content)
            for _ in range(MOST_FIELDS):
                part = await form.next()
                if not isinstance(part, aiohttp.BodyPartReader):
                    return ""
                if part.name == "model":
                    return (await part.read())[:LONGEST_VALUE].decode(errors="replace")
        except (ValueError, AssertionError, RuntimeError, aiohttp.http.HttpProcessingError):
            raise Refused(refusals.malformed("its form cannot be read")) from None
        raise Refused(refusals.malformed(f"its form has over {MOST_FIELDS} fields"))


def _value(field: msgspec.Raw) -> Any:
    """Returns a short field's value, or else its beginning, which is the name of nothing."""
    if field is ABSENT:
        return None
    with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
        return msgspec.json.decode(memoryview(field)[:LONGEST_VALUE])
    return bytes(memoryview(field)[:LONGEST_VALUE]).decode(errors="replace")


def _count_prompts(field: msgspec.Raw) -> int:
    """A list is several prompts, unless it has tokens in it."""
    if bytes(memoryview(field)[:1]) != b"[" or len(field) > KEPT:
        return 1
    items = msgspec.json.decode(field, type=list[msgspec.Raw])
    return 1 if any(bytes(memoryview(item)[:1]).isdigit() for item in items) else max(1, len(items))
