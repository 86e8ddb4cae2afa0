"""One service's memory, by part and by device."""

import collections
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.decisions import dialect
from llamarig.decisions.drafts import number
from llamarig.decisions.fit import layers
from llamarig.decisions.fit.layers import Geometry, Layer, Unknown, whole
from llamarig.host.gguf import Header

MIB = 1 << 20
RAM = "RAM"
CERTAIN = ("weights", "kv", "recurrent", "drafter", "projector")
PARTS = (*CERTAIN, "compute", "caches")  # caches: the most that the prompt cache and checkpoints may take

GPU_CONTEXT = 350 * MIB
PROJECTOR_COMPUTE = 250 * MIB
DEFAULT_CACHE_RAM, DEFAULT_CHECKPOINTS, DEFAULT_DEPTH = 8192, 32, 3
ROLLED_BACK = ("draft-mtp", "draft-dflash", "draft-eagle3")  # they keep a recurrent state for each drafted token


@dataclass(frozen=True)
class Subject:
    args: Args
    headers: Mapping[str, Header]  # by part
    engine: Engine
    devices: dict[str, int]  # the GPUs that it uses, in its order, with their MiB
    missing: tuple[str, ...] = ()  # parts whose headers could not be read
    compute_mib: float | None = None  # where the engine has said


@dataclass
class Estimate:
    usage: dict[tuple[str, str], float] = field(default_factory=lambda: collections.defaultdict(float))
    unknown: dict[str, str] = field(default_factory=dict)  # part -> what is not known
    checkpoint_mib: float = 0  # one in each slot

    def add(self, part: str, device: str, size: float) -> None:
        self.usage[part, device] += size / MIB

    def mib(self, parts: tuple[str, ...] = PARTS, device: str = "") -> float:
        return sum(size for (part, on), size in self.usage.items() if part in parts and device in ("", on))


def estimate(subject: Subject) -> Estimate:
    found, args, model = Estimate(), subject.args, subject.headers.get("model")
    for part in subject.missing:
        names = {"model": (*PARTS[:3], "compute"), "drafter": ("drafter",), "mmproj": ("projector",)}[part]
        found.unknown |= dict.fromkeys(names, f"the {part}'s header")
    try:
        if model:
            _add_model(found, subject, model)
    except Unknown as unknown:
        found.unknown |= dict.fromkeys(("kv", "recurrent"), str(unknown))
    try:
        if model and "drafter" in subject.headers:
            _add_drafter(found, subject, subject.headers["drafter"], model)
    except Unknown as unknown:
        found.unknown["drafter"] = str(unknown)
    if projector := subject.headers.get("mmproj"):
        device = next(iter(subject.devices), RAM) if args.get("mmproj-offload", True) else RAM
        found.add("projector", device, sum(projector.sizes.values()))
        found.add("compute", device, PROJECTOR_COMPUTE)
    if (cache_ram := number(args, "cache-ram", DEFAULT_CACHE_RAM)) < 0:
        found.unknown["caches"] = "how far an unlimited cache-ram grows"
    checkpoints = found.checkpoint_mib * number(args, "ctx-checkpoints", DEFAULT_CHECKPOINTS)
    found.add("caches", RAM, (max(0, cache_ram) + checkpoints) * MIB)
    return found


def _add_model(found: Estimate, subject: Subject, model: Header) -> None:
    args, types = subject.args, dialect.spec_types(subject.args)
    count, geometry = layers.main_layers(model), Geometry.of(args, model)
    places = _places(args, "n-gpu-layers", whole(model.get("block_count")), subject.devices)
    uses_mtp = "draft-mtp" in types and "drafter" not in subject.headers
    _add_weights(found, "weights", model, places, len(places) - 1 if uses_mtp else count, _cpu_experts(args))
    working = (_vocabulary(model) + whole(model.get("embedding_length"))) * geometry.ubatch * 4
    if args.get("flash-attn") == "off":
        working += geometry.cells() * geometry.ubatch * whole(model.get("attention.head_count")) * 4
    on_gpu = set(places) - {RAM}
    for device in on_gpu:
        found.add("compute", device, GPU_CONTEXT)
    found.add("compute", places[-1], subject.compute_mib * MIB if subject.compute_mib else working)
    each = layers.of(model, geometry, _cache_types(args, ""), subject.engine)
    copies = geometry.slots * (1 + _depth(subject) * bool(set(types) & set(ROLLED_BACK)))
    for layer, place in zip(each[:count], places, strict=False):
        device = place if args.get("kv-offload", True) else RAM
        found.add("kv", device, layer.kv)
        found.add("recurrent", device, layer.recurrent * copies)
        found.checkpoint_mib += layer.checkpoint * geometry.slots / MIB
    if on_gpu and not subject.compute_mib:
        found.add("compute", places[-1], max((layer.scratch for layer in each), default=0))
    if uses_mtp and each[count:]:
        own: list[Layer] = layers.of(model, geometry, _cache_types(args, "-draft"), subject.engine)[count:]
        found.add("drafter", places[-1], sum(layer.kv for layer in own))
        found.add("compute", places[-1], working)


