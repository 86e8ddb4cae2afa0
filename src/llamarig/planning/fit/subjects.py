"""A planned service, as the estimate needs to know it."""

import collections
import dataclasses
from collections.abc import Mapping

from llamarig.common.gguf import Header
from llamarig.planning.fit import loading, memory
from llamarig.planning.fit.compute import Told
from llamarig.planning.fit.estimate import Subject, named_devices
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol.facts import Facts

AMD_NAMES = {"rocm": "ROCm", "vulkan": "Vulkan"}  # what the server calls a card, before its number


def subject_for(
    planned: PlannedService,
    request: Request,
    headers: Mapping[str, Header | None],
    lent: Mapping[str, int],
    facts: Facts,
    context_mib: Mapping[str, int] | None = None,
) -> Subject:
    """`lent` has the MiB of its RPC workers, and `context_mib` those of a CUDA context on each card."""
    args = planned.args
    engine = request.choice.engine
    backend = request.choice.backend
    of_amd = memory.visible_amd(request, facts) if backend in AMD_NAMES else []
    cards = [*memory.visible(request, facts), *of_amd]
    names = {f"RPC{at}": worker for at, worker in enumerate(lent)}
    names |= {f"{AMD_NAMES.get(backend, 'CUDA')}{at}": gpu.device for at, gpu in enumerate(cards)}
    sizes = {**lent, **{gpu.device: gpu.total_mib or facts.total_mib for gpu in cards}}
    if "device" in args:
        sizes = {device: sizes[device] for device in named_devices(args["device"], names)}
    if backend in AMD_NAMES and not of_amd:
        sizes = {**lent, "the GPU": 0}
    # Under Vulkan amdgpu moves to RAM what does not fit, and what an APU can take depends on its kernel.
    spills = any(backend == "vulkan" or gpu.integrated for gpu in of_amd)
    limits_outputs = engine.limits_outputs if request.options.limits_outputs is None else request.options.limits_outputs
    subject = Subject(
        args=args,
        headers={part: header for part, header in headers.items() if header},
        engine=engine,
        devices=sizes,
        missing=tuple(part for part, header in headers.items() if not header),
        device_names=names,
        fits_itself=args["fit"] != "off" if "fit" in args else engine.fits_by_default,
        overflows=spills or "GGML_CUDA_ENABLE_UNIFIED_MEMORY" in request.service.env,
        told=Told(is_newer=True) if limits_outputs else None,
        context_mib=context_mib or {},
        defaults=request.options.defaults,
    )
    return _with_measurements(subject, planned, facts)


def _with_measurements(subject: Subject, planned: PlannedService, facts: Facts) -> Subject:
    """Adds the most that this very command was seen to hold: now, or at a gate, after its first use."""
    record = facts.state.services.get(planned.spec.name)
    seen = facts.services.get(planned.spec.name)
    if not (record and seen):
        return subject
    gated = [each.figures for each in record.generations if each.spec.launch == planned.spec.launch]
    if loading.leaves_context_open(subject) or loading.leaves_layers_open(subject):
        gated = []  # each start takes what is free then
    is_running = record.current.spec.launch == planned.spec.launch and seen.state == "healthy"
    most = collections.Counter(facts.gpu_mib_of(planned.spec.name) if is_running else {})
    for figures in gated:
        most |= collections.Counter(figures.gpu_mib)
    return dataclasses.replace(
        subject,
        running=is_running,
        measured=memory.by_device(+most, facts),
        was_used=any(figures.first_use_mib for figures in gated),
    )
