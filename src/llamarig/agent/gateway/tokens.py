"""Reads the server's own token counts from an answer as it is relayed. Only numbers are kept."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

import msgspec

MAX_BUFFER_BYTES = 16 << 20  # for a whole answer, or for one event
END_BYTES = 4096  # kept from each end of a larger answer
USAGE = re.compile(rb'"usage":\s*(\{(?:[^{}]|\{[^{}]*\})*\})')
COUNTS_OR_ERROR = re.compile(rb'"(?:usage|timings|error)": ?\{')  # within a JSON string, every quote is escaped


class _Choice(msgspec.Struct):
    finish_reason: Any = None


class _Part(msgspec.Struct):
    """An answer, one of its results, or an event."""

    type: Any = None
    stop: Any = None
    error: Any = None
    usage: dict[str, Any] | None = None
    timings: dict[str, Any] | None = None
    choices: list[_Choice] | None = None
    message: "_Part | str | None" = None  # Anthropic's first event
    response: "_Part | None" = None  # the last event of the Responses API


_decode = msgspec.json.Decoder(_Part | list[_Part]).decode


@dataclass(frozen=True)
class Tokens:
    prompt: int | None  # including the cached tokens
    cached: int | None
    completion: int
    seconds: float = 0  # for the completion, if the server reports it


class Meter:
    def __init__(self, is_stream: bool, is_anthropic: bool, prompts: int = 1) -> None:
        self.events = 0
        self.has_error = False
        self.is_between_events = True
        self._is_stream = is_stream
        self._is_anthropic = is_anthropic
        self._prompts = prompts
        self._unread = bytearray()
        self._is_truncated = False
        self._usage: dict[str, Any] = {}
        self._has_final_usage = False
        self._results: list[dict[str, Any]] = []  # the timings of each finished result

    def feed(self, chunk: bytes) -> None:
        if not self._is_stream:
            self._unread += chunk
            if self._is_truncated or len(self._unread) > MAX_BUFFER_BYTES:
                self._is_truncated = True
                del self._unread[END_BYTES:-END_BYTES]
            return
        self.is_between_events = chunk.endswith((b"\n\n", b"\r\n\r\n"))
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            lines = bytes(self._unread) + lines
            self._unread.clear()
            self.events += lines.count(b"\ndata:") + lines.startswith(b"data:")
            self.has_error = self.has_error or b"\nevent: error" in b"\n" + lines
            for line in lines.split(b"\n") if COUNTS_OR_ERROR.search(lines) else ():
                if line.startswith(b"data:") and COUNTS_OR_ERROR.search(line):
                    self._read(line[len(b"data:") :])
        if len(self._unread) < MAX_BUFFER_BYTES:
            self._unread += rest

    def result(self) -> Tokens | None:
        """Returns the token counts, or None if the answer lacked any of them."""
        if not self._is_stream:
            unread, self._unread = self._unread, bytearray()
            if not self._is_truncated:
                self._read(unread)
            elif usage := USAGE.search(unread):
                self._read(b'{"usage": %s}' % usage[1])
        with contextlib.suppress(TypeError, KeyError, AttributeError):  # another image may answer with any JSON
            if self._has_final_usage and len(self._results) < 2:
                return self._from_usage()
            if self._results:
                return self._from_timings()
        return None

    def _read(self, text: bytes | bytearray) -> None:
        try:
            decoded = _decode(text)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return
        for part in decoded if isinstance(decoded, list) else [decoded]:
            self.has_error = self.has_error or (self._is_stream and bool(part.error))
            if isinstance(part.message, _Part):
                self._usage |= part.message.usage or {}
            usage = part.usage or (part.response and part.response.usage)
            if not self._is_stream and self._counts_only_first_choice(part):
                continue
            if usage:
                self._usage |= {name: value for name, value in usage.items() if value is not None}
                self._has_final_usage = True
            # With timings_per_token, each event has them.
            is_partial = part.stop is False or any(not choice.finish_reason for choice in part.choices or ())
            if part.timings and not (is_partial and self._is_stream):
                self._results.append(part.timings)

    def _counts_only_first_choice(self, part: _Part) -> bool:
        """Returns whether usage misses later choices. llama-server omits their prompts, and old builds their output."""
        if len(part.choices or ()) < 2 or not (part.timings and part.usage):
            return False
        return self._prompts > 1 or part.usage.get("completion_tokens") == part.timings.get("predicted_n")

    def _from_usage(self) -> Tokens:
        usage, timings = self._usage, self._results[0] if self._results else {}
        prompt = usage["prompt_tokens"] if "prompt_tokens" in usage else usage["input_tokens"]
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        cached = details.get("cached_tokens") or max(0, timings.get("cache_n", 0))
        if self._is_anthropic:  # Anthropic's input_tokens excludes cached tokens
            cached = usage.get("cache_read_input_tokens", 0)
            prompt += cached + usage.get("cache_creation_input_tokens", 0)
        completion = usage.get("completion_tokens", usage.get("output_tokens", 0))
        return Tokens(_count(prompt), _count(cached), _count(completion), timings.get("predicted_ms", 0) / 1000)

    def _from_timings(self) -> Tokens:
        """Computes the counts from the timings, which llama-server sends even if the client asked for no usage."""
        cached = sum(max(0, timings.get("cache_n", 0)) for timings in self._results)
        fresh, completion = (sum(timings[name] for timings in self._results) for name in ("prompt_n", "predicted_n"))
        seconds = max(timings.get("predicted_ms", 0) for timings in self._results) / 1000
        return Tokens(_count(fresh + cached), _count(cached), _count(completion), seconds)


def _count(count: object) -> int:
    if not (isinstance(count, int) and 0 <= count < 1 << 40):
        raise TypeError("that is no count of tokens")
    return count
