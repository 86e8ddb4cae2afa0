"""The problems and warnings that `doctor` reports, each with its remedy."""

from llamarig.common import signatures
from llamarig.planning import differences, foreign
from llamarig.planning.plan import Plan
from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision.step import Step
from llamarig.planning.service import cautions
from llamarig.protocol import failures, shortcomings
from llamarig.protocol.facts import Facts
from llamarig.protocol.jobs import Download
from llamarig.protocol.reports.setup import Finding
from llamarig.protocol.service_state import NEED_A_START

LITTLE_DISK_MIB = 10 * 1024
NOTICED_POOL_MIB = 4096


def about_host(probed: ProbedHost) -> list[Finding]:
    facts = probed.facts
    findings = []
    if signature := signatures.table().get(facts.nvidia.problem):
        findings.append(Finding("problem", signature.cause, signature.remedy))
    if facts.python and facts.disk_free_mib < LITTLE_DISK_MIB:
        message = f"Only {facts.disk_free_mib / 1024:.1f} GiB of disk is free under {facts.root}."
        findings.append(Finding("warning", message, failures.FREE_SPACE))
    if facts.pooled_mib >= NOTICED_POOL_MIB:
        message = (
            f"NVIDIA's driver seems to keep {facts.pooled_mib:,} MiB from programs that have ended. llamarig counts "
            "that as free, since the next program gets it; `free` and others do not."
        )
        remedy = "To end that, give the module nvidia the option NVreg_EnableSystemMemoryPools=0, and reboot."
        findings.append(Finding("warning", message, remedy))
    if facts.state.services and not facts.watchdog:
        findings.append(Finding("problem", "The watchdog is not running.", "Run `deploy` or `start`."))
    if lacking := [name for name in probed.host.names if name not in facts.state.services]:
        findings.append(Finding("warning", f"Not deployed yet: {', '.join(lacking)}.", "Run `deploy`."))
    elif not facts.state.services:
        findings.append(Finding("warning", "It has no services yet.", "`init` proposes some."))
    for name in facts.services:
        findings += _about_service(name, probed)
    findings += [Finding("warning", text) for text in cautions.about_host(facts)]
    return findings + foreign.notices(probed)


def _about_service(name: str, probed: ProbedHost) -> list[Finding]:
    status = probed.facts.services[name]
    record = probed.facts.state.services[name]
    findings = []
    if status.state in NEED_A_START and not record.stopped:
        message = f"{name} is {status.state}. {status.reason}"
        findings.append(Finding("problem", message, f"See `why --service {name}`."))
    if status.gpu_share:
        message = f"{name}: {shortcomings.partly_on_gpu(status.gpu_share)}"
        findings.append(Finding("warning", message, shortcomings.PARTLY_ON_GPU_REMEDY))
    for check, passed in record.current.figures.checks.items():
        if not passed and check in shortcomings.CAUSES:
            findings.append(Finding("warning", f"{name}: {shortcomings.CAUSES[check]}", shortcomings.REMEDIES[check]))
    if differences.is_held(name, probed):
        remedy = f"To deploy the inventory's again: `deploy --host {probed.host.name} --force`."
        findings.append(Finding("warning", f"{name} stays on its rolled-back version.", remedy))
    elif drift := differences.drift(name, probed):
        findings.append(Finding("warning", f"{name}: {drift}", "See `plan`."))
    return findings


def about_plan(plan: Plan, probed: ProbedHost) -> list[Finding]:
    facts = probed.facts
    findings = [_about_step(step, facts) for step in plan.provision]
    for planned in plan.services.values():
        findings += [Finding("warning", text) for text in cautions.ongoing_warnings(planned, probed)]
        toolkit = planned.supplied.toolkit
        if toolkit and toolkit.private and toolkit.private.artefact not in facts.artefacts:
            remedy = f"`deploy` installs CUDA {toolkit.version} under rig_root, without root."
            findings.append(Finding("warning", f"It needs a CUDA toolkit to build with, and {toolkit.why}.", remedy))
    downloads = [job.work for job in plan.jobs if isinstance(job.work, Download)]
    needed_mib = sum(file.size for download in downloads for file in download.pin.files) // 2**20
    if facts.python and needed_mib > facts.disk_free_mib:
        message = f"The downloads need {needed_mib / 1024:.1f} GiB, which is more than is free."
        findings.append(Finding("problem", message, failures.FREE_SPACE))
    return findings


def _about_step(step: Step, facts: Facts) -> Finding:
    message = f"Still to do: {step.title}."
    may_run_it = step.runs_as != "root" or facts.uid == 0 or "sudo" in facts.commands
    if step.commands and may_run_it:
        return Finding("warning", message, "Run `provision`.")
    remedy = "" if step.commands else step.remedy
    return Finding("warning" if step.optional else "problem", message, remedy or "Do it as root.")
