"""Estimates one service's memory, by part and by device, from its flags as given. `loading` adds what --fit does."""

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
from llamarig.planning.fit.layers import Geometry, Layer, Unknown, as_int
from llamarig.planning.fit.placement import RAM

MIB = 1 << 20

# The parts into which a service's memory is divided. The sizes of these first ones follow from the headers.
CERTAIN = ("weights", "kv", "recurrent", "drafter", "projector")
# compute: the least that the buffers take. likely: what they are likely to take beyond that. context: CUDA's own.
# pipeline: further buffers for several GPUs, which the server does without when they do not fit.
BUFFERS = ("compute", "likely", "context", "pipeline")
AT_LOAD = (*CERTAIN, *BUFFERS)
WORKING = (*BUFFERS, "first use")  # first use: what the first batches and the first large image add
LOADED = (*CERTAIN, *WORKING)
PARTS = (*LOADED, "caches")  # caches: the most that the prompt cache and checkpoints may take
HEADER_PARTS = {
    "model": ("weights", "kv", "recurrent", "compute"),
    "drafter": ("drafter",),
    "mmproj": ("projector",),
}

UNMEASURED_CONTEXT_MIB = 600  # as on the largest cards
PROJECTOR_COMPUTE = 250 * MIB
# As measured on an H100; see docs/benchmarks.md.
FIRST_BATCHES_SHARE, FIRST_BATCHES_MAX_MIB = 0.01, 200
LARGE_IMAGE_MIB = 370
# The server's defaults, where its build does not say.
DEFAULTS = {"cache-ram": 8192, "ctx-checkpoints": 32, "spec-draft-n-max": 3, "fit-target": 1024, "fit-ctx": 4096}
ROLLBACK_TYPES = {"draft-mtp", "draft-dflash", "draft-eagle3", "draft-dspark"}


@dataclass(frozen=True)
class Subject:
    """A service whose memory is to be estimated, with all that the estimate reads."""

    args: Args
    headers: Mapping[str, Header]  # by part
    engine: Engine
    devices: Mapping[str, float]  # the GPUs that it uses, in its order, with the MiB that are free on each
    missing: tuple[str, ...] = ()  # parts whose headers could not be read
    device_names: Mapping[str, str] = field(default_factory=dict)  # for each device it sees: the server's name -> ours
    auto_fit: bool = False  # the server's --fit is on
    overflows: bool = False  # CUDA may move what does not fit to RAM
    engine_report: compute.EngineReport | None = None
    measured: Mapping[str, float] = field(default_factory=dict)  # MiB by GPU, as measured for this same command
    measured_after_use: bool = False  # it had served requests before it was measured
    running: bool = False  # it runs now, and will not be restarted
    context_mib: Mapping[str, int] = field(default_factory=dict)  # by GPU: what CUDA takes for each process
    defaults: Mapping[str, str] = field(default_factory=dict)  # the flags' defaults in its build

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
    def is_newer_build(self) -> bool:
        """Whether the engine is known to be one of the newer builds that `compute` describes."""
        return bool(self.engine_report and self.engine_report.is_newer)

    def with_args(self, changes: Mapping[str, str]) -> "Subject":
        """Returns a copy with these flags, and without the sizes that were measured or reported for the old ones."""
        report = compute.EngineReport(self.engine_report.is_newer) if self.engine_report else None
        return dataclasses.replace(self, args={**self.args, **changes}, engine_report=report, measured={})


@dataclass
class Estimate:
    """A service's estimated memory. `usage` has the MiB by part and device."""

    usage: dict[tuple[str, str], float] = field(default_factory=lambda: collections.defaultdict(float))
    unknown: dict[str, str] = field(default_factory=dict)  # part -> what is not known
    context: int | None = None  # tokens
    checkpoint_mib: float = 0  # the size of one checkpoint in every slot
    token_mib: float = 0  # the size of the KV cache for one token
    gpu_share: float = 1  # of what could be on the GPUs, the share that the server's --fit leaves there

    def add(self, part: str, device: str, size: float) -> None:
        self.usage[part, device] += size / MIB

    @contextlib.contextmanager
    def unless_unknown(self, *parts: str) -> Iterator[None]:
        """Records these parts as unknown if the block raises Unknown."""
        try:
            yield
        except Unknown as unknown:
            self.unknown |= dict.fromkeys(parts, str(unknown))

    def mib(self, parts: Collection[str] = PARTS, *devices: str) -> float:
        """Returns the MiB of these parts on these devices, or on all devices if none is given."""
        return sum(
            size for (part, device), size in self.usage.items() if part in parts and (device in devices or not devices)
        )


