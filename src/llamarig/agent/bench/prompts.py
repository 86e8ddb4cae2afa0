"""Generates prose and code of any length. No two prompts are alike, so neither caching nor n-grams skew a result."""

import random
from collections.abc import Callable

from llamarig.agent.runtimes.api import Api

CHARACTERS_PER_TOKEN = 4  # for a server that cannot tokenize
MIN_PIECE_TOKENS = 12

PEOPLE = [
    "the ferryman",
    "a young surveyor",
    "the miller's daughter",
    "an old clockmaker",
    "the harbour pilot",
    "a tired nurse",
]
VERBS = ["mended", "carried", "doubted", "measured", "sold", "remembered", "buried", "sketched", "borrowed", "found"]
THINGS = [
    "a brass compass",
    "the last letter",
    "two sacks of barley",
    "a map of the marsh",
    "the broken gate",
    "a green lantern",
]
TIMES = [
    "before the frost",
    "while the town slept",
    "after the fair",
    "at low tide",
    "in the second winter",
    "against all advice",
]
ENDINGS = [
    "and nobody thanked them",
    "though it rained for days",
    "because the road was closed",
    "as the bells began",
    "without a word",
]
NOUNS = ["order", "sensor", "invoice", "route", "ticket", "batch", "account", "frame", "parcel", "session"]
FIELDS = ["size", "price", "weight", "age", "score", "count", "depth", "rank"]
FUNCTIONS = [
    "def total_{a}({n}s):\n    return sum({n}.{a} for {n} in {n}s if {n}.{b} > {k})\n\n",
    "def group_by_{a}({n}s):\n    groups = {{}}\n    for {n} in {n}s:\n"
    "        groups.setdefault({n}.{a} // {k}, []).append({n})\n    return groups\n\n",
    "def check_{n}({n}):\n    if {n}.{a} < {k}:\n        raise ValueError('{a} is too small')\n    return {n}.{b}\n\n",
    "class {N}Queue:\n    def __init__(self, limit={k}):\n        self.{n}s = []\n        self.max_{a} = limit\n\n",
]
QUESTIONS = {
    "prose": "\n\nThose were notes. Write a long, new short story about {who} and {what}.",
    "code": "\n\nThat was old code. Write a new Python module that parses, validates and stores {noun}s, with tests.",
}


def generate(api: Api, kind: str, tokens: int) -> str:
    """Returns a random prompt of that kind and about that many tokens, which ends with a question."""
    rng = random.Random()
    question = QUESTIONS[kind].format(who=rng.choice(PEOPLE), what=rng.choice(THINGS), noun=rng.choice(NOUNS))
    pieces = [PIECES[kind](rng) for _ in range(tokens // MIN_PIECE_TOKENS + 1)]
    text = f"# {rng.randrange(10**6)}\n" + "".join(pieces)
    text_tokens, question_tokens = _tokenize(api, text), _tokenize(api, question)
    if not (text_tokens and question_tokens):
        return text[: max(1, tokens * CHARACTERS_PER_TOKEN - len(question))] + question
    head = text_tokens[: max(1, tokens - len(question_tokens))]
    return str(api.request("/detokenize", {"tokens": head}, 60).get("content")) + question


def _tokenize(api: Api, text: str) -> list[int]:
    return api.request("/tokenize", {"content": text}, 60).get("tokens") or []


def _sentence(rng: random.Random) -> str:
    person, verb, thing, when, ending = map(rng.choice, (PEOPLE, VERBS, THINGS, TIMES, ENDINGS))
    return f"{when.capitalize()}, {person} {verb} {thing}, {ending}. "


def _function(rng: random.Random) -> str:
    noun = rng.choice(NOUNS)
    first, second = rng.sample(FIELDS, 2)
    return rng.choice(FUNCTIONS).format(n=noun, N=noun.title(), a=first, b=second, k=rng.randrange(2, 500))


PIECES: dict[str, Callable[[random.Random], str]] = {"prose": _sentence, "code": _function}
