"""GGUF files written by the `gguf` package: bare headers, and small real encoders."""

import json

import gguf
import numpy as np

from harness import parts
from llamarig.agent.jobs import convert


def write(path, architecture, values=(), tensors=(), tokens=0):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in dict(values).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    if tokens:
        writer.add_token_list([f"token{number}" for number in range(tokens)])
    for name, count in dict(tensors).items():
        writer.add_tensor(name, np.zeros(count, np.float32))
    return _finish(writer, path)


def split(source, folder, stem):
    parts.run(parts.server().with_name("llama-gguf-split"), "--split-max-size", "80M", source, folder / stem)
    return sorted(folder.glob(f"{stem}-0*.gguf"))


def encoder(repo):
    """A BERT model, for the gates of embedding and reranking models."""
    return parts.cached(
        parts.PARTS / f"{repo.rpartition('/')[2]}.gguf", lambda staged: _convert(parts.snapshot(repo), staged)
    )


def _convert(folder, path):
    config, writer = json.loads((folder / "config.json").read_text()), gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    words = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(
        [word if word[0] + word[-1] == "[]" else word[2:] if word[:2] == "##" else f"\u2581{word}" for word in words]
    )
    writer.add_token_type_count(config["type_vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    ranks = "Classification" in config["architectures"][0]
    for name, values in convert.tensors(folder):
        stem, _, ending = name.removeprefix("bert.").rpartition(".")
        target = {"pooler.dense": "cls" * ranks, "classifier": "cls.output"}.get(stem, names.get_name(stem))
        if target:
            writer.add_tensor(f"{target}.{ending}", np.array(values))
    _finish(writer, path)


def _finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
