"""The compute buffers, in bytes. They differ between builds, so each has a least and a likely size.

The formulas are fitted to real builds on a simulated card; see docs/benchmarks.md. Older builds reserve logits for a
whole batch and keep the attention mask in two types. Newer ones do neither, and unpack a quantised cache instead.
"""

from dataclasses import dataclass, field

from llamarig.common.gguf import Header
from llamarig.planning.fit.layers import Geometry, whole

TRUSTED_SHARE = 0.8  # of a formula's figure: what a build is taken to need at least
PIPELINE_COPIES = 4


@dataclass(frozen=True)
class Work:
    """What one device does for a model."""

    model: Header
    geometry: Geometry
    flash_attention: bool
    is_first: bool
    has_output: bool
    scratch: float = 0  # the most that one of its layers needs to unpack its cache
    borrowed: float = 0  # the cache of a layer in RAM, which the first device attends over

    @property
    def logits(self) -> float:
        return self._rows(vocabulary(self.model) + self._width) if self.has_output else 0

    @property
    def older(self) -> float:
        masks = self.mask * (3 if self.is_first else 1)
        return max(self.logits, masks + self._attention + self.borrowed, self.mask + self._feed_forward)

    @property
    def newer(self) -> float:
        return self.mask + max(self._attention + self.scratch + self.borrowed, self._feed_forward)

    def pipelined(self, is_newer: bool) -> float:
        """Where several devices work on successive batches at once, with a copy of the inputs for each."""
        inputs = PIPELINE_COPIES * (self.mask + self._rows(2 * self._width))
        if is_newer:
            return inputs + self.newer - self.mask
        second_mask = (PIPELINE_COPIES + 1) * self.mask if self.is_first else 0
        return inputs + second_mask + max(self.logits, self._feed_forward, self._attention)

    @property
    def _width(self) -> int:
        return whole(self.model.get("embedding_length"))

    @property
    def mask(self) -> float:
        return 2 * self.geometry.slot_context * self.geometry.ubatch

    @property
    def _attention(self) -> float:
        heads = self._largest("attention.head_count")
        head = whole(self.model.get("attention.key_length", self._width // max(1, heads)))
        scores = 0 if self.flash_attention else heads * self.geometry.slot_context
        return self._rows(2 * self._width + 2 * heads * head + scores)

    @property
    def _feed_forward(self) -> float:
        used = self._largest("expert_used_count")
        experts = used * (self._largest("expert_feed_forward_length") + 2 * self._width)
        return self._rows(2 * self._width + max(3 * self._largest("feed_forward_length"), experts))

    def _rows(self, floats: int) -> float:
        return 4 * floats * self.geometry.ubatch

    def _largest(self, key: str) -> int:
        value = self.model.get(key)
        return max(map(whole, value), default=0) if isinstance(value, list) else whole(value)


@dataclass(frozen=True)
class Told:
    """What the engine's own llama-fit-params says, or before the build, its source."""

    is_newer: bool  # then it reserves logits for a whole batch, and its server does not
    compute_mib: dict[str, float] = field(default_factory=dict)  # by device
    cache_mib: float = 0  # KV and recurrent state, on all devices


def least_and_likely(work: Work, told: Told | None, device: str) -> tuple[float, float]:
    if not told:
        return TRUSTED_SHARE * min(work.older, work.newer), max(work.older, work.newer)
    if device not in told.compute_mib:
        likely = work.newer if told.is_newer else work.older
        return TRUSTED_SHARE * likely, likely
    figure = told.compute_mib[device] * 2**20
    if told.is_newer and work.newer < figure < (work.logits + work.mask) / TRUSTED_SHARE:
        return TRUSTED_SHARE * work.newer, work.newer
    return figure, figure


def vocabulary(header: Header) -> int:
    return whole(header.get("vocab_size", header.values.get("tokenizer.ggml.tokens") or 0))
