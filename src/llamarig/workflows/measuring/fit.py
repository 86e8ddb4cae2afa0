"""Predicts a host's memory, service by service."""

import dataclasses
import re
from pathlib import PurePosixPath

from llamarig.connections.session import Session
from llamarig.planning import plan
from llamarig.planning.engine import dialect
from llamarig.planning.fit import advice, sizing
from llamarig.planning.fit.budget import Budget
from llamarig.planning.fit.compute import Told
from llamarig.planning.fit.estimate import CERTAIN, PARTS, WORKING, Subject
from llamarig.planning.fit.layers import Geometry
from llamarig.planning.fit.placement import RAM
from llamarig.planning.plan import Scope
from llamarig.planning.service.planned import PlannedService
from llamarig.workflows.reports import Report
from llamarig.workflows.steps import gathering
from llamarig.workflows.steps.gathering import LookUp

SIZING_FLAGS = (
    *(
        "batch-size",
        "ubatch-size",
        "flash-attn",
        "cache-type-k",
        "cache-type-v",
        "kv-offload",
        "swa-full",
        "op-offload",
    ),
    *("n-gpu-layers", "n-cpu-moe", "n-cpu-ffn", "cpu-moe", "override-tensor", "device", "split-mode", "main-gpu"),
)
# A row of the first table that it logs: the device, and last of all "= model + cache + compute".
BREAKDOWN = re.compile(r"\| +- (\w+)\b.*= +\d+ \+ +(\d+) \+ +(\d+)")
NO_PIPELINE = ["--override-tensor", "^$=CPU"]  # it moves no tensor; the server drops those buffers if it must


def report(session: Session, only: str) -> Report:
    wanted = {
        name: gathering.plan_service(session, each, LookUp.MODELS) for name, each in session.host.services.items()
    }
    changing = [planned.spec.name for planned in plan.compare(wanted, session.probed, Scope()).changing]
    wanted, budget = sizing.fitted(wanted, changing, gathering.sizes_for(session, wanted), session.probed)
    subjects = dict(budget.subjects)
    for name, subject in budget.subjects.items():
        if not (subject.measured or subject.missing or budget.estimates[name].unknown.keys() & set(CERTAIN)):
            subjects[name] = dataclasses.replace(subject, told=_ask_the_engine(session, wanted[name], subject))
    budget = dataclasses.replace(budget, subjects=subjects, estimates={})
    devices = {
        device: {
            "capacity_mib": size,
            "used_mib": round(budget.used(device)),
            "services": {name: round(used) for name in subjects if (used := budget.used_by(name, device))},
            "others": budget.others.get(device, {}),
        }
        for device, size in budget.capacity.items()
    }
    return {"services": {name: figures(budget, name) for name in subjects if only in ("", name)}, "devices": devices}


def figures(budget: Budget, name: str) -> Report:
    estimate, subject = budget.estimates[name], budget.subjects[name]
    columns = {**{part: (part,) for part in CERTAIN}, "compute": WORKING, "caches": ("caches",)}
    sizes = {column: round(estimate.mib(parts), 2) for column, parts in columns.items()}
    return {
        **{f"{column}_mib": None if column in estimate.unknown else size for column, size in sizes.items()},
        "host_ram_mib": round(estimate.mib(PARTS, RAM), 2),
        "fits": budget.fits(name),
        "max_ctx": budget.max_context(name),
        "ctx": estimate.context,
        "gpu_share": round(estimate.gpu_share, 2) if subject.devices else None,
        "compute_from": "measured" if subject.measured else "llama-fit-params" if subject.told else "formula",
        "unknown": sorted(set(estimate.unknown.values())),
        "advice": advice.advice_for(budget, name),
    }


def _ask_the_engine(session: Session, planned: PlannedService, subject: Subject) -> Told | None:
    """For the cache and the compute buffers, which differ from build to build. The tool allocates none of them."""
    if planned.jobs or planned.unresolved or planned.supplied.image or planned.spec.peers or not session.facts.python:
        return None
    geometry = Geometry.from_flags(subject.args, subject.headers["model"])
    words = ["--model", planned.paths["model"], "--verbose", "--ctx-size", str(geometry.context)]
    words += ["--parallel", str(geometry.streams)]  # the tool has no --kv-unified
    words += dialect.render([each for each in planned.settings if each.flag in SIZING_FLAGS], planned.spec.spellings)
    split = subject.args.get("tensor-split") or ",".join(str(round(size)) for size in subject.devices.values())
    words += ["--tensor-split", str(split), *NO_PIPELINE] if len(subject.devices) > 1 else []
    words += [] if "n-gpu-layers" in subject.args else ["--n-gpu-layers", "999"]
    tool = str(PurePosixPath(planned.supplied.binary).with_name("llama-fit-params"))
    said = session.ask.try_arguments(planned.spec, [tool, *words]).output
    caches: dict[str, float] = {}
    buffers: dict[str, float] = {}
    for name, cache, buffer in BREAKDOWN.findall(said):
        device = RAM if name == "Host" else subject.device_names.get(name, name)
        caches.setdefault(device, int(cache))
        buffers.setdefault(device, int(buffer))
    if not buffers:
        return None
    return Told(is_newer="n_outputs_max" in said, compute_mib=buffers, cache_mib=sum(caches.values()))
