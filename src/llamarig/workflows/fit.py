"""Predicts a host's memory, service by service."""

import dataclasses
import re
from pathlib import PurePosixPath

from llamarig.decisions import dialect, plan
from llamarig.decisions.drafts import Draft
from llamarig.decisions.fit import advice
from llamarig.decisions.fit.budget import Budget
from llamarig.decisions.fit.estimate import PARTS, RAM
from llamarig.decisions.plan import Scope
from llamarig.workflows.planning import Planner
from llamarig.workflows.reports import Report
from llamarig.workflows.session import Session

SIZING_FLAGS = (
    "ctx-size",
    "parallel",
    "batch-size",
    "ubatch-size",
    "flash-attn",
    "cache-type-k",
    "cache-type-v",
    "n-gpu-layers",
    "n-cpu-moe",
)


def report(session: Session, only: str) -> Report:
    planner = Planner(session, needs_engines=False)
    wanted = planner.drafts()
    changing = [draft.spec.name for draft in plan.make(wanted, session.situation, Scope()).changing]
    wanted, budget = planner.fitted(wanted, changing)
    subjects = {
        name: dataclasses.replace(each, compute_mib=_engines_own_figure(session, wanted[name]))
        for name, each in budget.subjects.items()
    }
    budget = dataclasses.replace(budget, subjects=subjects, estimates={})
    devices = {
        device: {
            "capacity_mib": size,
            "used_mib": round(budget.used(device)),
            "services": {name: round(used) for name in subjects if (used := budget.of_service(name, device))},
        }
        for device, size in budget.capacity.items()
    }
    return {"services": {name: figures(budget, name) for name in subjects if only in ("", name)}, "devices": devices}


def figures(budget: Budget, name: str) -> Report:
    estimate = budget.estimates[name]
    return {
        **{f"{part}_mib": None if part in estimate.unknown else round(estimate.mib((part,)), 2) for part in PARTS},
        "host_ram_mib": round(estimate.mib(device=RAM), 2),
        "fits": budget.fits(name),
        "max_ctx": budget.max_context(name),
        "compute_from": "llama-fit-params" if budget.subjects[name].compute_mib else "formula",
        "unknown": sorted(set(estimate.unknown.values())),
        "advice": advice.remedies(budget, name) if budget.overfull(name) else "",
    }


def _engines_own_figure(session: Session, draft: Draft) -> float | None:
    """For the compute buffers, which no formula predicts well."""
    if draft.jobs or draft.unresolved or draft.supplied.image or not session.facts.python:
        return None
    sizing = dialect.render([each for each in draft.settings if each.flag in SIZING_FLAGS], draft.spec.spellings)
    tool = str(PurePosixPath(draft.supplied.binary).with_name("llama-fit-params"))
    result = session.ask.try_arguments(
        draft.spec, [tool, "--model", draft.paths["model"], *sizing, "--fit-print", "on"]
    )
    by_device = {
        device: int(mib) for device, mib in re.findall(r"^(\w+) \d+ \d+ (\d+) *$", result.output, re.MULTILINE)
    }
    return (
        (sum(mib for device, mib in by_device.items() if device != "Host") or by_device.get("Host"))
        if result.ok
        else None
    )
