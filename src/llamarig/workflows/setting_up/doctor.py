"""Checks a host and its part of the inventory. It changes nothing."""

import dataclasses

from llamarig.common.errors import RigError
from llamarig.connections.session import Session
from llamarig.planning import findings
from llamarig.planning.findings import Finding
from llamarig.planning.plan import Scope
from llamarig.workflows.reports import Report
from llamarig.workflows.steps import gathering


def examine(session: Session) -> Report:
    found = findings.about_host(session.probed)
    for name in session.host.names:
        try:
            plan = gathering.plan_host(session, Scope(name))
            found += findings.about_plan(plan, session.probed)
            found += [Finding("warning", warning) for warning in plan.warnings]
        except RigError as error:
            found.append(Finding("problem", error.cause, error.remedy))
    facts = session.facts
    about = {
        "os": facts.os,
        "cpu": facts.cpu,
        "cores": facts.cores,
        "memory_mib": facts.total_mib,
        "disk_free_mib": facts.disk_free_mib,
    }
    about |= {"driver": facts.nvidia.driver, "gpus": facts.nvidia.gpus, "toolkits": facts.toolkits}
    return about | {"findings": [dataclasses.asdict(each) for each in dict.fromkeys(found)]}
