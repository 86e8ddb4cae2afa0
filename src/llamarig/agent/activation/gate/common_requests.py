"""Checks the common kinds of request that the test question does not cover, such as images and long inputs."""

import base64
import struct
import zlib
from pathlib import Path

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.verdict import CheckFailed, Checks, DiagnosedFailure, run_check
from llamarig.agent.runtimes.api import Api
from llamarig.agent.system.processes import Process
from llamarig.common import commands
from llamarig.protocol import shortcomings
from llamarig.protocol.state import Figures

SMALL_IMAGE = (64, 64)
PHOTO = (4032, 3024)  # as a phone takes it. Some builds crash only on an image of more tokens than their ubatch-size
MAX_INPUT = 8192  # tokens; more would take minutes on a CPU
TEMPLATE_SHARE = 0.1
EXIT_SECONDS = 3
DEFAULT_UBATCH = 512
SAVED_TOKENS, CHECK_FILE = 48, "check.bin"


def checks_for(api: Api, slot_context: int | None) -> Checks:
    kind = api.spec.gate.kind
    checks: Checks = {}
    if kind == "chat":
        checks[shortcomings.LATE_SYSTEM] = lambda: _late_system_message(api)
    if kind == "chat" and api.takes_images():
        checks[shortcomings.IMAGE] = lambda: _send_image(api, *SMALL_IMAGE)
    if kind in ("embedding", "rerank") and slot_context:
        checks[shortcomings.LONG_INPUT] = lambda: _long_input(api, min(slot_context, MAX_INPUT))
    if api.spec.prompt_folder and api.spec.gate.generates_text:
        checks[shortcomings.SAVED_PROMPT] = lambda: _saved_prompt(api)
    return checks


def check(api: Api, new: Figures, old: Figures | None) -> list[str]:
    """Runs the checks, and returns warnings. Raises CheckFailed if images fail, or a check that `old` passed."""
    warnings = []
    for name, run in checks_for(api, new.slot_context).items():
        try:
            run_check(new, name, run)
        except CheckFailed as failure:
            if name == shortcomings.IMAGE or (old and old.checks.get(name)):
                raise CheckFailed(f"it fails the {name} check: {failure}", shortcomings.REMEDIES[name]) from None
            warnings.append(f"{api.spec.name}: {shortcomings.CAUSES[name]} {shortcomings.REMEDIES[name]}")
    return warnings


def check_photo(api: Api, server: Process, new: Figures, old: Figures | None) -> list[str]:
    """Sends a large image, and returns warnings. Raises CheckFailed if the server dies, or fails where `old` passed."""
    name = shortcomings.LARGE_IMAGE
    if not new.checks.get(shortcomings.IMAGE):
        return []
    try:
        run_check(new, name, lambda: _send_image(api, *PHOTO))
    except CheckFailed as failure:
        has_died = commands.wait_until(lambda: not server.alive, EXIT_SECONDS)
        if has_died or (old and old.checks.get(name)):
            cause = "it died of an image as large as a phone's photo" if has_died else f"it fails on a photo: {failure}"
            raise DiagnosedFailure(cause, shortcomings.REMEDIES[name]) from None
        return [f"{api.spec.name}: {shortcomings.CAUSES[name]} {shortcomings.REMEDIES[name]}"]
    return []


def send_full_batch(api: Api, server: Process, slot_context: int | None) -> bool:
    """Sends a full batch, to allocate scratch memory. Returns whether it worked. Raises CheckFailed on a crash."""
    ubatch = api.spec.flags.get("--ubatch-size", "")
    tokens = min(int(ubatch) if ubatch.isdigit() else DEFAULT_UBATCH, int((slot_context or 0) * (1 - TEMPLATE_SHARE)))
    try:
        answers.post(api, "/completion", {"prompt": " ".join(["a"] * tokens), "n_predict": 1, "cache_prompt": False})
    except CheckFailed:
        if commands.wait_until(lambda: not server.alive, EXIT_SECONDS):
            raise CheckFailed(f"it died of a prompt of {tokens} tokens") from None
        return False
    return True


def _late_system_message(api: Api) -> None:
    turns = [("system", "Be kind."), ("user", "Hello."), ("system", "Be brief."), ("user", "Hello again.")]
    messages = [{"role": role, "content": text} for role, text in turns]
    answers.post(api, "/v1/chat/completions", {"messages": messages, "max_tokens": 1})


def _saved_prompt(api: Api) -> None:
    """Checks that a restored slot is reused. A server may report success, and still read the whole prompt again."""

    def tokens_read(suffix: str) -> int:
        body = {"prompt": f"{'a ' * SAVED_TOKENS}{suffix}", "n_predict": 2, "id_slot": 0, "cache_prompt": True}
        return int(answers.post(api, "/completion", body).get("timings", "prompt_n") or 0)

    tokens_read("one")
    try:
        for action in ("save", "erase", "restore"):
            if not (reply := api.slot_action(0, action, CHECK_FILE)).ok:
                raise CheckFailed(f"it cannot {action} a slot: {reply.get('error', 'message')}")
    finally:
        Path(api.spec.prompt_folder, CHECK_FILE).unlink(missing_ok=True)
    if tokens_read("two") > SAVED_TOKENS / 2:
        raise CheckFailed("it reads a restored prompt again")


def _send_image(api: Api, width: int, height: int) -> None:
    picture = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(red_png(width, height)).decode()}"},
    }
    content = [picture, {"type": "text", "text": "What colour is this?"}]
    answers.post(api, "/v1/chat/completions", {"messages": [{"role": "user", "content": content}], "max_tokens": 8})


def red_png(width: int, height: int) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # eight bits each of red, green and blue
    rows = (b"\0" + b"\xff\0\0" * width) * height
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def _long_input(api: Api, context: int) -> None:
    text = " ".join(["a"] * int(context * (1 - TEMPLATE_SHARE)))  # one token each, in any vocabulary
    if api.spec.gate.kind == "rerank":
        answers.post(api, "/v1/rerank", {"query": "a", "documents": [text]})
    else:
        answers.post(api, "/v1/embeddings", {"input": text})
