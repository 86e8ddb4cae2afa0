"""Asks a llama-server what only it can tell of a request: its prompt's tokens, and what it made for one that left."""

import asyncio
from collections.abc import Callable
from typing import Any

import aiohttp

from llamarig.agent.gateway.replicas import LiveReplica
from llamarig.agent.gateway.servers import Servers
from llamarig.agent.gateway.tokens import Tokens

# A server looks for a client that has left once a second, and each question about its slots puts that off.
LOOK_AFTER_SECONDS = (0.1, 1.2, 1.2, 2.5)
FIRST_LOOK_SECONDS = 1  # it answers between two batches, and goes on generating until then
FAILURES = (aiohttp.ClientError, OSError, asyncio.TimeoutError, LookupError, TypeError, AttributeError, ValueError)


async def count_tokens(servers: Servers, replica: LiveReplica, text: str) -> int | None:
    try:
        return len((await servers.ask(replica, "/tokenize", {"content": text}))[1]["tokens"])
    except FAILURES:
        return None


async def cancel(servers: Servers, replica: LiveReplica, hang_up: Callable[[], object]) -> Tokens | None:
    """Hangs up on a request, and waits until its slot is free. Returns what was made for it, if that can be told.

    Its slot is the one that stops working.
    """
    try:
        try:
            before = await asyncio.wait_for(_slots(servers, replica), FIRST_LOOK_SECONDS)
        finally:
            hang_up()
        working = {number: slot for number, slot in before.items() if slot.get("is_processing")}
        for seconds in LOOK_AFTER_SECONDS if working else ():
            await asyncio.sleep(seconds)
            now = await _slots(servers, replica)
            replaced = [slot for number, slot in working.items() if now[number]["id_task"] != slot["id_task"]]
            idle = [(slot, now[number]) for number, slot in working.items() if not now[number]["is_processing"]]
            if replaced or idle:
                return _tokens(*idle[0]) if len(idle) == 1 and not replaced else None
        if len(working) == 1:  # it has not noticed yet, as when others ask about its slots all the time
            ((number, slot),) = working.items()
            return _tokens(slot, now[number])
    except FAILURES:
        pass
    return None


async def _slots(servers: Servers, replica: LiveReplica) -> dict[int, Any]:
    return {slot["id"]: slot for slot in (await servers.ask(replica, "/slots"))[1]}


def _tokens(earlier: dict[str, Any], later: dict[str, Any]) -> Tokens:
    """Older builds do not list the prompt, and newer ones forget their figures when the slot is released."""

    def most(figure: Callable[[dict[str, Any]], int]) -> int:
        return max(int(figure(earlier)), int(figure(later)))

    def decoded(slot: dict[str, Any]) -> int:
        state = slot["next_token"]
        return int((state[0] if isinstance(state, list) else state)["n_decoded"])

    if "n_prompt_tokens_cache" not in earlier:
        return Tokens(None, None, most(decoded))
    cached = most(lambda slot: slot["n_prompt_tokens_cache"])
    return Tokens(cached + most(lambda slot: slot["n_prompt_tokens_processed"]), cached, most(decoded))
