"""Hollow models: a real header and real shapes, with the weights a hole in the file.

The hyper-parameters are those that public load logs print. Tensor types are mixed to reach a file's published size.
"""

import hashlib
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np

from harness import parts

TYPES = gguf.GGMLQuantizationType
LADDER = [TYPES.Q2_K, TYPES.Q3_K, TYPES.Q4_K, TYPES.Q5_K, TYPES.Q6_K, TYPES.Q8_0, TYPES.BF16, TYPES.F32]
QWEN_VOCABULARY = 248320


@dataclass
class Shape:
    architecture: str
    values: dict
    tensors: dict = field(default_factory=dict)  # in ggml's order of dimensions
    vocabulary: int = 0

    def add(self, prefix, tensors):
        for name, size in tensors.items():
            whole = name.endswith(("bias", "scale", "ssm_a", "ssm_d", "weight.1"))
            self.tensors[f"{prefix}{name}{'' if whole else '.weight'}"] = size


def _text_model(architecture, layers, width, heads, kv_heads, head, vocabulary, more, tied=False):
    values = {
        "block_count": layers,
        "context_length": 262144,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    shape = Shape(architecture, values | more, vocabulary=vocabulary)
    shape.add("", {"token_embd": (width, vocabulary), "output_norm": (width,)})
    shape.add("", {} if tied else {"output": (width, vocabulary)})
    return shape


def _attention(width, heads, kv_heads, head, gated=False):
    return {
        "attn_norm": (width,),
        "attn_q": (width, heads * head * (2 if gated else 1)),
        "attn_k": (width, kv_heads * head),
        "attn_v": (width, kv_heads * head),
        "attn_output": (heads * head, width),
        "attn_q_norm": (head,),
        "attn_k_norm": (head,),
    }


def _feed_forward(width, hidden, ending="", experts=()):
    inwards, outwards = (width, hidden, *experts), (hidden, width, *experts)
    return {f"ffn_gate{ending}": inwards, f"ffn_up{ending}": inwards, f"ffn_down{ending}": outwards}


def _experts(width, hidden, count):
    return {"ffn_gate_inp": (width, count), **_feed_forward(width, hidden, "_exps", (count,))}


def _expert_values(count, hidden):
    return {"expert_count": count, "expert_used_count": 8, "expert_feed_forward_length": hidden}


def smollm2():
    """SmolLM2-135M."""
    shape = _text_model("llama", 30, 576, 9, 3, 64, 49152, {"feed_forward_length": 1536}, tied=True)
    attention = {
        name: size for name, size in _attention(576, 9, 3, 64).items() if not name.endswith(("q_norm", "k_norm"))
    }
    for layer in range(30):
        shape.add(f"blk.{layer}.", attention | _feed_forward(576, 1536) | {"ffn_norm": (576,)})
    return shape


def qwen3(moe=False):
    """Qwen3-32B or Qwen3-30B-A3B, which conda-forge's CUDA builds are new enough for."""
    layers, width, heads, kv_heads, hidden = (48, 2048, 32, 4, 768) if moe else (64, 5120, 64, 8, 25600)
    more = {"feed_forward_length": hidden} | (_expert_values(128, hidden) if moe else {})
    shape = _text_model("qwen3moe" if moe else "qwen3", layers, width, heads, kv_heads, 128, 151936, more)
    for layer in range(layers):
        shape.add(f"blk.{layer}.", _attention(width, heads, kv_heads, 128) | {"ffn_norm": (width,)})
        shape.add(f"blk.{layer}.", _experts(width, hidden, 128) if moe else _feed_forward(width, hidden))
    return shape


def qwen36(moe=False, mtp=False):
    """Qwen3.6-27B or Qwen3.6-35B-A3B: three recurrent layers to each one with attention."""
    layers, width, heads, kv_heads, rank = (40, 2048, 16, 2, 32) if moe else (64, 5120, 24, 4, 48)
    inner, mixed = rank * 128, rank * 128 + 2 * 16 * 128
    more = {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": rank}
    more |= {"ssm.inner_size": inner, "full_attention_interval": 4}
    more |= {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
    more |= {"nextn_predict_layers": 1} if mtp else {}
    if moe:
        more |= _expert_values(256, 512) | {"expert_shared_feed_forward_length": 512}
        feed = _experts(width, 512, 256) | _feed_forward(width, 512, "_shexp") | {"ffn_gate_inp_shexp": (width,)}
    else:
        more |= {"feed_forward_length": 17408}
        feed = _feed_forward(width, 17408)
    recurrent = {"attn_norm": (width,), "attn_qkv": (width, mixed), "attn_gate": (width, inner)}
    recurrent |= {"ssm_conv1d": (4, mixed), "ssm_dt.bias": (rank,), "ssm_a": (rank,), "ssm_norm": (128,)}
    recurrent |= {"ssm_beta": (width, rank), "ssm_alpha": (width, rank), "ssm_out": (inner, width)}
    architecture = "qwen35moe" if moe else "qwen35"
    shape = _text_model(architecture, layers + mtp, width, heads, kv_heads, 256, QWEN_VOCABULARY, more)
    for layer in range(layers + mtp):
        attends = layer % 4 == 3 or layer == layers
        shape.add(f"blk.{layer}.", _attention(width, heads, kv_heads, 256, gated=True) if attends else recurrent)
        shape.add(f"blk.{layer}.", feed | {"post_attention_norm": (width,)})
    if mtp:
        norms = dict.fromkeys(("enorm", "hnorm", "shared_head_norm"), (width,))
        shape.add(f"blk.{layers}.nextn.", {"eh_proj": (2 * width, width), **norms})
    return shape


def gemma4():
    """Gemma 4 26B-A4B: five layers with a sliding window to each one without."""
    width, slides, kv_heads = 2816, ([True] * 5 + [False]) * 5, [8, 8, 8, 8, 8, 2] * 5
    more = _expert_values(128, 704) | {"feed_forward_length": 2112, "embedding_length_per_layer_input": 0}
    more |= {"attention.sliding_window": 1024, "attention.sliding_window_pattern": slides}
    more |= {"attention.key_length_swa": 256, "attention.value_length_swa": 256, "attention.shared_kv_layers": 0}
    shape = _text_model("gemma4", 30, width, 16, kv_heads, 512, 262144, more, tied=True)
    shape.add("", {"rope_freqs": (256,)})
    norms = ["post_attention_norm", "ffn_norm", "post_ffw_norm", "post_ffw_norm_1", "post_ffw_norm_2", "pre_ffw_norm_2"]
    for layer in range(30):
        shape.add(f"blk.{layer}.", _attention(width, 16, kv_heads[layer], 256 if slides[layer] else 512))
        shape.add(f"blk.{layer}.", _feed_forward(width, 2112) | _experts(width, 704, 128))
        shape.add(f"blk.{layer}.", dict.fromkeys([*norms, "ffn_gate_inp.scale"], (width,)))
    return shape


def deepseek2():
    """GLM-4.7-Flash, whose cache holds one compressed latent for each token."""
    width, heads = 2048, 20
    more = _expert_values(64, 1536) | {"expert_used_count": 4, "expert_shared_count": 1, "expert_weights_scale": 1.8}
    more |= {"feed_forward_length": 10240, "leading_dense_block_count": 1, "rope.dimension_count": 64}
    more |= {"attention.q_lora_rank": 768, "attention.kv_lora_rank": 512, "attention.value_length": 512}
    more |= {"attention.key_length_mla": 256, "attention.value_length_mla": 256}
    shape = _text_model("deepseek2", 47, width, heads, 1, 576, 154880, more)
    attention = {"attn_norm": (width,), "attn_q_a_norm": (768,), "attn_kv_a_norm": (512,), "ffn_norm": (width,)}
    attention |= {"attn_q_a": (width, 768), "attn_q_b": (768, heads * 256), "attn_kv_a_mqa": (width, 576)}
    attention |= {"attn_k_b": (192, 512, heads), "attn_v_b": (512, 256, heads), "attn_output": (heads * 256, width)}
    sparse = _experts(width, 1536, 64) | _feed_forward(width, 1536, "_shexp")
    for layer in range(47):
        shape.add(f"blk.{layer}.", attention | (sparse if layer else _feed_forward(width, 10240)))
    return shape


def nemotron_h():
    """Nemotron Nano 9B v2, whose layers are each recurrent (M), attention (*) or feed-forward (-) alone."""
    kinds, width, inner, mixed = "M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-", 4480, 10240, 12288
    more = {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 8, "ssm.time_step_rank": 128}
    more |= {"ssm.inner_size": inner, "feed_forward_length": [15680 * (kind == "-") for kind in kinds]}
    shape = _text_model("nemotron_h", len(kinds), width, 40, [8 * (kind == "*") for kind in kinds], 128, 131072, more)
    recurrent = {"ssm_in": (width, inner + mixed + 128), "ssm_conv1d": (4, mixed), "ssm_conv1d.bias": (mixed,)}
    recurrent |= {"ssm_dt.bias": (128,), "ssm_a": (1, 128), "ssm_d": (1, 128), "ssm_norm": (inner // 8, 8)}
    blocks = {
        "M": recurrent | {"ssm_out": (inner, width)},
        "*": {name: size for name, size in _attention(width, 40, 8, 128).items() if "norm" not in name},
        "-": {"ffn_up": (width, 15680), "ffn_down": (15680, width)},
    }
    for layer, kind in enumerate(kinds):
        shape.add(f"blk.{layer}.", blocks[kind] | {"attn_norm": (width,)})
    return shape


def dflash():
    """The DFlash drafter of Qwen3.6-27B, which borrows its embeddings and its output."""
    width = 5120
    more = {"feed_forward_length": 17408, "block_size": 16, "target_layers": [2, 17, 32, 47, 62]}
    more |= {"attention.sliding_window": 2048, "attention.sliding_window_pattern": [True] * 4 + [False]}
    shape = _text_model("dflash", 5, width, 32, 8, 128, QWEN_VOCABULARY, more, tied=True)
    del shape.tensors["token_embd.weight"]
    shape.add("", {"fc": (5 * width, width), "enc.output_norm": (width,)})
    for layer in range(5):
        shape.add(f"blk.{layer}.", _attention(width, 32, 8, 128) | _feed_forward(width, 17408) | {"ffn_norm": (width,)})
    return shape


def _vision(kind, layers, width, hidden, image, patch, output, more):
    sizes = {"block_count": layers, "embedding_length": width, "feed_forward_length": hidden, "image_size": image}
    sizes |= {"patch_size": patch, "projection_dim": output, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    sizes |= {"attention.head_count": 16, "attention.layer_norm_epsilon": 1e-6} | more
    values = {"has_vision_encoder": True, "projector_type": kind, "use_gelu": True}
    shape = Shape("clip", values | {f"vision.{key}": value for key, value in sizes.items()})
    shape.add("v.", {"patch_embd": (patch, patch, 3, width), "position_embd": (width, (image // patch) ** 2)})
    layer = {"attn_qkv": (width, 3 * width), "attn_out": (width, width), "ln1": (width,), "ln2": (width,)}
    layer |= {"ffn_up": (width, hidden), "ffn_down": (hidden, width)}
    for index in range(layers):
        shape.add(f"v.blk.{index}.", layer | {f"{name}.bias": size[-1:] for name, size in layer.items()})
    shape.add("v.", {"patch_embd.bias": (width,), "post_ln": (width,), "post_ln.bias": (width,)})
    return shape


def qwen36_projector(width=5120):
    shape = _vision("qwen3vl_merger", 27, 1152, 4304, 768, 16, width, {"spatial_merge_size": 2})
    shape.add("v.", {"patch_embd.weight.1": (16, 16, 3, 1152)})
    shape.add("mm.", {"0": (4608, 4608), "0.bias": (4608,), "2": (4608, width), "2.bias": (width,)})
    return shape


def small_projector():
    """For the real small model. It runs on the CPU, and sees nothing."""
    shape = _vision("gemma3", 1, 256, 512, 112, 14, 576, {})
    shape.add("mm.", {"input_projection": (576, 256), "soft_emb_norm": (256,)})
    return shape


def model(shape, kind="Q4_K", gib=0):
    """Its path. With `gib`, matrices get a larger type, layer after layer, until the file is that large."""
    name = hashlib.sha256(f"{Path(__file__).read_text()}{shape}{kind}{gib}".encode()).hexdigest()[:10]
    types = _types(shape, TYPES[kind], gib)
    return parts.cached(
        parts.PARTS / f"hollow/{shape.architecture}-{name}.gguf", lambda path: _write(path, shape, types)
    )


def _bytes(size, kind):
    elements, length = gguf.GGML_QUANT_SIZES[kind]
    return math.prod(size) // elements * length


def _types(shape, kind, gib):
    def suited(name, size, wanted):
        if len(size) == 1 or any(word in name for word in ("gate_inp", "conv1d", "norm", "patch_", "position_")):
            return TYPES.F32
        return next(each for each in (wanted, TYPES.Q8_0, TYPES.F32) if size[0] % gguf.GGML_QUANT_SIZES[each][0] == 0)

    types = {name: suited(name, size, kind) for name, size in shape.tensors.items()}
    lacking = gib * 2**30 - sum(_bytes(size, types[name]) for name, size in shape.tensors.items())
    order = sorted(
        set(types) - {"token_embd.weight"}, key=lambda name: (name != "output.weight", name.split(".")[-2:], name)
    )
    for larger in LADDER[LADDER.index(kind) + 1 :]:
        for name in order:
            size, before = shape.tensors[name], types[name]
            if lacking > 0:
                types[name] = suited(name, size, larger)
                lacking -= _bytes(size, types[name]) - _bytes(size, before)
    return types


def _write(path, shape, types):
    writer = gguf.GGUFWriter(path, shape.architecture)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in shape.values.items():
        adders.get(type(value), writer.add_array)(f"{shape.architecture}.{key}", value)
    if shape.vocabulary:
        tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        filler = shape.vocabulary - len(tokens)
        writer.add_tokenizer_model("llama")
        writer.add_token_list(tokens + [f"t{index}" for index in range(filler)])
        writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * filler)
        writer.add_mask_token_id(shape.vocabulary - 1)
    weights = 0
    for name, size in shape.tensors.items():
        writer.add_tensor_info(name, size[::-1], np.dtype("float32"), _bytes(size, types[name]), raw_dtype=types[name])
        weights += writer.ggml_pad(_bytes(size, types[name]), 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, writer.ggml_pad(os.path.getsize(path), 32) + weights)
