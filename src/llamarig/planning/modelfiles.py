"""Chooses the files of a Hub repository that a model's name refers to, by the rules of `llama-server -hf`."""

import dataclasses
import re
from pathlib import PurePosixPath
from typing import Any

from llamarig.common import gguf
from llamarig.common.errors import InputError, suggest
from llamarig.config.models import ModelRef
from llamarig.config.tables import table
from llamarig.planning.fit.layers import MAX_LAYERS
from llamarig.protocol import convertible
from llamarig.protocol.model_names import quant_in
from llamarig.protocol.pins import PinnedFile

DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
# What marks a file as a model's companion: the projector, or the drafter for a spec-type.
COMPANIONS = {
    "mmproj": re.compile(r"(?i)mmproj[^/]*$"),
    "draft-mtp": re.compile(r"mtp-[^/]*$|(?i:(^|/)mtp/)"),
    "draft-dflash": re.compile(r"dflash-[^/]*$"),
    "draft-eagle3": re.compile(r"eagle3-[^/]*$"),
    "draft-dspark": re.compile(r"dspark-[^/]*$"),
}
NEVER_A_MODEL = re.compile(r"(?i)mmproj[^/]*$|(^|/)mtp/|(^|/)mtp-[^/]*$")


def select(ref: ModelRef, part: str, listing: list[PinnedFile]) -> tuple[list[PinnedFile], str]:
    """Returns the files to download, and the type to convert them to if they are safetensors."""
    ggufs = _first_parts(listing)
    if not ggufs and not ref.file and _has_safetensors(listing):
        return _to_convert(ref, listing)
    if ref.file.endswith("/"):
        inside = [path for path in ggufs if path.startswith(ref.file)]
        if not inside:
            folders = {f"{PurePosixPath(path).parent}/" for path in ggufs if "/" in path}
            raise InputError(f"{ref.repo} has no GGUF in {ref.file}.", suggest(ref.file, folders))
        return _all_parts(ref, _by_quant(ref, part, inside), listing), ""
    if ref.file and ref.file not in {file.path for file in listing}:
        raise InputError(f"{ref.repo} has no file {ref.file}.", suggest(ref.file, ggufs))
    return _all_parts(ref, ref.file or _by_quant(ref, part, ggufs), listing), ""


def all_quants(repository: ModelRef, listing: list[PinnedFile]) -> list[ModelRef]:
    """Returns a reference to each of the repository's quants, by its shortest unambiguous name."""
    ggufs = _first_parts(listing)
    if not ggufs and _has_safetensors(listing):
        return [dataclasses.replace(repository, quant=kind) for kind in convertible.TYPES]
    paths = next((group for group in _candidates("model", ggufs) if group), None)
    if not paths:
        raise InputError(f"{repository.repo} has no GGUF of a model.", "Look for one whose name ends in -GGUF.")
    quants = [quant_in(path) for path in paths]
    return [
        dataclasses.replace(repository, quant=quant)
        if quant and quants.count(quant) == 1
        else dataclasses.replace(repository, file=path)
        for path, quant in zip(paths, quants, strict=True)
    ]


def companions(model: str, listing: list[PinnedFile]) -> dict[str, list[PinnedFile]]:
    """Chooses the model's projector and drafters: of each kind, the nearest by folder, and then by number of bits."""
    folders = PurePosixPath(model).parents
    by_path = {file.path: file for file in listing}

    def folder(path: str) -> PurePosixPath:
        parent = PurePosixPath(path).parent
        return parent.parent if parent.name.lower() == "mtp" else parent

    def distance(path: str) -> tuple[int, bool, int]:
        return folders.index(folder(path)), quant_in(path) != quant_in(model), abs(_bits(path) - _bits(model))

    complete = [path for path in _first_parts(listing) if set(gguf.parts_of(path)) <= set(by_path)]
    by_kind = {}
    for kind, pattern in COMPANIONS.items():
        near = [path for path in complete if pattern.search(path) and folder(path) in folders]
        if near and not pattern.search(model):  # if the model matches too, they are its other quants
            by_kind[kind] = [by_path[path] for path in gguf.parts_of(min(near, key=distance))]
    return by_kind


def _has_safetensors(listing: list[PinnedFile]) -> bool:
    return any(file.path.endswith(".safetensors") for file in listing)


