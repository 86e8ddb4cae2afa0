"""Questions with known answers, for each kind of model."""

import math
import re
import zlib
from collections.abc import Mapping
from typing import Any

from llamarig.agent.activation.gate.verdict import NoAnswer, Unresponsive, WrongOutput
from llamarig.agent.runtimes.api import REFUSED, SILENT, Api, Reply

QUESTIONS = {"chat": "What is the capital of France?", "completion": "The capital of France is"}
ANSWER = "Paris"
RANKED = {
    "What colour are bananas?": "Ripe bananas are yellow.",
    "What is the capital of France?": "Paris is the capital of France.",
    "When does the train leave?": "The train leaves at noon.",
}
TOKEN_BUDGETS = (32, 2048)  # the second is for a model that thinks even when it is told not to
ADVICE = "Check the model, the flags and the build. If the answer is fine, set the role's gate.prompt and gate.expect."

Options = Mapping[str, Any]


def check(api: Api, options: Options | None = None) -> None:
    """Asks the test question, with `options` in the request. Raises CheckFailed unless the answer is right."""
    gate = api.spec.gate
    if gate.kind == "embedding":
        _check_embedding(api)
    elif gate.kind == "rerank":
        _check_ranking(api)
    elif gate.generates_text and gate.prompt:
        expect(api, gate.prompt, gate.expect, options)
    elif gate.generates_text:
        expect(api, QUESTIONS[gate.kind], gate.expect or ANSWER, options)


def expect(api: Api, prompt: str, answer: str, options: Options | None = None) -> None:
    for budget in TOKEN_BUDGETS:
        reply = ask(api, prompt, {"max_tokens": budget, **(options or {})})
        text = text_of(reply)
        if is_degenerate(text):
            raise WrongOutput(f"its answer is degenerate: {text[:120]!r}", ADVICE)
        if answer.casefold() in text.casefold():
            return
        if reply.get("choices", 0, "finish_reason") != "length" or not _is_thinking(reply):
            break
    raise WrongOutput(f"asked {prompt[-80:]!r}, it said {text[:120]!r}, without {answer!r}", ADVICE)


def ask(api: Api, prompt: str, options: Options) -> Reply:
    body = {"temperature": 0, "seed": 1, **options}
    if api.spec.gate.kind == "completion":
        return post(api, "/v1/completions", {"prompt": prompt, **body})
    body |= {"messages": [{"role": "user", "content": prompt}], "chat_template_kwargs": {"enable_thinking": False}}
    return post(api, "/v1/chat/completions", body)


def text_of(reply: Reply) -> str:
    paths = (("message", "reasoning_content"), ("message", "reasoning"), ("message", "content"), ("text",))
    texts = [reply.get("choices", 0, *path) for path in paths]
    return "".join(text for text in texts if isinstance(text, str))


def is_degenerate(text: str) -> bool:
    """Returns whether the text has no words, repeats itself over and over, or is undecodable."""
    has_no_word = not re.search(r"\w", text)
    is_undecodable = text.count("\ufffd") > 3
    stutters = bool(re.search(r"(\S.{0,11}?)\1{15}", text, re.DOTALL))
    loops = len(text) > 200 and len(zlib.compress(text.encode(errors="replace"))) < len(text) / 10
    return has_no_word or is_undecodable or stutters or loops


def _is_thinking(reply: Reply) -> bool:
    message = reply.get("choices", 0, "message") or {}
    return bool(message.get("reasoning_content") or message.get("reasoning") or "<think" in text_of(reply))


def post(api: Api, path: str, body: Options) -> Reply:
    reply = api.request(path, {"model": api.spec.name, **body}, api.spec.gate.timeout)
    if reply.status == SILENT:
        raise Unresponsive(f"it gave no answer in {api.spec.gate.timeout:g} s")
    if reply.status == REFUSED:
        raise Unresponsive("it dropped the connection")
    if not reply.ok:
        message = str(reply.get("error", "message") or reply.body)
        raise NoAnswer(f"{path} answered {reply.status}: {message[:200]}")
    return reply


def _check_embedding(api: Api) -> None:
    texts = ["A cat sits on the mat.", "A kitten sits on the rug.", "Interest rates rose by two percent in March."]
    reply = post(api, "/v1/embeddings", {"input": texts})
    cat, kitten, rates = (reply.get("data", index, "embedding") or [] for index in range(3))
    tells_apart = _cosine(cat, kitten) > _cosine(cat, rates)  # false for NaN too
    if not tells_apart:
        raise WrongOutput(
            "its embeddings do not tell related sentences from unrelated ones", "Check the model and `pooling`."
        )


def _cosine(left: list[Any], right: list[Any]) -> float:
    try:
        product = float(sum(a * b for a, b in zip(left, right, strict=True)))
        return product / (math.hypot(*left) * math.hypot(*right))
    except (TypeError, ValueError, ZeroDivisionError):  # NaN arrives as null
        return math.nan


def _check_ranking(api: Api) -> None:
    """Checks that each document ranks first for its own query, which random scores would hardly achieve."""
    documents = list(RANKED.values())
    for expected, query in enumerate(RANKED):
        results = post(api, "/v1/rerank", {"query": query, "documents": documents}).get("results") or []
        scores = {result.get("index"): result.get("relevance_score") or 0 for result in results}
        others = [score for index, score in scores.items() if index != expected]
        if len(scores) != len(documents) or max(others) >= scores.get(expected, 0):
            raise WrongOutput(
                "it does not rank the document with the answer first", "Check that the model is a reranker."
            )
