"""Predicts a host's memory, service by service."""

import dataclasses
import re
from pathlib import PurePosixPath
from typing import Literal

from llamarig.connections.session import Session
from llamarig.planning import plan
from llamarig.planning.engine import dialect
from llamarig.planning.fit import advice, sizing
from llamarig.planning.fit.budget import Budget, margin_mib
from llamarig.planning.fit.compute import EngineReport
from llamarig.planning.fit.estimate import LOADED, PARTS, WORKING, Subject
from llamarig.planning.fit.placement import RAM
from llamarig.planning.plan import Scope
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.reports.measure import DeviceUse, Fit, ServiceFit
from llamarig.workflows.deploy import gather
from llamarig.workflows.deploy.gather import LookUp

BATCH_FLAGS = ("batch-size", "ubatch-size", "flash-attn", "op-offload")
CACHE_FLAGS = ("cache-type-k", "cache-type-v", "kv-offload", "swa-full")
LAYER_FLAGS = ("n-gpu-layers", "n-cpu-moe", "n-cpu-ffn", "cpu-moe", "override-tensor")
DEVICE_FLAGS = ("device", "split-mode", "main-gpu")
SIZING_FLAGS = (*BATCH_FLAGS, *CACHE_FLAGS, *LAYER_FLAGS, *DEVICE_FLAGS)
# A row of the first table that llama-fit-params logs: the device, and last of all "= model + cache + compute".
BREAKDOWN = re.compile(r"\| +- (\w+)\b.*= +\d+ \+ +(\d+) \+ +(\d+)")
NO_PIPELINE = ["--override-tensor", "^$=CPU"]  # only drops the pipeline's buffers, as the server does if it must


def report(session: Session, only: str) -> Fit:
    wanted, budget = _fit_all(session)
    subjects = dict(budget.subjects)
    for name, subject in budget.subjects.items():
        if not (subject.measured or subject.missing or "weights" in budget.estimates[name].unknown):
            reported = _run_fit_params(session, wanted[name], subject)
            subjects[name] = dataclasses.replace(subject, engine_report=reported or subject.engine_report)
    budget = dataclasses.replace(budget, subjects=subjects, estimates={})
    return Fit(
        services={name: figures(budget, name) for name in subjects if only in ("", name)},
        devices={device: _device_use(budget, device) for device in budget.capacity},
    )


def predictions(session: Session) -> dict[str, dict[str, int]]:
    """Returns the MiB that the formulas alone predict for a loaded server, by service and device."""
    _, budget = _fit_all(session)
    unmeasured = {name: dataclasses.replace(subject, measured={}) for name, subject in budget.subjects.items()}
    budget = dataclasses.replace(budget, subjects=unmeasured, estimates={})
    return {
        name: {device: round(budget.estimates[name].mib(LOADED, device)) for device in (*subject.devices, RAM)}
        for name, subject in unmeasured.items()
    }


def _fit_all(session: Session) -> tuple[sizing.Services, Budget]:
    services = session.host.services
    wanted = {name: gather.plan_service(session, service, LookUp.MODELS) for name, service in services.items()}
    changing = [planned.spec.name for planned in plan.compare(wanted, session.probed, Scope()).changing]
    return sizing.fit_services(wanted, changing, gather.sizes_for(session, wanted), session.probed)


def figures(budget: Budget, name: str) -> ServiceFit:
    estimate = budget.estimates[name]
    subject = budget.subjects[name]

    def size(part: str) -> float | None:
        return None if part in estimate.unknown else round(estimate.mib((part,)), 2)

    return ServiceFit(
        weights_mib=size("weights"),
        kv_mib=size("kv"),
        recurrent_mib=size("recurrent"),
        drafter_mib=size("drafter"),
        projector_mib=size("projector"),
        compute_mib=None if "compute" in estimate.unknown else round(estimate.mib(WORKING), 2),
        caches_mib=size("caches"),
        host_ram_mib=round(estimate.mib(PARTS, RAM), 2),
        fits=budget.fits(name),
        max_ctx=budget.max_context(name),
        ctx=estimate.context,
        gpu_share=round(estimate.gpu_share, 2) if subject.devices else None,
        compute_from=_source_of_compute(subject),
        unknown=sorted(set(estimate.unknown.values())),
        advice=advice.advice_for(budget, name),
    )


def _source_of_compute(subject: Subject) -> Literal["measured", "llama-fit-params", "formula"]:
    if subject.measured:
        return "measured"
    return "llama-fit-params" if subject.engine_report and subject.engine_report.compute_mib else "formula"


def _device_use(budget: Budget, device: str) -> DeviceUse:
    used = {name: budget.used_by(name, device) for name in budget.subjects}
    return DeviceUse(
        capacity_mib=budget.capacity[device],
        used_mib=round(budget.used(device)),
        services={name: round(mib) for name, mib in used.items() if mib},
        others=dict(budget.others.get(device, {})),
        margin_mib=margin_mib(device),
    )


def _run_fit_params(session: Session, planned: PlannedService, subject: Subject) -> EngineReport | None:
    """Asks the engine for the sizes of its cache and compute buffers, which differ by build. Nothing is allocated."""
    if planned.jobs or planned.unresolved or planned.supplied.image or planned.spec.peers or not session.facts.python:
        return None
    output = session.ask.try_arguments(planned.spec, _fit_params_command(planned, subject)).output
    caches: dict[str, float] = {}
    buffers: dict[str, float] = {}
    for name, cache, buffer in BREAKDOWN.findall(output):
        device = RAM if name == "Host" else subject.device_names.get(name, name)
        caches.setdefault(device, int(cache))
        buffers.setdefault(device, int(buffer))
    if not buffers:
        return None
    return EngineReport(is_newer="n_outputs_max" in output, compute_mib=buffers, cache_mib=sum(caches.values()))


def _fit_params_command(planned: PlannedService, subject: Subject) -> list[str]:
    binary, *serve = planned.program
    tool = [binary, "fit-params"] if serve else [str(PurePosixPath(binary).with_name("llama-fit-params"))]
    geometry = subject.geometry(subject.headers["model"])
    words = [*tool, "--model", planned.paths["model"], "--verbose", "--ctx-size", str(geometry.context)]
    words += ["--parallel", str(geometry.streams)]  # the tool has no --kv-unified
    words += dialect.render([item for item in planned.settings if item.flag in SIZING_FLAGS], planned.spec.spellings)
    if len(subject.devices) > 1:
        by_free_memory = ",".join(str(round(size)) for size in subject.devices.values())
        words += ["--tensor-split", str(subject.args.get("tensor-split") or by_free_memory), *NO_PIPELINE]
    if "n-gpu-layers" not in subject.args:
        words += ["--n-gpu-layers", "999"]
    return words
