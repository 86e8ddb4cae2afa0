"""status and why: how each service is doing, and what has gone wrong with it."""

import dataclasses

from llamarig.connections.session import Session
from llamarig.planning import differences
from llamarig.protocol.facts import Facts
from llamarig.protocol.gateway import Route
from llamarig.protocol.health import Incident, Readings
from llamarig.protocol.model_names import model_and_quant
from llamarig.protocol.reports import ByService, format_time
from llamarig.protocol.reports.service import (
    Incidents,
    NotDeployed,
    RunningJob,
    ScheduleStatus,
    ServiceStatus,
    ShownIncident,
    Status,
)
from llamarig.protocol.service_state import UP
from llamarig.workflows.gateway import routes

SHOWN_INCIDENTS = 5


def report(session: Session, only: str) -> Status:
    records = session.records()
    unreachable = routes.problems(session)
    at_gateways = routes.by_service(session)
    services: dict[str, ServiceStatus | NotDeployed] = {}
    for name in dict.fromkeys((*session.host.names, *records)):
        if only in ("", name) and name in records:
            services[name] = _status_of(session, name, unreachable.get(name), at_gateways.get(name, []))
        elif only in ("", name):
            services[name] = NotDeployed()
    running_from = {record.current.spec.root for record in records.values()} - {
        session.new_root or session.facts.root,
        "",
    }
    for former in {session.facts.root} if session.new_root else running_from:
        session.say.warn(f"Its services still run under the earlier rig_root, {former}. `deploy` moves them.")
    if session.facts.state_fault:
        session.say.warn(f"{session.facts.state_fault} `deploy` writes it again.")
    if session.facts.api_key_fault:
        session.say.warn(session.facts.api_key_fault)
    return Status(
        services,
        watchdog=bool(session.facts.watchdog) if records else None,
        alerts=session.facts.alerts,
        gauges=session.facts.gauges,
        task=session.facts.task or None,
        jobs=[RunningJob(job.title, job.by) for job in session.facts.jobs if job.running],
        schedule=_schedule(session.facts),
    )


def _schedule(facts: Facts) -> ScheduleStatus | None:
    if not (schedule := facts.state.schedule):
        return None
    last_run = format_time(schedule.last_run) if schedule.last_run else None
    return ScheduleStatus(
        schedule.when, schedule.checkout, last_run, schedule.outcome or None, facts.now > schedule.due
    )


def why(session: Session, only: str) -> ByService[Incidents]:
    services = {}
    for name in session.records(only):
        status = session.facts.services[name]
        latest = session.ask.incidents(name)[-SHOWN_INCIDENTS:]
        services[name] = Incidents(status.state, status.reason, [_shown_incident(item) for item in reversed(latest)])
    return ByService(services)


def _status_of(session: Session, name: str, gateways_problem: str | None, at_gateways: list[Route]) -> ServiceStatus:
    record = session.records()[name]
    status = session.facts.services[name]
    if gateways_problem and status.state in UP:
        status = dataclasses.replace(status, state="failing", reason=gateways_problem)
    spec, figures = record.current.spec, record.current.figures
    model, quant = model_and_quant(spec)
    busy = status.busy_slots
    if busy is None and (at_gateways or status.state != "healthy"):
        busy = sum(route.requests for route in at_gateways)
    readings = {field.name: getattr(status, field.name) for field in dataclasses.fields(Readings)}
    readings["busy_slots"] = busy if spec.kind.serves_a_model else None
    return ServiceStatus(
        **readings,
        state=status.state,
        wanted=not record.stopped,
        url=session.url(spec),
        restarts=status.watch.restarts,
        reason=status.reason,
        runtime=spec.launch.runtime,
        build=spec.build,
        generation=record.current.number,
        uptime_seconds=None if status.uptime is None else round(status.uptime),
        gpu_share=None if status.gpu_share is None else round(status.gpu_share, 2),
        tokens_per_second=status.watch.tokens_per_second,
        draft_acceptance=status.watch.draft_acceptance,
        drift=differences.drift(name, session.probed),
        load=spec.load,
        model=model,
        quant=quant,
        context=figures.slot_context,
        slots=figures.slots,
        queue=sum(route.waiting for route in at_gateways) if at_gateways else None,
    )


def _shown_incident(incident: Incident) -> ShownIncident:
    return ShownIncident(
        at=format_time(incident.at),
        kind=incident.kind,
        build=incident.build,
        generation=incident.generation,
        what=incident.what,
        cause=incident.cause,
        remedy=incident.remedy,
        log=incident.log,
        count=incident.count,
        evidence=incident.evidence,
    )
