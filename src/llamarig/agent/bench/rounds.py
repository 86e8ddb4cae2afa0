"""Sends one round of concurrent requests, and computes its figures."""

import contextlib
import statistics
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from llamarig.agent.bench import prompts, stream
from llamarig.agent.runtimes.api import Api
from llamarig.agent.system import nvidia
from llamarig.protocol.measurements import Shape

POWER_SECONDS = 0.5


def warm_up(api: Api) -> None:
    stream.chat(api, prompts.generate(api, "prose", 32), 8)


def measure(api: Api, shape: Shape, follow_up: bool = True) -> dict[str, float]:
    """Runs one round, and returns its figures by name. Rates are totals over all of its requests."""
    texts = [prompts.generate(api, shape.kind, shape.depth + shape.prompt) for _ in range(shape.concurrency)]
    with _sampling_watts(api) as watts, ThreadPoolExecutor(shape.concurrency) as pool:
        replies = list(pool.map(lambda text: stream.chat(api, text, shape.output), texts))
    began = min(reply.began for reply in replies)
    ended = max(reply.last for reply in replies)
    firsts = [reply.first for reply in replies]
    tokens = sum(reply.tokens for reply in replies)
    figures = {
        "ttft_ms": 1000 * statistics.fmean(reply.first - reply.began for reply in replies),
        "prefill_per_second": sum(reply.prompt_tokens for reply in replies) / (max(firsts) - began),
        "overall_per_second": tokens / (ended - began),
    }
    if ended > min(firsts):
        generated = tokens - len(replies)  # the first of each came with the prefill
        figures["generated_per_second"] = generated / (ended - min(firsts))
    if drafted := sum(reply.drafted for reply in replies):
        figures["draft_acceptance"] = sum(reply.accepted for reply in replies) / drafted
    if watts:
        figures["watts"] = statistics.fmean(watts)
    if follow_up and shape.concurrency == 1:
        cached = stream.chat(api, f"{texts[0]} Be brief.", 1, cached=True)
        figures["cache_gain"] = (replies[0].first - began) / (cached.first - cached.began)
    return figures


@contextlib.contextmanager
def _sampling_watts(api: Api) -> Iterator[list[float]]:
    samples: list[float] = []
    done = threading.Event()

    def sample() -> None:
        while (watts := nvidia.watts()) is not None:
            samples.append(watts)
            if done.wait(POWER_SECONDS):
                return

    if api.spec.backend == "cuda":
        threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()
