"""Asks a llama-server for token counts: of a prompt, and of what it generated for a client that left."""

import asyncio
from collections.abc import Callable
from typing import Any

import aiohttp

from llamarig.agent.gateway.replicas import LiveReplica
from llamarig.agent.gateway.servers import Servers
from llamarig.agent.gateway.tokens import Tokens

# A server checks for a disconnected client once a second, and each request for /slots postpones that check.
POLL_DELAYS = (0.1, 1.2, 1.2, 2.5)
FIRST_POLL_SECONDS = 1  # a server answers between two batches, and goes on generating until then
FAILURES = (aiohttp.ClientError, OSError, asyncio.TimeoutError, LookupError, TypeError, AttributeError, ValueError)


async def count_tokens(servers: Servers, replica: LiveReplica, text: str) -> int | None:
    try:
        return len((await servers.ask(replica, "/tokenize", {"content": text}))[1]["tokens"])
    except FAILURES:
        return None


async def cancel(servers: Servers, replica: LiveReplica, disconnect: Callable[[], object]) -> Tokens | None:
    """Disconnects a request, and waits until its slot is free. Returns its token counts, if they can be determined.

    The request's slot is the one that stops working.
    """
    try:
        try:
            before = await asyncio.wait_for(_slots(servers, replica), FIRST_POLL_SECONDS)
        finally:
            disconnect()
        working = {number: slot for number, slot in before.items() if slot.get("is_processing")}
        for seconds in POLL_DELAYS if working else ():
            await asyncio.sleep(seconds)
            now = await _slots(servers, replica)
            replaced = [slot for number, slot in working.items() if now[number]["id_task"] != slot["id_task"]]
            idle = [(slot, now[number]) for number, slot in working.items() if not now[number]["is_processing"]]
            if replaced or idle:
                return _tokens(*idle[0]) if len(idle) == 1 and not replaced else None
        if len(working) == 1:  # the server has not noticed yet, as when others keep polling /slots
            ((number, slot),) = working.items()
            return _tokens(slot, now[number])
    except FAILURES:
        pass
    return None


async def _slots(servers: Servers, replica: LiveReplica) -> dict[int, Any]:
    return {slot["id"]: slot for slot in (await servers.ask(replica, "/slots"))[1]}


def _tokens(earlier: dict[str, Any], later: dict[str, Any]) -> Tokens:
    """Combines two readings of a slot. Older builds omit the prompt; newer ones reset their figures on release."""

    def larger(figure: Callable[[dict[str, Any]], int]) -> int:
        return max(int(figure(earlier)), int(figure(later)))

    def decoded(slot: dict[str, Any]) -> int:
        state = slot["next_token"]
        return int((state[0] if isinstance(state, list) else state)["n_decoded"])

    if "n_prompt_tokens_cache" not in earlier:
        return Tokens(None, None, larger(decoded))
    cached = larger(lambda slot: slot["n_prompt_tokens_cache"])
    return Tokens(cached + larger(lambda slot: slot["n_prompt_tokens_processed"]), cached, larger(decoded))