def estimate(subject: Subject) -> Estimate:
    args = subject.args
    model = subject.headers.get("model")
    result = Estimate()
    for part in subject.missing:
        result.unknown |= dict.fromkeys(HEADER_PARTS[part], f"the {part}'s header")
    if model:
        with result.unless_unknown("weights"):
            _add_weights(result, subject, model)
        with result.unless_unknown("kv", "recurrent"):
            _add_context(result, subject, model)
    if model and "drafter" in subject.headers:
        with result.unless_unknown("drafter"):
            _add_drafter(result, subject, model)
    if projector := subject.headers.get("mmproj"):
        device = _projector_device(subject)
        result.add("projector", device, sum(projector.sizes.values()))
        result.add("likely", device, PROJECTOR_COMPUTE)
    if "shard" in args:
        result.unknown["weights"] = "what the files under shard hold"
    for device in {device for (_, device), size in result.usage.items() if size} - {RAM}:
        result.add("context", device, subject.context_mib.get(device, UNMEASURED_CONTEXT_MIB) * MIB)
        _add_first_use(result, device)
    if (cache_ram := subject.number("cache-ram")) < 0:
        result.unknown["caches"] = "how far an unlimited cache-ram grows"
    checkpoints = result.checkpoint_mib * subject.number("ctx-checkpoints")
    result.add("caches", RAM, (max(0, cache_ram) + checkpoints) * MIB)
    return result


def _add_first_use(result: Estimate, device: str) -> None:
    """Adds what first use takes: CUDA loads a kernel when it first runs, and scratch memory grows to fit a batch."""
    mib = min(FIRST_BATCHES_MAX_MIB, FIRST_BATCHES_SHARE * result.mib(AT_LOAD, device))
    if result.mib(("projector",), device):
        mib += LARGE_IMAGE_MIB
    result.add("first use", device, mib * MIB)


def _layer_devices(subject: Subject, model: Header) -> list[str]:
    return placement.layer_devices(subject.args, "n-gpu-layers", as_int(model.get("block_count")), subject.devices)


def _uses_own_mtp(subject: Subject) -> bool:
    return "draft-mtp" in dialect.spec_types(subject.args) and "drafter" not in subject.headers


def _add_weights(result: Estimate, subject: Subject, model: Header) -> None:
    places = _layer_devices(subject, model)
    overrides = placement.overrides(subject.args, "", subject.device_names)
    loaded_blocks = len(places) - 1 if _uses_own_mtp(subject) else layers.main_layers(model)
    lazy_mode = str(subject.args.get("lazy-mode", "auto"))
    for device, size in placement.weights(model, places, loaded_blocks, overrides, lazy_mode).items():
        result.add("weights", device, size)
    if model.get("expert_count") and (on_gpus := [place for place in places if place != RAM]):
        for device in on_gpus:  # the cache for experts that are in RAM is divided like the layers
            result.add("likely", device, number(subject.args, "moe-cache-mib", 0) * MIB / len(on_gpus))


def _add_context(result: Estimate, subject: Subject, model: Header) -> None:
    """Adds what grows with the context: the KV cache, the recurrent state and the compute buffers."""
    args = subject.args
    places = _layer_devices(subject, model)
    count = layers.main_layers(model)
    geometry = subject.geometry(model)
    result.context = geometry.context
    sizes = layers.layer_sizes(model, geometry, _cache_types(args, ""), _with_placeholder_cache_sizes(subject))[:count]
    placed = list(zip(sizes, places, strict=False))
    rolls_back = model.architecture in table("memory")["rolled_back"] and ROLLBACK_TYPES & set(dialect.spec_types(args))
    copies_per_slot = 1 + _draft_depth(subject) if rolls_back else 1  # one more for each token that may be rolled back
    copies = geometry.slots * copies_per_slot
    for layer, place in placed:
        device = place if args.get("kv-offload", True) else RAM
        result.add("kv", device, layer.kv)
        result.add("recurrent", device, layer.recurrent * copies)
        result.checkpoint_mib += layer.checkpoint * geometry.slots / MIB
        result.token_mib += layer.token / MIB
    if subject.engine_report:
        _raise_cache_to(result, subject.engine_report.cache_mib)
    _add_compute(result, subject, model, placed)
    if _uses_own_mtp(subject):
        _add_own_mtp(result, subject, model, geometry, places[-1])


def _with_placeholder_cache_sizes(subject: Subject) -> Engine:
    """Returns the engine, with a tiny size for each unknown cache type if it has reported the cache's total.

    The estimate is then raised to that total.
    """
    if not (subject.engine_report and subject.engine_report.cache_mib):
        return subject.engine
    sizes = dict.fromkeys(_cache_types(subject.args, ""), 1.0) | table("memory")["cache_bytes"]
    return subject.engine.model_copy(update={"cache_bytes": sizes | subject.engine.cache_bytes})


def _add_own_mtp(result: Estimate, subject: Subject, model: Header, geometry: Geometry, device: str) -> None:
    """Adds the cache and the buffers of the model's built-in MTP layers."""
    all_layers = layers.layer_sizes(model, geometry, _cache_types(subject.args, "-draft"), subject.engine)
    if mtp_layers := all_layers[layers.main_layers(model) :]:
        result.add("drafter", device, sum(layer.kv for layer in mtp_layers))
        _add_drafter_compute(result, subject, model, geometry, device, mtp_layers)


