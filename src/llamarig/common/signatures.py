"""Recognises known failures in a log, by the table in signatures.json."""

import functools
import pkgutil
import re
from dataclasses import dataclass

from llamarig.common import wire

WORK = re.compile(r"\bslot +\w+:|eval time|kv cache rm|prompt processing|n_decoded|tokens/s|tokens per second")

POLLED = r"\S*/(?:health|slots|props|models|metrics)"
NOISE = re.compile(
    "|".join(
        [
            r"^\s*$",
            r"all slots are idle",
            r"process_single_task\] slot data",  # ik_llama.cpp
            rf'status=200 method="GET" path="{POLLED}"',  # ik_llama.cpp
            rf"request: GET {POLLED} \S+ 200",  # llama.cpp, until early 2026
            rf'"GET {POLLED} HTTP/1.1" 200',  # vLLM and SGLang
            # llamarig tries each port without a key. For a client's request, another line follows.
            r"(?i:unauthorized): Invalid API Key",
            r"request: POST \S*/v1/chat/completions (?:127\.0\.0\.1|::1|172\.\d+\.0\.1) 401",  # from the host itself
        ]
    )
)


@dataclass(frozen=True)
class Signature:
    name: str
    pattern: str
    cause: str
    remedy: str
    source: str
    fatal: bool = False  # the server may stay alive after this, but will not answer again


@functools.cache
def table() -> dict[str, Signature]:
    text = pkgutil.get_data("llamarig.common", "signatures.json") or b""
    return {signature.name: signature for signature in wire.loads(list[Signature], text)}


def match(log: str) -> Signature | None:
    """Returns the first signature that the log matches. The table puts causes before their symptoms."""
    return next((signature for signature in table().values() if re.search(signature.pattern, log)), None)


def matched_text(log: str) -> str:
    """Returns the text in the log that matches the first known failure, or ""."""
    matches = (re.search(signature.pattern, log) for signature in table().values())
    return next((words[0] for words in matches if words), "")


def shows(name: str, log: str) -> bool:
    """Returns whether the log matches the signature of that name."""
    return bool(re.search(table()[name].pattern, log))
