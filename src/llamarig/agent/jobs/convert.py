"""Converts a Llama-architecture model with a byte-level BPE vocabulary from safetensors to GGUF."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from llamarig.common import files
from llamarig.protocol import convertible

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def convert(folder: Path, output: Path, kind: str, repo: str) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    convertible.check(config, repo)
    writer = gguf.GGUFWriter(output, "llama", use_temp_file=True)
    writer.add_name(repo.rpartition("/")[2])
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    _add_shape(writer, config)
    _add_vocabulary(writer, folder, config, repo)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": _kv_heads(config)}
    for name, values in tensors(folder):
        if name.endswith("inv_freq"):
            continue
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates the two halves of a head; llama.cpp rotates neighbouring pairs.
            values = values.reshape(count, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        can_be_quantised = values.ndim == 2 and values.shape[1] % 32 == 0
        dtype = gguf.GGMLQuantizationType[kind if can_be_quantised else "F32"]
        if not (target := names.get_name(name, try_suffixes=(".weight", ".bias"))):
            raise convertible.refusal(repo, f"it has the unknown tensor {name}")
        writer.add_tensor(target, gguf.quantize(values, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tensors(folder: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            for name, entry in json.loads(file.read(length)).items():
                if name == "__metadata__" or entry["dtype"] not in _STORED_AS:
                    continue
                start, end = entry["data_offsets"]
                file.seek(8 + length + start)
                values = np.frombuffer(file.read(end - start), _STORED_AS[entry["dtype"]])
                if entry["dtype"] == "BF16":  # the upper half of a float32
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                yield name, values.astype(np.float32, copy=False).reshape(entry["shape"])


def _kv_heads(config: dict[str, Any]) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(_kv_heads(config))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], repo: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(step.get("type") for step in splitter.get("pretokenizers", [splitter]))
    family = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}.get(steps)
    if tokenizer["model"]["type"] != "BPE" or not family:
        raise convertible.refusal(repo, "its tokenizer is not a plain byte-level BPE")
    entries = {number: (token, gguf.TokenType.NORMAL) for token, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        entries[added["id"]] = (added["content"], gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"])
    tokens = [entries.get(i, (f"[PAD{i}]", gguf.TokenType.UNUSED)) for i in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family)
    writer.add_token_list([token for token, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    if "add_bos_token" not in files.read(folder / "tokenizer_config.json") and family == "smollm":
        writer.add_add_bos_token(False)
