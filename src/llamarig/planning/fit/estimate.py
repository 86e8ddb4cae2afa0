"""One service's memory, by part and by device, under flags that leave nothing to the server."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from llamarig.common.gguf import Header
from llamarig.config.engines import Engine
from llamarig.config.flags import Args, number
from llamarig.config.tables import table
from llamarig.planning.engine import dialect
from llamarig.planning.fit import compute, layers, placement
from llamarig.planning.fit.layers import Geometry, Layer, Unknown, whole
from llamarig.planning.fit.placement import RAM

MIB = 1 << 20

CERTAIN = ("weights", "kv", "recurrent", "drafter", "projector")
# compute: the least that the buffers take. likely: what they are likely to take beyond that. context: CUDA's own.
# pipeline: further buffers for several GPUs, which the server does without when they do not fit.
BUFFERS = ("compute", "likely", "context", "pipeline")
AT_LOAD = (*CERTAIN, *BUFFERS)
WORKING = (*BUFFERS, "first use")  # first use: what the first batches and the first large image add
LOADED = (*CERTAIN, *WORKING)
PARTS = (*LOADED, "caches")  # caches: the most that the prompt cache and checkpoints may take
READ_FROM = {"model": ("weights", "kv", "recurrent", "compute"), "drafter": ("drafter",), "mmproj": ("projector",)}

UNMEASURED_CONTEXT_MIB = 600  # as on the largest cards
PROJECTOR_COMPUTE = 250 * MIB
# As measured on an H100; see docs/benchmarks.md.
FIRST_BATCHES_SHARE, FIRST_BATCHES_MOST_MIB = 0.01, 200
LARGE_IMAGE_MIB = 370
# The server's defaults, where its build does not say.
DEFAULTS = {"cache-ram": 8192, "ctx-checkpoints": 32, "spec-draft-n-max": 3, "fit-target": 1024, "fit-ctx": 4096}
ROLLED_BACK = {"draft-mtp", "draft-dflash", "draft-eagle3", "draft-dspark"}


@dataclass(frozen=True)
class Subject:
    args: Args
    headers: Mapping[str, Header]  # by part
    engine: Engine
    devices: Mapping[str, float]  # the GPUs that it uses, in its order, with the MiB that it finds free
    missing: tuple[str, ...] = ()  # parts whose headers could not be read
    device_names: Mapping[str, str] = field(default_factory=dict)  # of all that it sees: the server's name -> ours
    fits_itself: bool = False  # the server's --fit is on
    overflows: bool = False  # CUDA may move what does not fit to RAM
    told: compute.Told | None = None
    measured: Mapping[str, float] = field(default_factory=dict)  # MiB by GPU, of this very command
    was_used: bool = False  # before it was measured
    running: bool = False  # and to stay so
    context_mib: Mapping[str, int] = field(default_factory=dict)  # by GPU: what CUDA takes for each process
    defaults: Mapping[str, str] = field(default_factory=dict)  # as its build gives them

    def default(self, flag: str) -> int:
        return int(self.defaults.get(flag, DEFAULTS[flag]))

    def number(self, flag: str) -> int:
        return number(self.args, flag, self.default(flag))

    def geometry(self, header: Header, changes: Mapping[str, str] | None = None) -> Geometry:
        batches = {flag: size for flag, size in self.defaults.items() if flag in ("batch-size", "ubatch-size")}
        return Geometry.from_flags({**batches, **self.args, **(changes or {})}, header)

    @property
    def embeds(self) -> bool:
        return bool(self.args.get("embeddings") or self.args.get("reranking"))

    @property
    def known_newer(self) -> bool:
        """Whether the engine was asked, and is one of the newer builds."""
        return bool(self.told and self.told.is_newer)

    def with_args(self, changes: Mapping[str, str]) -> "Subject":
        told = compute.Told(self.told.is_newer) if self.told else None
        return dataclasses.replace(self, args={**self.args, **changes}, told=told, measured={})


@dataclass
class Estimate:
    usage: dict[tuple[str, str], float] = field(default_factory=lambda: collections.defaultdict(float))
    unknown: dict[str, str] = field(default_factory=dict)  # part -> what is not known
    context: int | None = None  # tokens
    checkpoint_mib: float = 0  # one in each slot
    token_mib: float = 0  # of cache
    gpu_share: float = 1  # of what could be on the GPUs, the share that the server's --fit leaves there

    def add(self, part: str, device: str, size: float) -> None:
        self.usage[part, device] += size / MIB

    @contextlib.contextmanager
    def unless_unknown(self, *parts: str) -> Iterator[None]:
        """Notes those parts as unknown if the formulas do not cover them."""
        try:
            yield
        except Unknown as unknown:
            self.unknown |= dict.fromkeys(parts, str(unknown))

    def mib(self, parts: Collection[str] = PARTS, *devices: str) -> float:
        """On those devices, or on all."""
        return sum(size for (part, on), size in self.usage.items() if part in parts and (on in devices or not devices))


def estimate(subject: Subject) -> Estimate:
    args = subject.args
    model = subject.headers.get("model")
    found = Estimate()
    for part in subject.missing:
        found.unknown |= dict.fromkeys(READ_FROM[part], f"the {part}'s header")
    if model:
        with found.unless_unknown("weights"):
            _add_weights(found, subject, model)
        with found.unless_unknown("kv", "recurrent"):
            _add_context(found, subject, model)
    if model and "drafter" in subject.headers:
        with found.unless_unknown("drafter"):
            _add_drafter(found, subject, model)
    if projector := subject.headers.get("mmproj"):
        device = _projector_device(subject)
        found.add("projector", device, sum(projector.sizes.values()))
        found.add("likely", device, PROJECTOR_COMPUTE)
    if "shard" in args:
        found.unknown["weights"] = "what the files under shard hold"
    for device in {device for (_, device), size in found.usage.items() if size} - {RAM}:
        found.add("context", device, subject.context_mib.get(device, UNMEASURED_CONTEXT_MIB) * MIB)
        _add_first_use(found, device)
    if (cache_ram := subject.number("cache-ram")) < 0:
        found.unknown["caches"] = "how far an unlimited cache-ram grows"
    checkpoints = found.checkpoint_mib * subject.number("ctx-checkpoints")
    found.add("caches", RAM, (max(0, cache_ram) + checkpoints) * MIB)
    return found


def _add_first_use(found: Estimate, device: str) -> None:
    """CUDA loads a kernel when it first runs, and the server's scratch memory grows to what a batch needs."""
    mib = min(FIRST_BATCHES_MOST_MIB, FIRST_BATCHES_SHARE * found.mib(AT_LOAD, device))
    if found.mib(("projector",), device):
        mib += LARGE_IMAGE_MIB
    found.add("first use", device, mib * MIB)


