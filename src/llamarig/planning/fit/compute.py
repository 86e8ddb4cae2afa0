"""Estimates the compute buffers, in bytes. They differ between builds, so each has a least and a likely size.

The formulas are fitted to real builds on a simulated card; see docs/benchmarks.md. Older builds reserve logits for a
whole batch and keep the attention mask in two types. Newer ones do neither, and unpack a quantised cache instead.
"""

from dataclasses import dataclass, field

from llamarig.common.gguf import Header
from llamarig.planning.fit.layers import Geometry, as_int

TRUSTED_SHARE = 0.8  # a build is assumed to need at least this share of a formula's result
PIPELINE_COPIES = 4


@dataclass(frozen=True)
class Work:
    """One device's part in running a model, with the sizes in bytes of the buffers that it needs."""

    model: Header
    geometry: Geometry
    flash_attention: bool
    is_first: bool
    has_output: bool
    scratch: float = 0  # the most that one of its layers needs to unpack its cache
    ram_layer_cache: float = 0  # the cache of a layer in RAM, which the first device attends over

    @property
    def logits(self) -> float:
        return self._batch_bytes(vocabulary(self.model) + self._width) if self.has_output else 0

    @property
    def older(self) -> float:
        """The size of the compute buffer in an older build."""
        masks = self.mask * (3 if self.is_first else 1)
        return max(self.logits, masks + self._attention + self.ram_layer_cache, self.mask + self._feed_forward)

    @property
    def newer(self) -> float:
        """The size of the compute buffer in a newer build."""
        return self.mask + max(self._attention + self.scratch + self.ram_layer_cache, self._feed_forward)

    def pipelined(self, is_newer: bool) -> float:
        """Returns the buffer's size where devices work on successive batches at once, with copies of the inputs."""
        inputs = PIPELINE_COPIES * (self.mask + self._batch_bytes(2 * self._width))
        if is_newer:
            return inputs + self.newer - self.mask
        second_mask = (PIPELINE_COPIES + 1) * self.mask if self.is_first else 0
        return inputs + second_mask + max(self.logits, self._feed_forward, self._attention)

    @property
    def _width(self) -> int:
        return as_int(self.model.get("embedding_length"))

    @property
    def mask(self) -> float:
        return 2 * self.geometry.slot_context * self.geometry.ubatch

    @property
    def _attention(self) -> float:
        heads = self._largest("attention.head_count")
        head_size = as_int(self.model.get("attention.key_length", self._width // max(1, heads)))
        scores = 0 if self.flash_attention else heads * self.geometry.slot_context
        return self._batch_bytes(2 * self._width + 2 * heads * head_size + scores)

    @property
    def _feed_forward(self) -> float:
        experts_used = self._largest("expert_used_count")
        experts = experts_used * (self._largest("expert_feed_forward_length") + 2 * self._width)
        return self._batch_bytes(2 * self._width + max(3 * self._largest("feed_forward_length"), experts))

    def _batch_bytes(self, floats: int) -> float:
        """Returns the bytes for that many 32-bit floats for each token of a physical batch."""
        return 4 * floats * self.geometry.ubatch

    def _largest(self, key: str) -> int:
        value = self.model.get(key)
        return max(map(as_int, value), default=0) if isinstance(value, list) else as_int(value)


@dataclass(frozen=True)
class EngineReport:
    """What the engine's own llama-fit-params reports or, before it is built, what its source shows."""

    is_newer: bool  # in a newer build, llama-fit-params reserves logits for a whole batch, and the server does not
    compute_mib: dict[str, float] = field(default_factory=dict)  # by device
    cache_mib: float = 0  # KV and recurrent state, on all devices


def least_and_likely(work: Work, report: EngineReport | None, device: str) -> tuple[float, float]:
    """Returns the least and the likely size of the device's compute buffer, from the engine's report if it has one."""
    if not report:
        return TRUSTED_SHARE * min(work.older, work.newer), max(work.older, work.newer)
    if device not in report.compute_mib:
        likely = work.newer if report.is_newer else work.older
        return TRUSTED_SHARE * likely, likely
    reported = report.compute_mib[device] * 2**20
    if report.is_newer and work.newer < reported < (work.logits + work.mask) / TRUSTED_SHARE:
        return TRUSTED_SHARE * work.newer, work.newer
    return reported, reported


def vocabulary(header: Header) -> int:
    return as_int(header.get("vocab_size", header.values.get("tokenizer.ggml.tokens") or 0))
