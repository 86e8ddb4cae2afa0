"""Which files of a Hub repository a model's name means."""

import re
from pathlib import PurePosixPath
from typing import Any

from llamarig.config.models import ModelRef
from llamarig.config.tables import table
from llamarig.errors import InputError, suggest
from llamarig.host import gguf
from llamarig.host.records import convertible
from llamarig.host.records.pins import PinnedFile

DEFAULT_QUANT = "Q4_K_M"  # as in llama-server's -hf
QUANT = re.compile(r"(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d\w*?|B?F(?:16|32)|MXFP4\w*?))(?=[-./]|$)", re.IGNORECASE)
SIDE_FILE = re.compile(r"mmproj|imatrix|^mtp-", re.IGNORECASE)


def select(ref: ModelRef, part: str, listing: list[PinnedFile]) -> tuple[list[PinnedFile], str]:
    """The files, and the type to convert them to if they are safetensors."""
    by_path = {file.path: file for file in listing}
    ggufs = sorted({gguf.parts_of(path)[0] for path in by_path if path.lower().endswith(".gguf")})
    if not ggufs and not ref.file and any(path.endswith(".safetensors") for path in by_path):
        return _to_convert(ref, listing)
    if ref.file and ref.file not in by_path:
        raise InputError(f"{ref.repo} has no file {ref.file}.", suggest(ref.file, ggufs))
    parts = gguf.parts_of(ref.file or _by_quant(ref, part, ggufs))
    for missing in (path for path in parts if path not in by_path):
        raise InputError(f"{ref.repo} lacks {missing}, a part of this model.", "Choose another quant.")
    return [by_path[path] for path in parts], ""


def _by_quant(ref: ModelRef, part: str, ggufs: list[str]) -> str:
    if part == "mmproj":
        files = [path for path in ggufs if "mmproj" in _name(path).lower()]
    else:
        files = [path for path in ggufs if not SIDE_FILE.search(_name(path))]
    if not ref.quant and len(files) == 1:
        return files[0]
    quant = ref.quant or ("F16" if part == "mmproj" else DEFAULT_QUANT)
    mentions = re.compile(rf"(^|[-._/]){re.escape(quant)}([-./]|$)", re.IGNORECASE)
    found = [path for path in files if _quant(path) == quant] or [path for path in files if mentions.search(path)]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{ref} is ambiguous.", f"Name one file: {', '.join(f'{ref.repo}/{path}' for path in found)}.")
    have = ", ".join(sorted({_quant(path) or path for path in files}))
    kind = "projector" if part == "mmproj" else "GGUF"
    raise InputError(f"{ref.repo} has no {quant} {kind}.", f"It has: {have}." if have else "It has none at all.")


def _name(path: str) -> str:
    return PurePosixPath(path).name


def _quant(path: str) -> str:
    found = QUANT.findall(path)
    return str(found[-1]).upper() if found else ""


def _to_convert(ref: ModelRef, listing: list[PinnedFile]) -> tuple[list[PinnedFile], str]:
    kind = ref.quant or convertible.TYPES[0]
    if kind not in convertible.TYPES:
        raise convertible.refusal(ref.repo, f"the converter makes only {', '.join(convertible.TYPES)}")
    weights = re.compile(r"model[^/]*\.safetensors")
    return [file for file in listing if file.path in convertible.FILES or weights.fullmatch(file.path)], kind


def converted_header(config: dict[str, Any], kind: str) -> gguf.Header:
    """The header that the converter will write, as far as memory is concerned."""
    width, heads, vocabulary = config["hidden_size"], config["num_attention_heads"], config["vocab_size"]
    kv_heads, head = config.get("num_key_value_heads") or heads, config.get("head_dim") or width // heads
    values = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": width,
        "vocab_size": vocabulary,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
    }
    row = int(width * table("memory")["cache_bytes"][kind.lower()] / 128)
    block = row * (2 * head * (heads + kv_heads) + 3 * config["intermediate_size"])
    sizes = {f"blk.{index}": block for index in range(min(config["num_hidden_layers"], 2048))}
    sizes |= dict.fromkeys(["token_embd", *["output"] * (not config.get("tie_word_embeddings"))], row * vocabulary)
    return gguf.Header(
        {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in values.items()}, sizes, [kind]
    )