def _places(subject: Subject, model: Header) -> list[str]:
    return placement.layer_devices(subject.args, "n-gpu-layers", whole(model.get("block_count")), subject.devices)


def _uses_own_mtp(subject: Subject) -> bool:
    return "draft-mtp" in dialect.spec_types(subject.args) and "drafter" not in subject.headers


def _add_weights(found: Estimate, subject: Subject, model: Header) -> None:
    places = _places(subject, model)
    moved = placement.overrides(subject.args, "", subject.device_names)
    loaded = len(places) - 1 if _uses_own_mtp(subject) else layers.main_layers(model)
    lazy_mode = str(subject.args.get("lazy-mode", "auto"))
    for device, size in placement.weights(model, places, loaded, moved, lazy_mode).items():
        found.add("weights", device, size)
    if model.get("expert_count") and (on_gpus := [place for place in places if place != RAM]):
        for device in on_gpus:  # a cache of the experts that are in RAM, shared out like the layers
            found.add("likely", device, number(subject.args, "moe-cache-mib", 0) * MIB / len(on_gpus))


def _add_context(found: Estimate, subject: Subject, model: Header) -> None:
    args = subject.args
    places = _places(subject, model)
    count = layers.main_layers(model)
    geometry = subject.geometry(model)
    found.context = geometry.context
    sizes = layers.layer_sizes(model, geometry, _cache_types(args, ""), _with_told_cache_types(subject))[:count]
    placed = list(zip(sizes, places, strict=False))
    rolls_back = model.architecture in table("memory")["rolled_back"] and ROLLED_BACK & set(dialect.spec_types(args))
    copies_per_slot = 1 + _depth(subject) if rolls_back else 1  # one more for each token that may be taken back
    copies = geometry.slots * copies_per_slot
    for layer, place in placed:
        device = place if args.get("kv-offload", True) else RAM
        found.add("kv", device, layer.kv)
        found.add("recurrent", device, layer.recurrent * copies)
        found.checkpoint_mib += layer.checkpoint * geometry.slots / MIB
        found.token_mib += layer.token / MIB
    if subject.told:
        _raise_cache_to(found, subject.told.cache_mib)
    _add_compute(found, subject, model, placed)
    if _uses_own_mtp(subject):
        _add_own_mtp(found, subject, model, geometry, places[-1])


def _with_told_cache_types(subject: Subject) -> Engine:
    """A cache type of unknown size counts as tiny where the engine has told the total, to which it is then raised."""
    if not (subject.told and subject.told.cache_mib):
        return subject.engine
    sizes = dict.fromkeys(_cache_types(subject.args, ""), 1.0) | table("memory")["cache_bytes"]
    return subject.engine.model_copy(update={"cache_bytes": sizes | subject.engine.cache_bytes})


def _add_own_mtp(found: Estimate, subject: Subject, model: Header, geometry: Geometry, device: str) -> None:
    every = layers.layer_sizes(model, geometry, _cache_types(subject.args, "-draft"), subject.engine)
    if own := every[layers.main_layers(model) :]:
        found.add("drafter", device, sum(layer.kv for layer in own))
        _add_drafts_compute(found, subject, model, geometry, device, own)