def _add_drafter(found: Estimate, subject: Subject, drafter: Header, model: Header) -> None:
    args = subject.args
    places = _places(args, "gpu-layers-draft", whole(drafter.get("block_count")), subject.devices)
    _add_weights(found, "drafter", drafter, places, len(places), 0)
    context = number(args, "ctx-size-draft", 0) or Geometry.of(args, model).context
    geometry = Geometry.of(args | {"ctx-size": str(context)}, drafter)
    found.add("compute", places[-1], _vocabulary(model) * geometry.ubatch * 4)
    for layer, place in zip(
        layers.of(drafter, geometry, _cache_types(args, "-draft"), subject.engine), places, strict=False
    ):
        found.add("drafter", place, layer.kv + layer.recurrent * geometry.slots)


def _add_weights(found: Estimate, part: str, header: Header, places: list[str], loaded: int, cpu_experts: int) -> None:
    for group, size in header.sizes.items():
        if block := re.fullmatch(r"blk\.(\d+)(\.experts)?", group):
            index = int(block[1])
            if index < min(loaded, len(places)):
                found.add(part, RAM if block[2] and index < cpu_experts else places[index], size)
        elif "token_embd" in group:
            found.add(part, RAM, size)
            tied = group == "token_embd" and "output" not in header.sizes and places[-1] != RAM
            found.add(part, places[-1], size * tied)
        else:
            found.add(part, places[-1], size)


def _places(args: Args, flag: str, blocks: int, devices: dict[str, int]) -> list[str]:
    """The device of each block, and last that of the output."""
    total, names = min(blocks, layers.MAX_LAYERS) + 1, list(devices)
    offloaded = min(total, number(args, flag, -1) % 2**32) if devices else 0
    given = [float(share) for share in re.findall(r"\d+(?:\.\d+)?", str(args.get("tensor-split", "")))][: len(names)]
    shares = given if any(given) else [float(size or 1) for size in devices.values()]
    if args.get("split-mode") == "none":
        shares = [float(at == min(number(args, "main-gpu", 0), len(names) - 1)) for at in range(len(names))]
    ends = [end / (sum(shares) or 1) for end in itertools.accumulate(shares)]
    spread = [
        next((names[at] for at, end in enumerate(ends) if index / offloaded < end), names[0])
        for index in range(offloaded)
    ]
    return [RAM] * (total - offloaded) + spread


def _cpu_experts(args: Args) -> int:
    all_of_them = args.get("cpu-moe") or re.fullmatch(r"[^\d,]*exps[^\d,]*=CPU", str(args.get("override-tensor")))
    return layers.MAX_LAYERS if all_of_them else number(args, "n-cpu-moe", 0)


def _cache_types(args: Args, ending: str) -> tuple[str, str]:
    return str(args.get(f"cache-type-k{ending}", "f16")), str(args.get(f"cache-type-v{ending}", "f16"))


def _vocabulary(header: Header) -> int:
    return whole(header.get("vocab_size", header.values.get("tokenizer.ggml.tokens") or 0))


def _depth(subject: Subject) -> int:
    drafter = subject.headers.get("drafter")
    block = whole(drafter.get("block_size")) if drafter and subject.engine.drafts_whole_block else 0
    return max(0, number(subject.args, "spec-draft-n-max", block - 1 if block else DEFAULT_DEPTH))
