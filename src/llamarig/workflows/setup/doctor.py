"""Checks a host and its part of the inventory. It changes nothing."""

from llamarig.common import webhooks
from llamarig.common.errors import RigError
from llamarig.config import naming
from llamarig.connections.session import Session
from llamarig.planning import findings, ownership
from llamarig.planning.plan import Scope
from llamarig.protocol.health import Delivery
from llamarig.protocol.reports.setup import DoctorReport, Finding
from llamarig.workflows.deploy import gather, preview
from llamarig.workflows.gateway import replicas
from llamarig.workflows.setup import bug_report


def examine(session: Session, with_report: bool = False) -> DoctorReport:
    facts = session.facts
    results = findings.about_host(session.probed) + _about_alerts(session)
    session.assume_moved()
    for name in session.host.names:
        results += _about_service(session, name)
    results += _refusals(session)
    results = list(dict.fromkeys(results))
    return DoctorReport(
        cpu=facts.cpu,
        cores=facts.cores,
        memory_mib=facts.total_mib,
        gpus=facts.nvidia.gpus,
        amd_gpus=facts.amd,
        os=facts.os,
        disk_free_mib=facts.disk_free_mib,
        driver=facts.nvidia.driver,
        toolkits=facts.toolkits,
        findings=results,
        report=str(bug_report.write(session, results)) if with_report else None,
    )


def _refusals(session: Session) -> list[Finding]:
    """Returns what `deploy` would refuse of the lab, and of the host as a whole."""
    project = session.lab.project
    errors = [*ownership.refusals(session.probed, ""), naming.missing_gateway_error(project, session.host)]
    for check in (lambda: naming.check(project), lambda: gather.plan_host(session, Scope())):
        try:
            check()
        except RigError as error:
            errors.append(error)
    return [Finding("problem", error.cause, error.remedy) for error in errors if error]


def _about_service(session: Session, name: str) -> list[Finding]:
    try:
        plan = preview.with_flags_checked(session, gather.plan_host(session, Scope(name)))
        replicas.check(session, list(plan.services.values()))
    except RigError as error:
        return [Finding("problem", error.cause, error.remedy)]
    return findings.about_plan(plan, session.probed) + [Finding("warning", warning) for warning in plan.warnings]


def _about_alerts(session: Session) -> list[Finding]:
    """Checks that the alert channels can be reached, since one that was never used has recorded no failure."""
    if not (session.records() and session.facts.state.watchdog.channels):
        return []
    recorded = session.facts.alerts
    unreachable = {channel: cause for channel, cause in session.ask.try_alerts("").items() if cause}
    delivery = Delivery(recorded.waiting, recorded.failures | unreachable)
    return [Finding("problem", problem, webhooks.REMEDY) for problem in delivery.problems()]