def _first_parts(listing: list[PinnedFile]) -> list[str]:
    """Returns the GGUF files, with only the first part of each split model."""
    return sorted({gguf.parts_of(file.path)[0] for file in listing if file.path.lower().endswith(".gguf")})


def _all_parts(ref: ModelRef, path: str, listing: list[PinnedFile]) -> list[PinnedFile]:
    by_path = {file.path: file for file in listing}
    if missing := [part for part in gguf.parts_of(path) if part not in by_path]:
        raise InputError(f"{ref.repo} lacks {missing[0]}, a part of this model.", "Choose another quant.")
    return [by_path[part] for part in gguf.parts_of(path)]


def _candidates(part: str, ggufs: list[str]) -> list[list[str]]:
    """Returns the files that may be meant, in groups, the likeliest first."""
    projectors = [path for path in ggufs if COMPANIONS["mmproj"].search(path)]
    if part == "mmproj":
        return [projectors]
    weights = [path for path in ggufs if path not in projectors and not _is_calibration_data(path)]
    drafters = [path for path in weights if any(pattern.search(path) for pattern in COMPANIONS.values())]
    models = [path for path in weights if path not in drafters]
    if part == "drafter":
        return [drafters, models]
    return [models, [path for path in drafters if not NEVER_A_MODEL.search(path)]]


def _is_calibration_data(path: str) -> bool:
    return "imatrix" in _name(path).lower() and not quant_in(_name(path))


def _by_quant(ref: ModelRef, part: str, ggufs: list[str]) -> str:
    """Chooses the file with the quant that `ref` names, or with a default one."""
    groups = [files for files in _candidates(part, ggufs) if files]
    default_quants = ["F16"] if part == "mmproj" else DEFAULT_QUANTS
    quants = [ref.quant] if ref.quant else default_quants
    for files in groups:
        for quant in quants:
            matches = _with_quant(quant, files)
            if len(matches) > 1:
                names = ", ".join(f"{ref.repo}/{path}" for path in matches)
                raise InputError(f"{ref} is ambiguous.", f"Name one file: {names}.")
            if matches:
                return matches[0]
        if not ref.quant:
            return files[0]
    available = ", ".join(sorted({quant_in(path) or path for files in groups for path in files}))
    kind = "projector" if part == "mmproj" else "GGUF"
    wanted = f"{ref.quant} {kind}" if ref.quant else kind
    raise InputError(f"{ref.repo} has no {wanted}.", f"It has: {available}." if available else "It has none at all.")


def _with_quant(quant: str, files: list[str]) -> list[str]:
    """Returns the files with that quant. Q4_K_M matches UD-Q4_K_M only if no file has exactly Q4_K_M."""
    if exact := [path for path in files if quant_in(path) == quant]:
        return exact
    mention = re.compile(rf"(^|[-._/]){re.escape(quant)}([-./]|$)", re.IGNORECASE)
    return [path for path in files if mention.search(path)]


def _bits(path: str) -> int:
    digits = re.search(r"\d+", quant_in(path))
    return int(digits[0]) if digits else 0


def _name(path: str) -> str:
    return PurePosixPath(path).name


def _to_convert(ref: ModelRef, listing: list[PinnedFile]) -> tuple[list[PinnedFile], str]:
    kind = ref.quant or convertible.TYPES[0]
    if kind not in convertible.TYPES:
        raise convertible.refusal(ref.repo, f"the converter makes only {', '.join(convertible.TYPES)}")
    weights = re.compile(r"model[^/]*\.safetensors")
    return [file for file in listing if file.path in convertible.FILES or weights.fullmatch(file.path)], kind


def converted_header(config: dict[str, Any], kind: str) -> gguf.Header:
    """Predicts the header that the converter will write, as far as it affects memory."""
    width = config["hidden_size"]
    vocabulary = config["vocab_size"]
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head = config.get("head_dim") or width // heads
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
    attention_rows = 2 * head * (heads + kv_heads)  # Q and its output, K and V
    feed_forward_rows = 3 * config["intermediate_size"]  # gate, up and down
    block = row * (attention_rows + feed_forward_rows)
    sizes = {f"blk.{index}.all.weight": block for index in range(min(config["num_hidden_layers"], MAX_LAYERS))}
    sizes["token_embd.weight"] = row * vocabulary
    if not config.get("tie_word_embeddings"):
        sizes["output.weight"] = row * vocabulary
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in values.items()}
    return gguf.Header(metadata, sizes, [kind])