def _raise_cache_to(found: Estimate, told_mib: float) -> None:
    """A build may take more than it needs. Before b8025, each slot of a hybrid model had the whole context."""
    kv = found.mib(("kv",))
    lacking = told_mib - found.mib(("kv", "recurrent"))
    if kv and lacking > 0:
        for part, device in found.usage:
            if part == "kv":
                found.usage[part, device] *= (kv + lacking) / kv


def _add_compute(found: Estimate, subject: Subject, model: Header, placed: list[tuple[Layer, str]]) -> None:
    args = subject.args
    places = _places(subject, model)
    gpus = [device for device in subject.devices if device in places]
    told = subject.told
    if told and (subject.embeds or args.get("pooling", "none") != "none"):  # every token of a batch is an output
        told = dataclasses.replace(told, is_newer=False)
    pipelines = len(gpus) > 1 and RAM not in places and args.get("kv-offload", True) and not moves_tensors(args)
    for at, device in enumerate(gpus or [RAM]):
        own = [layer for layer, place in placed if place == device] if gpus else []
        in_ram = [layer for layer, place in placed if place == RAM] if gpus and at == 0 else []
        work = compute.Work(
            model,
            subject.geometry(model),
            flash_attention=args.get("flash-attn") != "off",
            is_first=at == 0,
            has_output=device == places[-1],
            scratch=max((layer.scratch for layer in own), default=0),
            borrowed=max((layer.kv for layer in in_ram), default=0),
        )
        least, likely = compute.least_and_likely(work, told, device)
        found.add("compute", device, least)
        found.add("likely", device, likely - least)
        if pipelines:
            found.add("pipeline", device, max(0, work.pipelined(subject.known_newer) - likely))


def _add_drafter(found: Estimate, subject: Subject, model: Header) -> None:
    args = subject.args
    drafter = subject.headers["drafter"]
    devices = subject.devices
    if "device-draft" in args:
        named = named_devices(args["device-draft"], subject.device_names)
        devices = {device: subject.devices.get(device, 1) for device in named}
    places = placement.layer_devices(args, "gpu-layers-draft", whole(drafter.get("block_count")), devices)
    moved = placement.overrides(args, "-draft", subject.device_names)
    for device, size in placement.weights(drafter, places, len(places), moved, "off").items():
        found.add("drafter", device, size)
    context = number(args, "ctx-size-draft", 0) or subject.geometry(model).context
    geometry = subject.geometry(drafter, {"ctx-size": str(context)})
    sizes = layers.layer_sizes(drafter, geometry, _cache_types(args, "-draft"), subject.engine)
    for layer, place in zip(sizes, places, strict=False):
        found.add("drafter", place, layer.kv + layer.recurrent * geometry.slots)
    _add_drafts_compute(found, subject, model, geometry, places[-1], sizes)


def _add_drafts_compute(
    found: Estimate, subject: Subject, model: Header, geometry: Geometry, device: str, sizes: list[Layer]
) -> None:
    scratch = max((layer.scratch for layer in sizes), default=0)
    if (ubatch := number(subject.args, "spec-draft-n-ubatch", 0)) > 0:
        geometry = dataclasses.replace(geometry, ubatch=ubatch)
    work = compute.Work(model, geometry, flash_attention=True, is_first=True, has_output=True, scratch=scratch)
    without_logits = subject.known_newer and _uses_own_mtp(subject)
    found.add("likely", device, work.newer if without_logits else max(work.older, work.newer))


def moves_tensors(args: Args) -> bool:
    counts = (number(args, flag, 0) for flag in ("n-cpu-moe", "n-cpu-ffn"))
    return bool(args.get("override-tensor") or args.get("cpu-moe") or any(counts))


def named_devices(value: object, device_names: Mapping[str, str]) -> list[str]:
    """Of a flag such as `--device CUDA1,CUDA0`. A name that the server does not know is its own to refuse."""
    return [device_names[name] for name in str(value).split(",") if name in device_names]


def _projector_device(subject: Subject) -> str:
    asked = subject.args.get("mmproj-device")
    if asked == "none" or not subject.args.get("mmproj-offload", True):
        return RAM
    devices = named_devices(asked, subject.device_names) or list(subject.devices)
    return devices[0] if devices else RAM


def _cache_types(args: Args, ending: str) -> tuple[str, str]:
    return str(args.get(f"cache-type-k{ending}", "f16")), str(args.get(f"cache-type-v{ending}", "f16"))


def _depth(subject: Subject) -> int:
    drafter = subject.headers.get("drafter")
    block = whole(drafter.get("block_size")) if drafter and subject.engine.drafts_whole_block else 0
    return max(0, number(subject.args, "spec-draft-n-max", block - 1 if block else subject.default("spec-draft-n-max")))
