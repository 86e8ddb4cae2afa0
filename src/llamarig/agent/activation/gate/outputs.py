"""Records what a server computes for the fixed text: next-token probabilities, or vectors and scores."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from llamarig.agent.activation.gate import answers, sample
from llamarig.agent.activation.gate.verdict import NoAnswer
from llamarig.agent.runtimes.api import Api, Reply, busy_slots
from llamarig.common import commands, wire

TOP_TOKENS = 20
MIN_DEPTH = 8192
MAX_DEPTH = 262_144
CHARACTERS_PER_TOKEN = 5  # an upper bound for this text, in any vocabulary
ANSWER_RESERVE = 232  # tokens of context, for the answers that are timed at depth
STEP_BY_DEPTH = {512: 32, 2048: 64, 4096: 128, 8192: 256, MAX_DEPTH + 1: 512}  # depth -> tokens in each step
SINGLE_STEPS = 24  # tokens that are read one by one, as they are when they are generated
FIRST_SINGLE_STEPS_AT = 256
MAX_SLOTS = 4
SLOT_STEPS = [*range(16, 193, 16), *range(193, 213)]
CLIENT_WAIT_SECONDS = 30
# These options also override any stop words and penalties in the server's own flags.
GREEDY = {
    "temperature": 0,
    "stop": ["never said"],
    "cache_prompt": True,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "dry_multiplier": 0,
}

Distribution = dict[str, float]  # the logarithm of each likely token's probability, by its ID


@dataclass
class Outputs:
    vocabulary: str = ""  # a digest of the text's first tokens
    steps: list[int] = field(default_factory=list)  # the lengths of the prompts, in their order
    text: dict[str, Distribution] = field(default_factory=dict)  # by the prompt's length
    next_tokens: dict[str, str] = field(default_factory=dict)  # by the same key: the token that really follows
    slots: list[dict[str, Distribution]] = field(default_factory=list)  # like `text`, for each parallel slot
    vectors: dict[str, list[float]] = field(default_factory=dict)  # embeddings or scores, by how they were asked for

    @property
    def depth(self) -> int:
        return max(self.steps, default=0)


class Reader:
    """Feeds the fixed text to one llama-server, and records its outputs. They are kept if NoAnswer is raised midway."""

    def __init__(self, api: Api, slots: int | None, context: int | None) -> None:
        self.api = api
        self.outputs = Outputs()
        self.slots = slots or 1
        self.context = context or 0
        self.tokens: list[int] = []
        if api.has_slots and api.spec.gate.generates_text and context:
            text = sample.text(max(min(context, MAX_DEPTH), 2048) * CHARACTERS_PER_TOKEN)
            self.tokens = api.request("/tokenize", {"content": text, "add_special": True}, 60).get("tokens") or []
            self.outputs.vocabulary = wire.digest(self.tokens[:1024])

    def read_for(self, seconds: float, max_seconds: float) -> None:
        """Reads for `seconds`, and for up to `max_seconds` if it takes that to reach MIN_DEPTH."""
        began = time.monotonic()
        max_length = min(self.context - min(ANSWER_RESERVE, self.context // 2), len(self.tokens) - 2)
        for length in _batch_steps(max_length - SINGLE_STEPS):
            self._step(length)
            if length == FIRST_SINGLE_STEPS_AT:
                self._single_steps()
            if time.monotonic() - began > (seconds if length >= MIN_DEPTH else max_seconds):
                break
        if self.outputs.depth not in (0, FIRST_SINGLE_STEPS_AT + SINGLE_STEPS):
            self._single_steps()

    def read_same_steps(self, other: Outputs, deadline: float) -> bool:
        """Sends prompts of the same lengths as in `other`, as far as they fit. Returns False if the time ran out."""
        for length in other.steps:
            if time.monotonic() > deadline:
                return False
            if length < min(self.context, len(self.tokens)) - 2:
                self._step(length)
        return True

    def read_in_slots(self) -> None:
        """Reads several prompts in parallel slots. They go in one request, so that the server batches them together.

        Their lengths differ, which tells the answers apart: some builds, such as 7700, list those in the wrong order.
        """
        count, longest = min(self.slots, MAX_SLOTS), SLOT_STEPS[-1]
        needed = (longest + count) * (count if self.api.spec.shares_context else 1)
        if count < 2 or not self.tokens or self.context <= needed:
            return
        texts = [self.tokens[:1] + self.tokens[(slot + 1) * longest :] for slot in range(count)]
        by_slot: list[dict[str, Distribution]] = [{} for _ in texts]
        for length in SLOT_STEPS:
            options = {"n_probs": TOP_TOKENS, "cache_prompt": length != SLOT_STEPS[0]}
            reply = self.complete([text[: length + slot] for slot, text in enumerate(texts)], **options)
            for answer in (Reply(200, reply.get(index)) for index in range(count)):
                slot = (answer.get("tokens_evaluated") or 0) - length
                if 0 <= slot < count and (distribution := _distribution_in(answer)) is not None:
                    by_slot[slot][str(length)] = distribution
        self.outputs.slots = by_slot

    def read_vectors(self) -> None:
        kind, passages = self.api.spec.gate.kind, sample.passages()
        if kind in ("embedding", "rerank"):
            fetch = _embeddings if kind == "embedding" else _scores
            self.outputs.vectors["in batches"] = fetch(self.api, passages)
            self.outputs.vectors["one by one"] = [value for text in passages for value in fetch(self.api, [text])]

    def next_token(self, prompt: list[int], cached: bool = True) -> Distribution | None:
        return _distribution_in(self.complete(prompt, n_probs=TOP_TOKENS, cache_prompt=cached))

    def complete(self, prompt: list[int] | list[list[int]], **options: Any) -> Reply:
        """Posts a completion. In a shared context a long prompt would fail a client's too, so it waits for clients."""
        may_collide = self.slots > 1 and self.api.spec.shares_context and len(prompt) > self.context / 4
        if may_collide and not commands.wait_until(lambda: not busy_slots(self.api.slots()), CLIENT_WAIT_SECONDS, 0.2):
            raise NoAnswer("its clients left it no room for a long prompt")
        return answers.post(self.api, "/completion", {"prompt": prompt, "n_predict": 1, **GREEDY, **options})

    def _step(self, length: int) -> None:
        """Records the next-token probabilities at that length. Prompts only grow, so any kind of cache reuses them."""
        distribution = self.next_token(self.tokens[:length], cached=bool(self.outputs.steps))
        self.outputs.steps.append(length)
        if distribution is not None:
            self.outputs.text[str(length)] = distribution
            self.outputs.next_tokens[str(length)] = str(self.tokens[length])

    def _single_steps(self) -> None:
        for _ in range(SINGLE_STEPS):
            self._step(self.outputs.depth + 1)


def _batch_steps(longest: int) -> Iterator[int]:
    length = 0
    while length < MAX_DEPTH:
        length += next(size for depth, size in STEP_BY_DEPTH.items() if length < depth)
        if length > longest:
            return
        yield length


def _distribution_in(reply: Reply) -> Distribution | None:
    """Returns the first token's probabilities without NaN (null), or None if it has none, as for half a character."""
    top = reply.get("completion_probabilities", 0, "top_logprobs")
    if not top:
        return None
    return {str(token["id"]): round(token["logprob"], 4) for token in top if token["logprob"] is not None}


def _embeddings(api: Api, texts: list[str]) -> list[float]:
    items = answers.post(api, "/v1/embeddings", {"input": texts}).get("data") or []
    return [round(value or 0, 6) for item in items for value in item["embedding"]]


def _scores(api: Api, texts: list[str]) -> list[float]:
    scores = []
    for query in ("Why does bread rise?", "How do I count words?"):
        results = answers.post(api, "/v1/rerank", {"query": query, "documents": texts}).get("results") or []
        scores += [item["relevance_score"] or 0 for item in sorted(results, key=lambda item: item["index"])]
    return scores
