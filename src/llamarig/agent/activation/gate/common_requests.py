"""Requests that users send and that a plain question does not try."""

import base64
import struct
import zlib
from pathlib import Path

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.verdict import Checks, Explained, Wrong, record
from llamarig.agent.runtimes.api import Api
from llamarig.agent.system.processes import Process
from llamarig.common import commands
from llamarig.protocol import shortcomings
from llamarig.protocol.state import Figures

SMALL_IMAGE = (64, 64)
PHOTO = (4032, 3024)  # as a phone takes it. Some builds crash only on an image of more tokens than their ubatch-size
LONGEST_INPUT = 8192  # tokens; more would take minutes on a CPU
LEFT_FOR_TEMPLATE = 0.1
DYING_SECONDS = 3
USUAL_UBATCH = 512
SAVED_TOKENS, CHECK_FILE = 48, "check.bin"


def checks_for(api: Api, slot_context: int | None) -> Checks:
    kind = api.spec.gate.kind
    found: Checks = {}
    if kind == "chat":
        found[shortcomings.LATE_SYSTEM] = lambda: _late_system_message(api)
    if kind == "chat" and api.takes_images():
        found[shortcomings.IMAGE] = lambda: _show_image(api, *SMALL_IMAGE)
    if kind in ("embedding", "rerank") and slot_context:
        found[shortcomings.LONG_INPUT] = lambda: _long_input(api, min(slot_context, LONGEST_INPUT))
    if api.spec.prompt_folder and api.spec.gate.generates_text:
        found[shortcomings.SAVED_PROMPT] = lambda: _saved_prompt(api)
    return found


def check(api: Api, new: Figures, old: Figures | None) -> list[str]:
    """Returns warnings. Raises Wrong for a service that cannot read its images, and for what an update would lose."""
    warnings = []
    for name, attempt in checks_for(api, new.slot_context).items():
        try:
            record(new, name, attempt)
        except Wrong as wrong:
            if name == shortcomings.IMAGE or (old and old.checks.get(name)):
                raise Wrong(f"it fails the {name} check: {wrong}", shortcomings.REMEDIES[name]) from None
            warnings.append(f"{api.spec.name}: {shortcomings.CAUSES[name]} {shortcomings.REMEDIES[name]}")
    return warnings


def check_photo(api: Api, server: Process, new: Figures, old: Figures | None) -> list[str]:
    """Returns warnings. Raises Wrong if the server dies of it, or if the one before it could take it."""
    name = shortcomings.LARGE_IMAGE
    if not new.checks.get(shortcomings.IMAGE):
        return []
    try:
        record(new, name, lambda: _show_image(api, *PHOTO))
    except Wrong as wrong:
        has_died = commands.wait_until(lambda: not server.alive, DYING_SECONDS)
        if has_died or (old and old.checks.get(name)):
            what = "it died of an image as large as a phone's photo" if has_died else f"it fails on a photo: {wrong}"
            raise Explained(what, shortcomings.REMEDIES[name]) from None
        return [f"{api.spec.name}: {shortcomings.CAUSES[name]} {shortcomings.REMEDIES[name]}"]
    return []


def read_a_whole_batch(api: Api, server: Process, slot_context: int | None) -> bool:
    """Has it take the scratch memory that prompts need. Returns whether it did, and raises Wrong if it dies of that."""
    ubatch = api.spec.flags.get("--ubatch-size", "")
    tokens = min(int(ubatch) if ubatch.isdigit() else USUAL_UBATCH, int((slot_context or 0) * (1 - LEFT_FOR_TEMPLATE)))
    try:
        answers.post(api, "/completion", {"prompt": " ".join(["a"] * tokens), "n_predict": 1, "cache_prompt": False})
    except Wrong:
        if commands.wait_until(lambda: not server.alive, DYING_SECONDS):
            raise Wrong(f"it died of a prompt of {tokens} tokens") from None
        return False
    return True


def _late_system_message(api: Api) -> None:
    turns = [("system", "Be kind."), ("user", "Hello."), ("system", "Be brief."), ("user", "Hello again.")]
    messages = [{"role": role, "content": text} for role, text in turns]
    answers.post(api, "/v1/chat/completions", {"messages": messages, "max_tokens": 1})


def _saved_prompt(api: Api) -> None:
    """A server may say that it has restored a slot, and still read the whole prompt again."""

    def tokens_read(ending: str) -> int:
        body = {"prompt": f"{'a ' * SAVED_TOKENS}{ending}", "n_predict": 2, "id_slot": 0, "cache_prompt": True}
        return int(answers.post(api, "/completion", body).get("timings", "prompt_n") or 0)

    tokens_read("one")
    try:
        for action in ("save", "erase", "restore"):
            if not (reply := api.slot_action(0, action, CHECK_FILE)).ok:
                raise Wrong(f"it cannot {action} a slot: {reply.get('error', 'message')}")
    finally:
        Path(api.spec.prompt_folder, CHECK_FILE).unlink(missing_ok=True)
    if tokens_read("two") > SAVED_TOKENS / 2:
        raise Wrong("it reads a restored prompt again")


def _show_image(api: Api, width: int, height: int) -> None:
    picture = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(red_png(width, height)).decode()}"},
    }
    content = [picture, {"type": "text", "text": "What colour is this?"}]
    answers.post(api, "/v1/chat/completions", {"messages": [{"role": "user", "content": content}], "max_tokens": 8})


def red_png(width: int, height: int) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    shape = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # eight bits each of red, green and blue
    rows = (b"\0" + b"\xff\0\0" * width) * height
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", shape) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def _long_input(api: Api, context: int) -> None:
    text = " ".join(["a"] * int(context * (1 - LEFT_FOR_TEMPLATE)))  # one token each, in any vocabulary
    if api.spec.gate.kind == "rerank":
        answers.post(api, "/v1/rerank", {"query": "a", "documents": [text]})
    else:
        answers.post(api, "/v1/embeddings", {"input": text})
