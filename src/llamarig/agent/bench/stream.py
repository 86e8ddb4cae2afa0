"""Sends one streamed chat request, and times its chunks."""

import http.client
import json
import time
from dataclasses import dataclass

from llamarig.agent.runtimes.api import Api, Reply
from llamarig.common.errors import RigError

TIMEOUT_SECONDS = 3600  # a server sends nothing during a long prefill


@dataclass
class Streamed:
    began: float
    first: float = 0
    last: float = 0
    tokens: int = 0  # as the server counts them, since speculation puts several in a chunk
    prompt_tokens: int = 0
    drafted: int = 0
    accepted: int = 0


def chat(api: Api, prompt: str, tokens: int, cached: bool = False) -> Streamed:
    body = {
        "model": api.spec.name,
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        "ignore_eos": True,
        **api.cache_options(cached),
    }
    streamed = Streamed(time.monotonic())
    try:
        with api.open("/v1/chat/completions", body, TIMEOUT_SECONDS) as response:
            if response.status != 200:
                detail = response.read(300).decode(errors="replace")
                raise RigError(f"{api.spec.name} answered {response.status}: {detail}")
            for line in response:
                if line.startswith(b"data: {"):
                    _add_chunk(streamed, Reply(200, json.loads(line.removeprefix(b"data: "))))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise RigError(f"{api.spec.name} broke off an answer ({error}).", "See `why`.") from None
    if not (streamed.first and streamed.tokens):
        raise RigError(f"{api.spec.name} ended a stream without an answer or its token count.", "See `logs`.")
    return streamed


def _add_chunk(streamed: Streamed, chunk: Reply) -> None:
    now = time.monotonic()
    choice = chunk.get("choices", 0) or {}
    if error := chunk.get("error"):
        raise ValueError(error.get("message") if isinstance(error, dict) else error)
    if any(value for key, value in (choice.get("delta") or {}).items() if key != "role"):
        streamed.first = streamed.first or now
        streamed.last = now
    elif choice.get("finish_reason") and not streamed.first:  # nothing printable
        streamed.first = streamed.last = now
    streamed.tokens = chunk.get("usage", "completion_tokens") or streamed.tokens
    streamed.prompt_tokens = chunk.get("usage", "prompt_tokens") or streamed.prompt_tokens
    streamed.drafted = chunk.get("timings", "draft_n") or streamed.drafted
    streamed.accepted = chunk.get("timings", "draft_n_accepted") or streamed.accepted
