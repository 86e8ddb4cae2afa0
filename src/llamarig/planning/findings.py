"""What `doctor` has to say, each with its remedy."""

from dataclasses import dataclass
from typing import Literal

from llamarig.common import signatures
from llamarig.planning import differences
from llamarig.planning.plan import Plan
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import cautions
from llamarig.protocol import failures, shortcomings

LITTLE_DISK_MIB = 10 << 10


@dataclass(frozen=True)
class Finding:
    level: Literal["problem", "warning"]  # a deploy mends or survives a warning
    what: str
    remedy: str = ""


def about_host(probed: ProbedHost) -> list[Finding]:
    facts, found = probed.facts, []
    if known := signatures.table().get(facts.nvidia.problem):
        found.append(Finding("problem", known.cause, known.remedy))
    if facts.python and facts.disk_free_mib < LITTLE_DISK_MIB:
        found.append(
            Finding(
                "warning",
                f"Only {facts.disk_free_mib / 1024:.1f} GiB of disk is free under {facts.root}.",
                failures.FREE_SPACE,
            )
        )
    if facts.state.services and not facts.watchdog:
        found.append(Finding("problem", "The watchdog is not running.", "Run `deploy` or `start`."))
    for name, seen in facts.services.items():
        if seen.condition in ("stopped", "failing", "blocked") and not facts.state.services[name].stopped:
            found.append(
                Finding("problem", f"{name} is {seen.condition}. {seen.reason}", f"See `why --service {name}`.")
            )
        if seen.gpu_share:
            found.append(
                Finding(
                    "warning",
                    f"{name}: {shortcomings.partly_on_gpu(seen.gpu_share)}",
                    shortcomings.PARTLY_ON_GPU_REMEDY,
                )
            )
        for check, passed in facts.state.services[name].current.figures.checks.items():
            if not passed and check in shortcomings.CAUSES:
                found.append(Finding("warning", f"{name}: {shortcomings.CAUSES[check]}", shortcomings.REMEDIES[check]))
        if drift := differences.drift(name, probed):
            found.append(Finding("warning", f"{name}: {drift}", "See `plan`."))
    return found


def about_plan(plan: Plan, probed: ProbedHost) -> list[Finding]:
    facts, found = probed.facts, []
    for step in plan.provision:
        automatic = step.commands and (step.as_user_first or not facts.uid or "sudo" in facts.commands)
        level: Literal["problem", "warning"] = "warning" if automatic or step.optional else "problem"
        found.append(
            Finding(level, f"Still to do: {step.title}.", "Run `provision`." if automatic else "Do it as root.")
        )
    for planned in plan.services.values():
        found += [Finding("warning", text) for text in cautions.memlock(planned, probed)]
        if (
            (toolkit := planned.supplied.toolkit)
            and toolkit.private
            and toolkit.private.artefact not in facts.artefacts
        ):
            remedy = f"`deploy` installs CUDA {toolkit.version} under rig_root, without root."
            found.append(Finding("warning", f"No installed CUDA toolkit will do: {toolkit.why}.", remedy))
    needed = sum(file.size for job in plan.jobs if job.kind == "Download" for file in job.work.pin.files) >> 20
    if facts.python and needed > facts.disk_free_mib:
        found.append(
            Finding(
                "problem",
                f"The downloads need {needed / 1024:.1f} GiB, which is more than is free.",
                failures.FREE_SPACE,
            )
        )
    return found
