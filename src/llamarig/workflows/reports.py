"""What the tasks that only look have to say about a host. Each returns that host's part of the JSON."""

import dataclasses
import time
from typing import Any

from llamarig.connections.session import Session
from llamarig.planning import differences, ownership, planner
from llamarig.planning.engine import dialect
from llamarig.planning.plan import Plan, Scope
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol import secrets
from llamarig.protocol.state import Generation, Record
from llamarig.workflows.steps import flagcheck, gathering

Report = dict[str, Any]

SHOWN_INCIDENTS = 5


def status(session: Session, only: str) -> Report:
    records, services = session.facts.state.services, {}
    for name in (name for name in dict.fromkeys((*session.host.names, *records)) if only in ("", name)):
        if name in records:
            services[name] = _status(session, name, records[name])
        else:
            services[name] = {
                "state": "stopped",
                "wanted": True,
                "url": None,
                "restarts": 0,
                "drift": "It is not deployed.",
            }
    if former := ownership.former_root(session.probed):
        session.say.warn(f"Its services still run under the earlier rig_root, {former}. `deploy` moves them.")
    if session.facts.state_fault:
        session.say.warn(f"{session.facts.state_fault} `deploy` writes it again.")
    if session.facts.api_key_fault:
        session.say.warn(session.facts.api_key_fault)
    return {"services": services, "watchdog": bool(session.facts.watchdog) if records else None}


def is_unwell(report: Report) -> bool:
    """A service that was stopped on purpose is as it should be."""
    wanted = [each for each in report["services"].values() if each["wanted"]]
    return report["watchdog"] is False or any(each["state"] not in ("healthy", "sleeping") for each in wanted)


def why(session: Session, only: str) -> Report:
    services = {}
    for name in session.records(only):
        seen, incidents = session.facts.services[name], session.ask.incidents(name)[::-1][:SHOWN_INCIDENTS]
        listed = [dataclasses.asdict(incident) | {"at": moment(incident.at)} for incident in incidents]
        services[name] = {"state": seen.condition, "reason": seen.reason, "incidents": listed}
    return {"services": services}


def history(session: Session, only: str) -> Report:
    services = {}
    for name, record in session.records(only).items():
        pairs = zip([None, *record.generations], record.generations, strict=False)
        generations = [_generation(before, generation) for before, generation in pairs]
        services[name] = {
            "generations": generations[::-1],
            "rollback_to": record.current.replaces or None,
            "rejected": record.rejected,
        }
    return {"services": services}


def preview(session: Session, scope: Scope) -> Report:
    found = gathering.plan_host(session, dataclasses.replace(scope, strict=False))
    if at_hand := [planned for planned in found.changing if _is_at_hand(planned) and session.facts.python]:
        spellings = {planned.spec.name: flagcheck.spellings(session, planned) for planned in at_hand}
        found = gathering.plan_again(session, found, spellings)
    services = {name: _planned(session, found, planned) for name, planned in found.services.items()}
    warnings = [
        *map(str, ownership.refusals(session.probed, scope.only)),
        *found.warnings,
        *planner.left_alone(session.probed),
    ]
    return {"services": services, "steps": found.steps(optional=not found.is_empty), "warnings": warnings}


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def _is_at_hand(planned: PlannedService) -> bool:
    """Whether its binary can be asked without changing the host, as starting a container would."""
    return not (planned.supplied.jobs or planned.supplied.image) and all(planned.spec.launch.stamps.values())


def _status(session: Session, name: str, record: Record) -> Report:
    seen, spec = session.facts.services[name], record.current.spec
    return {
        "state": seen.condition,
        "wanted": not record.stopped,
        "url": session.url(spec),
        "restarts": seen.watch.restarts,
        "reason": seen.reason,
        "runtime": spec.launch.runtime,
        "build": spec.build,
        "generation": record.current.number,
        "pid": seen.pid,
        "uptime_seconds": seen.uptime and round(seen.uptime),
        "memory_mib": seen.memory_mib,
        "gpu_mib": seen.gpu_mib,
        "gpu_share": seen.gpu_share and round(seen.gpu_share, 2),
        "tokens_per_second": seen.watch.tokens_per_second,
        "draft_acceptance": seen.watch.draft_acceptance,
        "drift": differences.drift(name, session.probed),
    }


def _generation(before: Generation | None, generation: Generation) -> Report:
    spec = generation.spec
    return {
        "number": generation.number,
        "at": moment(generation.at),
        "by": generation.by,
        "reason": generation.reason,
        "build": spec.build,
        "version": spec.pins.engine and spec.pins.engine.version,
        "models": {part: f"{pin.wanted} at {pin.revision}" for part, pin in spec.pins.models.items()},
        "changes": differences.between(before.spec, spec) if before else [],
        "figures": dataclasses.asdict(generation.figures),
    }


def _planned(session: Session, found: Plan, planned: PlannedService) -> Report:
    spec, supplied, name = planned.spec, planned.supplied, planned.spec.name
    actions = {
        "start": found.start,
        "prepare": found.park,
        "stop": found.stop,
        "hold": found.held,
        "adjust": found.adjust,
    }
    return {
        "action": next((action for action, names in actions.items() if name in names), "none"),
        "engine": spec.engine,
        "why": planned.request.choice.why if planned.request else "",
        "version": spec.pins.engine and spec.pins.engine.version,
        "runtime": spec.launch.runtime,
        "backend": spec.backend,
        "argv": spec.launch.argv,
        "env": secrets.without(spec.launch.env),
        **({"cmake": supplied.cmake} if supplied.cmake else {}),
        **({"image": spec.launch.image} if spec.launch.image else {}),
        **({"toolkit": f"{supplied.toolkit}: {supplied.toolkit.why}"} if supplied.toolkit else {}),
        "unresolved": planned.unresolved,
        "translations": dialect.translations(planned.settings, spec.spellings),
        "diff": differences.definition_diff(planned, session.facts) if name in found.start else "",
    }
