"""Works out the memory that a service needs: what its gate measured, or else the controller's estimate."""

import collections

from llamarig.agent.on_demand.residency import Need
from llamarig.protocol.cards import Cards
from llamarig.protocol.spec import RAM, Footprint, Spec
from llamarig.protocol.state import Figures, Generation, Record

CERTAIN_SHARE = 0.95  # of a measurement, which includes working memory that a server takes only later
MEASURED_MARGIN_MIB, ESTIMATE_MARGIN_MIB = 128, 512  # on each card


def of_generation(generation: Generation, cards: Cards) -> Need:
    spec = generation.spec
    footprint = spec.footprint or Footprint()
    measured = _measured(generation.figures, cards)
    on_gpus = {device: mib for device, mib in measured.items() if device != RAM}
    can_shrink = footprint.placed_by_server or footprint.spare_mib
    certain = {} if can_shrink else {device: int(mib * CERTAIN_SHARE) for device, mib in on_gpus.items()}
    mib = measured if on_gpus else footprint.expected_mib | measured
    if footprint.placed_by_server and 0 < sum(on_gpus.values()) < footprint.gpu_mib:  # memory was short at its gate
        mib = dict(collections.Counter(mib) | collections.Counter(footprint.expected_mib))
    return _need(spec, cards, mib, max(footprint.spare_mib, MEASURED_MARGIN_MIB), certain)


def of_candidate(spec: Spec, record: Record | None, cards: Cards) -> Need:
    """Returns a candidate's need at its gate. A server that sizes itself must find there all that it will ever get."""
    footprint = spec.footprint or Footprint()
    mib = collections.Counter(footprint.expected_mib)
    if record and record.current.spec.inputs == spec.inputs:
        mib |= collections.Counter(_measured(record.current.figures, cards))  # the larger of each
    return _need(spec, cards, dict(mib), max(footprint.spare_mib, ESTIMATE_MARGIN_MIB), certain={})


def by_device(by_uuid: dict[str, int], cards: Cards) -> dict[str, int]:
    return {cards.devices[uuid]: mib for uuid, mib in by_uuid.items() if uuid in cards.devices and mib}


def pooled(mib: dict[str, int], cards: Cards) -> dict[str, int]:
    """Returns the sizes with those of GPUs that share the host's RAM, as a Spark's does, counted as RAM."""
    sharing = {gpu.device for gpu in cards.gpus if gpu.shares_memory}
    totals: collections.Counter[str] = collections.Counter()
    for device, size in mib.items():
        totals[RAM if device in sharing else device] += size
    return {device: size for device, size in totals.items() if size}


def _measured(figures: Figures, cards: Cards) -> dict[str, int]:
    return by_device(figures.gpu_mib, cards) | ({RAM: figures.ram_mib} if figures.ram_mib else {})


def _need(spec: Spec, cards: Cards, mib: dict[str, int], spare_mib: int, certain: dict[str, int]) -> Need:
    measurable = [gpu.device for gpu in cards.gpus if gpu.free_mib is not None or gpu.shares_memory]
    on_gpus = [device for device in measurable if mib.get(device)]
    return Need(
        name=spec.name,
        port=spec.port,
        share=spec.share,
        mib=pooled(mib, cards),
        spare_mib=pooled(dict.fromkeys(on_gpus, spare_mib), cards),
        certain_mib=pooled(certain, cards),
        gpu="none" if spec.backend == "cpu" else "known" if on_gpus else "unknown",
    )
