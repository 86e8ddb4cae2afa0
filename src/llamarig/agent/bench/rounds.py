"""One round of requests at once, and its figures."""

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
    stream.chat(api, prompts.sized(api, "prose", 32), 8)


def measure(api: Api, shape: Shape, follow_up: bool = True) -> dict[str, float]:
    """Rates are of all the requests together."""
    texts = [prompts.sized(api, shape.kind, shape.depth + shape.prompt) for _ in range(shape.concurrency)]
    with _power(api) as watts, ThreadPoolExecutor(shape.concurrency) as pool:
        replies = list(pool.map(lambda text: stream.chat(api, text, shape.output), texts))
    began = min(each.began for each in replies)
    ended = max(each.last for each in replies)
    firsts = [each.first for each in replies]
    tokens = sum(each.tokens for each in replies)
    figures = {
        "ttft_ms": 1000 * statistics.fmean(each.first - each.began for each in replies),
        "prefill_per_second": sum(each.prompt_tokens for each in replies) / (max(firsts) - began),
        "overall_per_second": tokens / (ended - began),
    }
    if ended > min(firsts):
        generated = tokens - len(replies)  # the first of each came with the prefill
        figures["generated_per_second"] = generated / (ended - min(firsts))
    if drafted := sum(each.drafted for each in replies):
        figures["draft_acceptance"] = sum(each.accepted for each in replies) / drafted
    if watts:
        figures["watts"] = statistics.fmean(watts)
    if follow_up and shape.concurrency == 1:
        again = stream.chat(api, f"{texts[0]} Be brief.", 1, cached=True)
        figures["cache_gain"] = (replies[0].first - began) / (again.first - again.began)
    return figures


@contextlib.contextmanager
def _power(api: Api) -> Iterator[list[float]]:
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
