"""Turns a planned service into a Subject, the input of a memory estimate."""

import collections
import dataclasses
from collections.abc import Mapping

from llamarig.common.gguf import Header
from llamarig.planning.fit import loading, memory
from llamarig.planning.fit.compute import EngineReport
from llamarig.planning.fit.estimate import Subject, named_devices
from llamarig.planning.service.planned import PlannedService, Request
from llamarig.protocol.facts import Facts

AMD_NAMES = {"rocm": "ROCm", "vulkan": "Vulkan"}  # what the server calls a card, before its number


def subject_for(
    planned: PlannedService,
    request: Request,
    headers: Mapping[str, Header | None],
    rpc_mib: Mapping[str, int],
    facts: Facts,
    context_mib: Mapping[str, int] | None = None,
) -> Subject:
    """Returns the service's Subject. `rpc_mib` has the MiB of its RPC workers, and `context_mib` of a CUDA context."""
    args = planned.args
    engine = request.choice.engine
    backend = request.choice.backend
    amd_cards = memory.visible_amd(request, facts) if backend in AMD_NAMES else []
    cards = [*memory.visible_gpus(request, facts), *amd_cards]
    names = {f"RPC{index}": worker for index, worker in enumerate(rpc_mib)}
    names |= {f"{AMD_NAMES.get(backend, 'CUDA')}{index}": gpu.device for index, gpu in enumerate(cards)}
    sizes = {**rpc_mib, **{gpu.device: gpu.total_mib or facts.total_mib for gpu in cards}}
    if "device" in args:
        sizes = {device: sizes[device] for device in named_devices(args["device"], names)}
    if backend in AMD_NAMES and not amd_cards:
        sizes = {**rpc_mib, "the GPU": 0}
    # Under Vulkan amdgpu moves to RAM what does not fit, and what an APU can take depends on its kernel.
    spills = any(backend == "vulkan" or gpu.integrated for gpu in amd_cards)
    limits_outputs = engine.limits_outputs if request.options.limits_outputs is None else request.options.limits_outputs
    subject = Subject(
        args=args,
        headers={part: header for part, header in headers.items() if header},
        engine=engine,
        devices=sizes,
        missing=tuple(part for part, header in headers.items() if not header),
        device_names=names,
        auto_fit=args["fit"] != "off" if "fit" in args else engine.fits_by_default,
        overflows=spills or "GGML_CUDA_ENABLE_UNIFIED_MEMORY" in request.service.env,
        engine_report=EngineReport(is_newer=True) if limits_outputs else None,
        context_mib=context_mib or {},
        defaults=request.options.defaults,
    )
    return _with_measurements(subject, planned, facts)


def _with_measurements(subject: Subject, planned: PlannedService, facts: Facts) -> Subject:
    """Adds the most GPU memory that this same command was seen to hold: now, or at a gate, after its first use."""
    record = facts.state.services.get(planned.spec.name)
    observed = facts.services.get(planned.spec.name)
    if not (record and observed):
        return subject
    gated = [generation.figures for generation in record.generations if generation.spec.launch == planned.spec.launch]
    if loading.leaves_context_open(subject) or loading.leaves_layers_open(subject):
        gated = []  # each start takes what is free then
    is_running = record.current.spec.launch == planned.spec.launch and observed.state == "healthy"
    peak = collections.Counter(facts.gpu_mib_of(planned.spec.name) if is_running else {})
    for figures in gated:
        peak |= collections.Counter(figures.gpu_mib)
    return dataclasses.replace(
        subject,
        running=is_running,
        measured=memory.by_device(+peak, facts),
        measured_after_use=any(figures.first_use_mib for figures in gated),
    )
