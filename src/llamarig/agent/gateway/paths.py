"""The routes that the gateway passes on to a server. None of them changes a server, or shows others' prompts."""

from dataclasses import dataclass
from typing import Literal

UNDER_V1 = (
    "audio/speech",
    "audio/transcriptions",
    "audio/translations",
    "chat/completions",
    "completions",
    "embeddings",
    "messages",
    "rerank",
    "reranking",
    "responses",
    "systemone",
)
NATIVE = (
    "audio/speech",
    "audio/transcriptions",
    "chat/completions",
    "completion",
    "completions",
    "embedding",
    "embeddings",
    "infill",
    "rerank",
    "reranking",
    "responses",
    "tts",
)
WITHOUT_INFERENCE = (
    "apply-template",
    "chat/completions/input_tokens",
    "detokenize",
    "responses/input_tokens",
    "tokenize",
    "v1/chat/completions/input_tokens",
    "v1/messages/count_tokens",
    "v1/responses/input_tokens",
)
READ_ONLY = ("lora-adapters", "props")
GENERATING = ("completion", "completions", "infill", "messages", "responses")  # matched against a path's last part

Api = Literal["openai", "responses", "anthropic"]  # the format of a stream's events


@dataclass(frozen=True)
class Endpoint:
    method: str
    takes_a_slot: bool
    generates: bool = False
    api: Api = "openai"


def _inference_endpoint(path: str) -> Endpoint:
    last = path.rpartition("/")[2]
    apis: dict[str, Api] = {"messages": "anthropic", "responses": "responses"}
    return Endpoint("POST", takes_a_slot=True, generates=last in GENERATING, api=apis.get(last, "openai"))


PATHS = {
    **{f"/v1/{path}": _inference_endpoint(path) for path in UNDER_V1},
    **{f"/{path}": _inference_endpoint(path) for path in NATIVE},
    **{f"/{path}": Endpoint("POST", takes_a_slot=False) for path in WITHOUT_INFERENCE},
    **{f"/{path}": Endpoint("GET", takes_a_slot=False) for path in READ_ONLY},
}