def _raise_cache_to(result: Estimate, reported_mib: float) -> None:
    """Scales the KV cache up to the total that the engine reported.

    A build may take more than it needs. Before b8025, each slot of a hybrid model had the whole context.
    """
    kv = result.mib(("kv",))
    shortfall = reported_mib - result.mib(("kv", "recurrent"))
    if kv and shortfall > 0:
        for part, device in result.usage:
            if part == "kv":
                result.usage[part, device] *= (kv + shortfall) / kv


def _add_compute(result: Estimate, subject: Subject, model: Header, placed: list[tuple[Layer, str]]) -> None:
    args = subject.args
    places = _layer_devices(subject, model)
    gpus = [device for device in subject.devices if device in places]
    report = subject.engine_report
    if report and (subject.embeds or args.get("pooling", "none") != "none"):  # every token of a batch is an output
        report = dataclasses.replace(report, is_newer=False)
    pipelines = len(gpus) > 1 and RAM not in places and args.get("kv-offload", True) and not moves_tensors(args)
    for index, device in enumerate(gpus or [RAM]):
        on_device = [layer for layer, place in placed if place == device] if gpus else []
        in_ram = [layer for layer, place in placed if place == RAM] if gpus and index == 0 else []
        work = compute.Work(
            model,
            subject.geometry(model),
            flash_attention=args.get("flash-attn") != "off",
            is_first=index == 0,
            has_output=device == places[-1],
            scratch=max((layer.scratch for layer in on_device), default=0),
            ram_layer_cache=max((layer.kv for layer in in_ram), default=0),
        )
        least, likely = compute.least_and_likely(work, report, device)
        result.add("compute", device, least)
        result.add("likely", device, likely - least)
        if pipelines:
            result.add("pipeline", device, max(0, work.pipelined(subject.is_newer_build) - likely))


def _add_drafter(result: Estimate, subject: Subject, model: Header) -> None:
    args = subject.args
    drafter = subject.headers["drafter"]
    devices = subject.devices
    if "device-draft" in args:
        named = named_devices(args["device-draft"], subject.device_names)
        devices = {device: subject.devices.get(device, 1) for device in named}
    places = placement.layer_devices(args, "gpu-layers-draft", as_int(drafter.get("block_count")), devices)
    overrides = placement.overrides(args, "-draft", subject.device_names)
    for device, size in placement.weights(drafter, places, len(places), overrides, "off").items():
        result.add("drafter", device, size)
    context = number(args, "ctx-size-draft", 0) or subject.geometry(model).context
    geometry = subject.geometry(drafter, {"ctx-size": str(context)})
    sizes = layers.layer_sizes(drafter, geometry, _cache_types(args, "-draft"), subject.engine)
    for layer, place in zip(sizes, places, strict=False):
        result.add("drafter", place, layer.kv + layer.recurrent * geometry.slots)
    _add_drafter_compute(result, subject, model, geometry, places[-1], sizes)


def _add_drafter_compute(
    result: Estimate, subject: Subject, model: Header, geometry: Geometry, device: str, sizes: list[Layer]
) -> None:
    scratch = max((layer.scratch for layer in sizes), default=0)
    if (ubatch := number(subject.args, "spec-draft-n-ubatch", 0)) > 0:
        geometry = dataclasses.replace(geometry, ubatch=ubatch)
    work = compute.Work(model, geometry, flash_attention=True, is_first=True, has_output=True, scratch=scratch)
    without_logits = subject.is_newer_build and _uses_own_mtp(subject)
    result.add("likely", device, work.newer if without_logits else max(work.older, work.newer))


def moves_tensors(args: Args) -> bool:
    """Returns whether the flags place single tensors, such as experts, apart from their layers."""
    counts = (number(args, flag, 0) for flag in ("n-cpu-moe", "n-cpu-ffn"))
    return bool(args.get("override-tensor") or args.get("cpu-moe") or any(counts))


def named_devices(value: object, device_names: Mapping[str, str]) -> list[str]:
    """Returns our names for the devices in a value such as CUDA1,CUDA0. Unknown ones are for the server to refuse."""
    return [device_names[name] for name in str(value).split(",") if name in device_names]


def _projector_device(subject: Subject) -> str:
    requested = subject.args.get("mmproj-device")
    if requested == "none" or not subject.args.get("mmproj-offload", True):
        return RAM
    devices = named_devices(requested, subject.device_names) or list(subject.devices)
    return devices[0] if devices else RAM


def _cache_types(args: Args, suffix: str) -> tuple[str, str]:
    return str(args.get(f"cache-type-k{suffix}", "f16")), str(args.get(f"cache-type-v{suffix}", "f16"))


def _draft_depth(subject: Subject) -> int:
    """Returns the most tokens that are drafted at a time."""
    drafter = subject.headers.get("drafter")
    block = as_int(drafter.get("block_size")) if drafter and subject.engine.drafts_whole_block else 0
    return max(0, number(subject.args, "spec-draft-n-max", block - 1 if block else subject.default("spec-draft-n-max")))
