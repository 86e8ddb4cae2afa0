"""plan: what a deploy would do. It changes nothing."""

import dataclasses

from llamarig.config import naming
from llamarig.connections.session import Session
from llamarig.planning import differences, foreign, ownership, planner
from llamarig.planning.engine import dialect
from llamarig.planning.plan import Plan, Scope
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol import secrets
from llamarig.protocol.facts import Facts
from llamarig.protocol.reports import engine_version
from llamarig.protocol.reports.deploy import Action, Preview, ServicePreview
from llamarig.workflows.deploy import flag_check, gather, takeover
from llamarig.workflows.gateway import key_history, replicas, routes


def report(session: Session, scope: Scope) -> Preview:
    naming.check(session.lab.project)
    moves = _moves(session)
    session.assume_moved()
    replaced = takeover.find(session, scope.replace)
    plan = gather.plan_host(session, dataclasses.replace(scope, strict=False))
    replicas.check(session, plan.changing)
    plan = with_flags_checked(session, plan)
    refusals = [str(refusal) for refusal in ownership.refusals(session.probed, scope.only)]
    if error := naming.missing_gateway_error(session.lab.project, session.host):
        refusals.append(str(error))
    refusals += [str(step.refusal) for step in plan.provision if not (step.commands or step.optional)]
    plan.warnings += takeover.check(session, replaced, plan)
    return Preview(
        services={name: _preview(planned, plan, session.facts) for name, planned in plan.services.items()},
        steps=[
            *moves,
            *plan.steps(optional=not plan.is_empty),
            *(old.server.stop_step for old in replaced),
            *routes.steps(session),
        ],
        warnings=[
            *refusals,
            *plan.warnings,
            *planner.left_alone(session.probed),
            *foreign.boot_conflicts(session.probed),
        ],
    )


def with_flags_checked(session: Session, plan: Plan) -> Plan:
    """Checks the flags of each changing service whose binary is on the host already."""
    runnable = [planned for planned in plan.changing if _has_binary(planned, session.facts) and not session.new_root]
    spellings = {planned.spec.name: flag_check.spellings(session, planned) for planned in runnable}
    return gather.plan_again(session, plan, spellings) if spellings else plan


def _moves(session: Session) -> list[str]:
    steps = [ownership.move_step(session.host.variables.rig_root, session.new_root)] if session.new_root else []
    if session.host.variables.rig_gateway:
        formers = key_history.former_gateways(session.lab.project)
        steps += [f"take over the keys and usage of the gateway on {name}" for name in formers]
    return steps


def _has_binary(planned: PlannedService, facts: Facts) -> bool:
    """Returns whether the service's binary can be run without changing the host, as starting a container would."""
    if not facts.python or planned.supplied.jobs or planned.supplied.image:
        return False
    return all(planned.spec.launch.stamps.values())


def _preview(planned: PlannedService, plan: Plan, facts: Facts) -> ServicePreview:
    spec, toolkit = planned.spec, planned.supplied.toolkit
    return ServicePreview(
        action=_action(spec.name, plan),
        engine=spec.engine,
        why=planned.request.choice.why if planned.request else "",
        version=engine_version(spec.pins),
        runtime=spec.launch.runtime,
        backend=spec.backend,
        argv=spec.launch.argv,
        env=secrets.without(spec.launch.env),
        unresolved=planned.unresolved,
        translations=dialect.translations(planned.settings, spec.spellings),
        diff=differences.definition_diff(planned, facts) if spec.name in plan.start else "",
        cmake=planned.supplied.cmake or None,
        image=spec.launch.image or None,
        toolkit=f"{toolkit}: {toolkit.why}" if toolkit else None,
    )


def _action(name: str, plan: Plan) -> Action:
    if name in plan.start:
        return "start"
    if name in plan.park:
        return "prepare"
    if name in plan.stop:
        return "stop"
    if name in plan.held:
        return "hold"
    return "adjust" if name in plan.adjust else "none"
