"""Applies a plan to one host. Deploys, updates and RPC workers all use this."""

import dataclasses
import secrets

from llamarig.common.errors import RigError
from llamarig.connections import certificates
from llamarig.connections.session import Session
from llamarig.planning import ownership, supervision
from llamarig.planning.engine import dialect
from llamarig.planning.plan import Plan
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.activation import (
    Activation,
    Deploy,
    Update,
)
from llamarig.protocol.gateway import GatewayChange
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.state import Source
from llamarig.workflows import jobs
from llamarig.workflows.deploy import activate, flag_check, gather, provisioning


def prepare(session: Session, plan: Plan) -> Plan:
    """Does all that can be done while the old servers keep serving. Returns the plan for the rest."""
    _warn(session, plan)
    plan = provision(session, plan)
    if plan.jobs:
        jobs.prepare(session, plan.jobs)
    if plan.jobs and not plan.scope.starts:
        session.ask.keep_pins([job.id for job in plan.jobs])
    spellings = {planned.spec.name: flag_check.spellings(session, planned) for planned in plan.changing}
    if plan.jobs or any(plan.services[name].spec.spellings != accepted for name, accepted in spellings.items()):
        plan = gather.plan_again(session, plan, spellings)
    _warn(session, plan)
    for planned in plan.changing:
        for translation in dialect.translations(planned.settings, planned.spec.spellings):
            session.say.note(f"{planned.spec.name}: {translation}")
    return plan


def provision(session: Session, plan: Plan) -> Plan:
    """Runs the steps, and plans again after each: a host without Python or Docker cannot yet report what it has."""
    tried: list[str] = []
    while steps := [step for step in plan.provision if step.title not in tried]:
        provisioning.run(session, steps[0])
        tried.append(steps[0].title)
        session.reconnect()
        plan = gather.plan_again(session, plan)
    if lacking := [step for step in plan.provision if not step.optional]:
        step = lacking[0]
        raise RigError(f"The step '{step.title}' ran, and the host still lacks it.", step.remedy or "Run `doctor`.")
    return plan


def apply(session: Session, plan: Plan, purpose: Deploy | Update) -> None:
    """Carries out a plan whose builds and downloads are done."""
    if GATEWAY in plan.start and (gateway := session.host.variables.rig_gateway):
        settings = gateway_plan.gateway_settings(gateway, session.probed)
        session.ask.change_gateway(GatewayChange(settings, certificates.new_identity()))
    if plan.supervisor:
        session.ask.ensure_watchdog(supervision.settings(session.probed), plan.supervisor)
        session.say.changed(f"run the watchdog, under {plan.supervisor}")
    work = activation(session, plan, purpose)
    if plan.activates or work.replaced:
        activate.activate(session, work)
        for step in plan.activation_steps():
            session.say.changed(step)
    update_records(session, plan)
    if plan.remove and not session.records():
        session.ask.ensure_watchdog(supervision.settings(session.probed), "")
    activate.write_lock(session, tuple(plan.adjust))
    if remaining := gather.plan_again(session, plan).steps(optional=False):
        raise RigError(f"After all that, this is still to do: {'; '.join(remaining)}.", "Run `status` and `why`.")


def update_records(session: Session, plan: Plan) -> None:
    """Stores the changes that need no restart, and which inventory each service came from."""
    sources = {}
    for name, source in _sources(session, plan).items():
        stored = session.records()[name].source
        if not stored or (stored.salted, stored.host) != (source.salted, source.host):
            sources[name] = source
    if plan.adjust or plan.release or sources:
        session.ask.adjust([plan.services[name].spec for name in plan.adjust], plan.release, sources)
    for step in plan.record_steps():
        session.say.changed(step)


def activation(session: Session, plan: Plan, purpose: Deploy | Update) -> Activation:
    evicted = [session.records()[name].current.spec for name in plan.evicted]
    return Activation(
        session.lab.user,
        dataclasses.replace(purpose, sources=_sources(session, plan)),
        start=[plan.services[name].spec for name in plan.start] + evicted,
        park=[plan.services[name].spec for name in plan.park],
        check=plan.check,
        stop=plan.stop,
        remove=plan.remove,
        held_inputs={name: session.host.services[name].inputs for name in plan.held},
    )


def _sources(session: Session, plan: Plan) -> dict[str, Source]:
    sources = {}
    for name in plan.services:
        stored = session.records()[name].source if name in session.records() else None
        salt = stored.salt if stored and stored.salt else secrets.token_hex(16)
        sources[name] = dataclasses.replace(ownership.source(name, session.host, session.checkout), salt=salt)
    return sources


def _warn(session: Session, plan: Plan) -> None:
    for warning in plan.warnings:
        session.say.warn(warning)
