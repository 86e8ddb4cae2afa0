"""Measures a server from its own host, where neither the network nor a firewall is in the way."""

import time
from concurrent.futures import ThreadPoolExecutor

from llamarig.agent import runtimes
from llamarig.agent.bench import prompts, rounds, stream
from llamarig.agent.jobs.context import Context
from llamarig.agent.runtimes.api import Api
from llamarig.common.errors import RigError
from llamarig.protocol.measurements import Benchmark, Fill, Measured, Row

FILL_OUTPUT = 16
SAMPLE_TOKENS = 64  # the length of the prompt that measures how many tokens the chat template adds
TEMPLATE_TOKENS = 128  # room for the chat template and the question


def run(context: Context, work: Benchmark) -> None:
    state = context.rig.state()
    api = runtimes.runtime_for(context.rig, state.services[work.service].current.spec).api()
    rounds.warm_up(api)
    slots, slot_context = api.slots_and_context()
    measured = context.status.measured = Measured([Row(shape) for shape in work.shapes])
    for row in measured.rows:
        shape = row.shape
        needed = shape.depth + shape.prompt + shape.output + TEMPLATE_TOKENS
        if api.spec.shares_context:
            needed *= min(shape.concurrency, slots or 1)
        if slot_context and needed > slot_context:
            row.skipped = f"it needs {needed} tokens of context, and there are {slot_context}"
            continue
        context.phase(f"{shape.kind} at depth {shape.depth}, {shape.concurrency} at once", work.repeats)
        for repeat in range(work.repeats):
            for name, value in rounds.measure(api, shape).items():
                row.samples.setdefault(name, []).append(value)
            context.advance(repeat + 1)
    if work.fill:
        if not (slots and slot_context):
            raise RigError(f"{work.service} does not say how large its context is.", "Run without --fill.")
        context.phase("filling the context")
        measured.fill = _fill(api, 1 if api.spec.shares_context else slots, slot_context)


def _fill(api: Api, slots: int, slot_context: int) -> Fill:
    """Fills that many slots at once to nearly their whole context. Raises RigError if the server fails at it."""
    overhead = stream.chat(api, prompts.generate(api, "prose", SAMPLE_TOKENS), 1).prompt_tokens - SAMPLE_TOKENS
    texts = [prompts.generate(api, "prose", slot_context - overhead - 2 * FILL_OUTPUT) for _ in range(slots)]
    began = time.monotonic()
    try:
        with ThreadPoolExecutor(slots) as pool:
            replies = list(pool.map(lambda text: stream.chat(api, text, FILL_OUTPUT), texts))
    except RigError as error:
        raise RigError(f"The whole context is not usable. {error.cause}", "See `why`, and lower ctx-size.") from None
    tokens = min(reply.prompt_tokens + reply.tokens for reply in replies)
    return Fill(slots=slots, tokens=tokens, context=slot_context, seconds=time.monotonic() - began)
