"""Checks a host and its part of the inventory. It changes nothing."""

from llamarig.common import webhooks
from llamarig.common.errors import RigError
from llamarig.config import naming
from llamarig.connections.session import Session
from llamarig.planning import findings
from llamarig.planning.plan import Scope
from llamarig.protocol.alerting import Delivery
from llamarig.protocol.reports.setting_up import Examination, Finding
from llamarig.workflows.setting_up import bug_report
from llamarig.workflows.steps import gathering


def examine(session: Session, with_report: bool = False) -> Examination:
    facts = session.facts
    found = findings.about_host(session.probed)
    if lack := naming.lack_of_gateway(session.lab.project, session.host):
        found.append(Finding("problem", lack.cause, lack.remedy))
    found += _about_alerts(session)
    for name in session.host.names:
        found += _about_service(session, name)
    found = list(dict.fromkeys(found))
    return Examination(
        cpu=facts.cpu,
        cores=facts.cores,
        memory_mib=facts.total_mib,
        gpus=facts.nvidia.gpus,
        amd_gpus=facts.amd,
        os=facts.os,
        disk_free_mib=facts.disk_free_mib,
        driver=facts.nvidia.driver,
        toolkits=facts.toolkits,
        findings=found,
        report=str(bug_report.write(session, found)) if with_report else None,
    )


def _about_service(session: Session, name: str) -> list[Finding]:
    try:
        plan = gathering.plan_host(session, Scope(name))
    except RigError as error:
        return [Finding("problem", error.cause, error.remedy)]
    return findings.about_plan(plan, session.probed) + [Finding("warning", warning) for warning in plan.warnings]


def _about_alerts(session: Session) -> list[Finding]:
    """A channel that has not been needed yet has no failure to show."""
    if not (session.records() and session.facts.state.watchdog.channels):
        return []
    known = session.facts.alerts
    out_of_reach = {channel: cause for channel, cause in session.ask.try_alerts("").items() if cause}
    delivery = Delivery(known.waiting, known.failures | out_of_reach)
    return [Finding("problem", problem, webhooks.REMEDY) for problem in delivery.problems()]
