"""Checks what a model can do, such as tool calls. An update must keep whatever the generation before it could do."""

import json

from llamarig.agent.activation.gate import answers, common_requests, speculation, user_check
from llamarig.agent.activation.gate.outputs import Reader
from llamarig.agent.activation.gate.verdict import CheckFailed, Checks
from llamarig.agent.runtimes.api import Api
from llamarig.protocol import shortcomings
from llamarig.protocol.state import Figures

KNOWN_ANSWER, SEVERAL, SAME_WITH_DRAFTS = "known answer", "several in a row", "same answer with drafts"
# These are too disruptive for a server that has clients, so the results from its own gate are used.
NOT_REPEATED = (shortcomings.LARGE_IMAGE, user_check.NAME)
IN_A_ROW = 5
RECALL_TOKENS = 3000
FILLER = "The river runs past the old mill, and the road follows it down to the sea. "
FILLER_TOKENS = 20
WEATHER = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def checks_for(reader: Reader, slot_context: int | None) -> Checks:
    api = reader.api
    checks = {KNOWN_ANSWER: lambda: answers.check(api), SEVERAL: lambda: _in_a_row(api)}
    if api.spec.gate.kind == "chat":
        recall_tokens = min(RECALL_TOKENS, (slot_context or RECALL_TOKENS) // 2)
        checks |= {
            "second answer": lambda: answers.expect(api, "What is the capital of Japan?", "Tokyo"),
            "long recall": lambda: _recall(api, recall_tokens),
            "tool call": lambda: _call_tool(api),
            "JSON output": lambda: _write_json(api),
        }
    if api.spec.gate.drafts != "no" and reader.tokens:
        checks[SAME_WITH_DRAFTS] = lambda: speculation.check_answer(reader)
    return checks | common_requests.checks_for(api, slot_context)


def is_required(name: str, old: Figures) -> bool:
    """Returns whether an update must pass that check."""
    return name in (KNOWN_ANSWER, SEVERAL) or old.checks.get(name, name == SAME_WITH_DRAFTS)


def _in_a_row(api: Api) -> None:
    for _ in range(IN_A_ROW):
        answers.check(api)


def _recall(api: Api, tokens: int) -> None:
    filler = FILLER * (tokens // FILLER_TOKENS)
    answers.expect(api, f"The secret word is marigold.\n\n{filler}\n\nWhat is the secret word?", "marigold")


def _call_tool(api: Api) -> None:
    options = {"max_tokens": 128, "tools": [{"type": "function", "function": WEATHER}]}
    reply = answers.ask(api, "What is the weather in Paris? Use the tool.", options)
    call = reply.get("choices", 0, "message", "tool_calls", 0, "function") or {}
    if call.get("name") != WEATHER["name"] or not _has_city(call.get("arguments")):
        raise CheckFailed(f"it no longer calls a tool, and said {answers.text_of(reply)[:120]!r}")


def _write_json(api: Api) -> None:
    json_format = {"type": "json_schema", "json_schema": {"name": "place", "schema": WEATHER["parameters"]}}
    reply = answers.ask(api, "Name the capital of France as JSON.", {"max_tokens": 128, "response_format": json_format})
    if not _has_city(reply.get("choices", 0, "message", "content")):
        raise CheckFailed(f"it no longer writes the JSON asked for, and said {answers.text_of(reply)[:120]!r}")


def _has_city(text: str | None) -> bool:
    try:
        return "city" in json.loads(text or "")
    except (ValueError, TypeError):
        return False
