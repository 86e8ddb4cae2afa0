"""Computes the sizes of the KV cache and the recurrent state in each layer of a model."""

import math
from dataclasses import dataclass
from typing import Any

from llamarig.common.gguf import Header
from llamarig.config.engines import Engine
from llamarig.config.flags import Args, number
from llamarig.config.tables import table

CELL_PADDING = 256
MAX_LAYERS = 2048
DEFAULT_SLOTS = 4
DEFAULT_BATCH = 2048
DEFAULT_UBATCH = 512


class Unknown(Exception):
    """Raised for something that the formulas do not cover, in place of a guess."""


@dataclass(frozen=True)
class Layer:
    kv: float = 0  # bytes
    recurrent: float = 0  # bytes of one copy
    checkpoint: float = 0  # bytes that it adds to one checkpoint
    scratch: float = 0  # bytes to unpack a quantised cache into
    token: float = 0  # bytes of cache for each token


@dataclass(frozen=True)
class Geometry:
    """The context, slots and batch size that the server derives from its flags."""

    context: int
    slots: int
    unified: bool
    ubatch: int
    full_windows: bool

    @staticmethod
    def from_flags(args: Args, header: Header) -> "Geometry":
        context = max(0, number(args, "ctx-size", 0)) or trained_context(header) or 4096
        automatic = number(args, "parallel", -1) < 1
        slots = DEFAULT_SLOTS if automatic else number(args, "parallel", 1)
        batch = number(args, "batch-size", DEFAULT_BATCH)
        ubatch = number(args, "ubatch-size", DEFAULT_UBATCH)
        return Geometry(
            context=context,
            slots=slots,
            unified=automatic or bool(args.get("kv-unified")),
            ubatch=max(1, min(ubatch, batch, context)),
            full_windows=bool(args.get("swa-full")),
        )

    @property
    def streams(self) -> int:
        """The number of separate KV caches."""
        return 1 if self.unified else self.slots

    @property
    def slot_context(self) -> int:
        return _padded(_padded(self.context) // self.streams)

    def cells(self, window: int = 0) -> int:
        """Returns the number of KV cells in a layer. `window` is its sliding window, or 0."""
        per_stream = self.slot_context
        if window and not self.full_windows:
            slots_per_stream = self.slots if self.unified else 1
            per_stream = _padded(min(per_stream, window * slots_per_stream + self.ubatch))
        return per_stream * self.streams


def trained_context(header: Header) -> int:
    """Returns the context length that the model was trained for, or 0 if the header does not say."""
    length = header.get("context_length")
    return length if isinstance(length, int) and length > 0 else 0


def main_layers(header: Header) -> int:
    """Returns the number of layers, without those for MTP."""
    count = as_int(header.get("block_count")) - as_int(header.get("nextn_predict_layers"))
    if not 0 <= count <= MAX_LAYERS:
        raise Unknown(f"a model of {count} layers")
    return count


def layer_sizes(header: Header, geometry: Geometry, types: tuple[str, str], engine: Engine) -> list[Layer]:
    """Returns the sizes of the main layers, followed by those for MTP."""
    data = table("memory")
    architecture = header.architecture
    count = main_layers(header)
    if architecture in data["cacheless"]:
        return [Layer()] * count
    if not any(architecture in data[kind] for kind in ("attention", "sliding", "latent", "hybrid", "headless")):
        raise Unknown(f"the architecture '{architecture}'")
    layers = []
    for index in range(min(MAX_LAYERS, as_int(header.get("block_count")))):
        if index < count and _is_recurrent(header, index):
            layers.append(Layer(recurrent=_state_bytes(header), checkpoint=_state_bytes(header)))
        elif count > index >= count - as_int(header.get("attention.shared_kv_layers")):
            layers.append(Layer())
        else:
            layers.append(_attention_layer(header, index, geometry, types, engine))
    return layers


def as_int(value: Any, index: int = 0) -> int:
    """Returns a hyper-parameter as an integer. `index` picks the layer if there is a value for each."""
    if isinstance(value, list):
        value = value[min(index, len(value) - 1)] if value else 0
    if not isinstance(value, int) or value < 0:
        raise Unknown(f"the hyper-parameter {value!r}")
    return value


def _attention_layer(header: Header, index: int, geometry: Geometry, types: tuple[str, str], engine: Engine) -> Layer:
    heads, kv_heads = _heads(header, index)
    window = as_int(header.get("attention.sliding_window")) if _has_sliding_window(header, index) else 0
    widths = []
    for key in ("attention.key_length", "attention.value_length"):
        length = header.get(key, as_int(header.get("embedding_length")) // max(1, heads))
        widths.append(kv_heads * as_int(header.get(f"{key}_swa", length) if window else length))
    if header.get("attention.key_length_mla"):
        widths = [widths[0] + _indexer_width(header, index), 0]
    k_type, v_type = types
    if engine.raises_turbo_k and k_type == v_type and k_type.startswith("turbo") and _heads_per_kv_head(header) >= 6:
        k_type = "q8_0"
    cell = widths[0] * _element_bytes(k_type, engine) + widths[1] * _element_bytes(v_type, engine)
    cells = geometry.cells(window)
    unpacked = 2 * sum(widths)  # as f16
    scratch = unpacked * cells if cell < unpacked else 0
    return Layer(cell * cells, checkpoint=cell * min(window, cells), scratch=scratch, token=cell)


def _heads(header: Header, index: int) -> tuple[int, int]:
    """Returns a layer's numbers of query heads and KV heads."""
    heads = as_int(header.get("attention.head_count"), index)
    return heads, as_int(header.get("attention.head_count_kv", heads), index)


def _heads_per_kv_head(header: Header) -> float:
    """Returns the ratio in the first layer, which the engine applies to all."""
    heads, kv_heads = _heads(header, 0)
    return heads / max(1, kv_heads)


def _indexer_width(header: Header, index: int) -> int:
    indexed = table("memory")["indexed"]
    if header.architecture not in indexed or index >= main_layers(header):
        return 0
    sparse_from = indexed[header.architecture]
    in_every_layer = not sparse_from or trained_context(header) < sparse_from
    default = in_every_layer or index < 2 or index % 4 == 2
    has_indexer = as_int(header.get("attention.indexer.types", default), index)
    return as_int(header.get("attention.indexer.key_length")) if has_indexer else 0


def _element_bytes(cache_type: str, engine: Engine) -> float:
    sizes = table("memory")["cache_bytes"] | engine.cache_bytes
    if cache_type not in sizes:
        raise Unknown(f"the size of the cache type '{cache_type}' on this engine")
    return float(sizes[cache_type] / 128)


def _has_sliding_window(header: Header, index: int) -> bool:
    pattern = header.get("attention.sliding_window_pattern", table("memory")["sliding"].get(header.architecture, 0))
    if isinstance(pattern, list):
        return bool(as_int(pattern, index))
    period = as_int(pattern)  # the last layer of each period attends to the whole context
    return period > 0 and (index + 1) % period != 0


def _is_recurrent(header: Header, index: int) -> bool:
    data = table("memory")
    if header.architecture in data["headless"]:
        if header.architecture in data["feed_forward_alone"] and as_int(header.get("feed_forward_length"), index):
            return False
        return not as_int(header.get("attention.head_count_kv"), index)
    if header.architecture not in data["hybrid"]:
        return False
    if per_layer := header.get("attention.recurrent_layers"):
        return bool(as_int(per_layer, index))
    period = max(1, as_int(header.get("full_attention_interval", 4)))
    return (index + 1) % period != 0


def _state_bytes(header: Header) -> int:
    if length := as_int(header.get("shortconv.l_cache")):
        return 4 * as_int(header.get("embedding_length")) * (length - 1)
    keys = ("conv_kernel", "inner_size", "group_count", "state_size")
    kernel, inner, groups, state = (as_int(header.get(f"ssm.{key}")) for key in keys)
    return 4 * (max(0, kernel - 1) * (inner + 2 * groups * state) + state * inner)


def _padded(cells: int) -> int:
    return math.ceil(cells / CELL_PADDING) * CELL_PADDING
