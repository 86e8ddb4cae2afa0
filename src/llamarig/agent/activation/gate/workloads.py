"""The requests by which a server's speed is measured."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.activation.gate import answers, sample
from llamarig.agent.activation.gate.outputs import MAX_SLOTS, Reader
from llamarig.agent.runtimes.api import Api
from llamarig.common.background import Background
from llamarig.protocol.state import GENERATING

# A completion's prompt ends in mid-sentence, since some builds ignore ignore_eos and one token is too few to time.
STORIES = {"chat": "Write a story about {}.", "completion": "This is the story of {}. Once upon a"}
STORY_TOKENS, SHORT_TOKENS = 64, 32
CHARACTERS_PER_TOKEN = 3  # a lower bound for the sample text, in any vocabulary
FORCING_BIAS = 100  # a logit bias that forces its token


@dataclass(frozen=True)
class Workload:
    name: str  # under which its speed is stored
    wording: str  # worded to follow "it is 30% slower"
    run: Callable[[], int]  # returns the number of tokens that count for the speed
    prepare: Callable[[], object] = lambda: None  # is not timed


def workloads_for(reader: Reader, prompt_tokens: int, depth: int, at_once: int) -> list[Workload]:
    """Returns the workloads for that server. The one at depth comes first, while its prompt is still cached."""
    api = reader.api
    if not api.spec.gate.asks_a_question:
        return []
    if not api.spec.gate.generates_text:
        return [Workload("input tokens/s", "at reading its input", lambda: _read_passages(api))]
    workloads = []
    if 0 < depth < reader.context - 2 * SHORT_TOKENS and depth < len(reader.tokens):
        deep = _DeepAnswers(reader, depth)
        workloads.append(Workload("tokens/s at depth", f"at generating after {depth:,} tokens", deep.answer, deep.read))
    workloads.append(Workload(GENERATING, "at generating", lambda: _generate_story(api, STORY_TOKENS)))
    workloads.append(Workload("prompt tokens/s", "at reading a long prompt", lambda: _read_prompt(api, prompt_tokens)))
    if (count := min(at_once, MAX_SLOTS)) > 1:
        name, wording = f"tokens/s, {count} at once", f"with {count} requests at once"
        workloads.append(Workload(name, wording, lambda: _generate_stories(api, count)))
    return workloads


def _generate_story(api: Api, tokens: int, subject: str = "a lighthouse") -> int:
    prompt = STORIES[api.spec.gate.kind].format(subject)
    reply = answers.ask(api, prompt, {"max_tokens": tokens, "ignore_eos": True})
    return int(reply.get("usage", "completion_tokens") or 0)


def _generate_stories(api: Api, count: int) -> int:
    stories = [Background(_generate_story, api, SHORT_TOKENS, f"{index + 2} sailors") for index in range(count)]
    return sum(story.result() for story in stories)


def _read_prompt(api: Api, tokens: int) -> int:
    """Sends an uncached prompt, and returns its length. If the cache cannot be turned off, the first line is random.

    That trick does not suit llama-server, which would first copy the last prompt to cache-ram: slow beside a fast card.
    """
    first_line = "" if api.has_slots else f"{uuid.uuid4().hex[:8]}\n"
    prompt = first_line + sample.text(tokens * CHARACTERS_PER_TOKEN)
    reply = answers.ask(api, prompt, {"max_tokens": 1, **api.cache_options(False)})
    return int(reply.get("usage", "prompt_tokens") or 0)


def _read_passages(api: Api) -> int:
    if api.spec.gate.kind == "rerank":
        reply = answers.post(api, "/v1/rerank", {"query": "Why does bread rise?", "documents": sample.passages()})
    else:
        reply = answers.post(api, "/v1/embeddings", {"input": sample.passages()})
    return int(reply.get("usage", "prompt_tokens") or 0)


class _DeepAnswers:
    """Generates answers one after another behind a long prompt, since not every kind of cache can be rolled back.

    Each answer repeats one token, so both builds do the same work, even if a drafter guesses the answer.
    """

    def __init__(self, reader: Reader, depth: int) -> None:
        self._reader = reader
        self._start = self._prompt = reader.tokens[: depth + 1]
        self._token = reader.tokens[1]

    def read(self) -> None:
        if len(self._prompt) + SHORT_TOKENS + 2 >= self._reader.context:
            self._prompt = self._start
        self._reader.complete(self._prompt)

    def answer(self) -> int:
        prompt = [*self._prompt, self._token]
        reply = self._reader.complete(prompt, n_predict=SHORT_TOKENS, logit_bias=[[self._token, FORCING_BIAS]])
        self._prompt = prompt + [self._token] * SHORT_TOKENS
        return int(reply.get("tokens_predicted") or 0)
