"""deploy and provision."""

import dataclasses
import ipaddress
import json
import shlex
import urllib.parse
from collections.abc import Mapping

from llamarig.common import tcp
from llamarig.config import naming
from llamarig.config.services import Host
from llamarig.connections import fanout
from llamarig.connections.fanout import Outcomes
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning import foreign, planner
from llamarig.planning.plan import Plan, Scope
from llamarig.protocol.activation import Deploy
from llamarig.protocol.jobs import Download, Job
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.pins import Pins
from llamarig.protocol.reports.service import EXAMPLES
from llamarig.protocol.spec import Kind, Spec
from llamarig.workflows import jobs
from llamarig.workflows.deploy import activate, apply, gather, rpc_workers, takeover
from llamarig.workflows.gateway import key_history, registration, replicas, upgrade, uplinks


def deploy(lab: Lab, hosts: list[Host], scope: Scope) -> Outcomes[object]:
    naming.check(lab.project)
    for host in hosts:
        if error := naming.missing_gateway_error(lab.project, host):
            raise error
    gateways = [host for host in hosts if host.variables.rig_gateway and scope.covers(GATEWAY)]
    other_gateways = [name for name in lab.project.gateways if name not in (host.name for host in gateways)]

    def deploy_host(session: Session) -> registration.HostServices:
        activate.catch_up(session)
        if session.host.name in lab.project.gateways_in_use:
            upgrade.replace_haproxy(session)
        converge(session, scope)
        for former in session.ask.finish_move() if session.facts.state.former_roots else ():
            session.say.changed(f"erase the keys and records in {former}")
            session.say.note(f"Any models and engines in {former} are yours to delete, unless the inventory names one.")
        uplinks.unlink_former_gateways(session)
        registration.register(session, other_gateways)
        return registration.host_services(session) if gateways else registration.HostServices([], {}, [])

    # A host that uses RPC workers claims their hosts too, so it waits until those are free.
    rpc_clients = [host for host in hosts if any(service.rpc for service in host.services.values())]
    others = [host for host in hosts if host not in rpc_clients]
    outcomes = fanout.run(lab, others, deploy_host, claim=True)
    outcomes |= fanout.run(lab, rpc_clients, deploy_host, claim=True, in_turn=True)
    deployed = fanout.succeeded(outcomes)
    key_history.move_gateways(lab)
    ready = [host for host in gateways if host.name in deployed]
    return {**outcomes, **fanout.run(lab, ready, lambda session: registration.register_all_hosts(session, deployed))}


def prepare(lab: Lab, hosts: list[Host], scope: Scope) -> Outcomes[None]:
    """Provisions, builds and downloads: the part of a deploy that leaves the servers alone."""

    def prepare_host(session: Session) -> None:
        activate.catch_up(session)
        replaced = takeover.find(session, scope.replace)
        plan = gather.plan_host(session, dataclasses.replace(scope, starts=False))
        takeover.check(session, replaced, plan)
        plan = apply.prepare(session, plan)
        for planned in plan.changing:
            session.say.ok(f"{planned.spec.name} is ready for `deploy`")
        if not plan.changing:
            session.say.ok("there is nothing to prepare")

    return fanout.run(lab, hosts, prepare_host, claim=True)


def provision(lab: Lab, hosts: list[Host], scope: Scope) -> Outcomes[None]:
    def provision_host(session: Session) -> None:
        apply.provision(session, gather.plan_host(session, dataclasses.replace(scope, strict=False)))
        session.say.ok("the host has what its services need")

    return fanout.run(lab, hosts, provision_host, claim=True)


def converge(session: Session, scope: Scope, pinned: Mapping[str, Pins] | None = None) -> None:
    """Brings one host to what its inventory says. `pinned` overrides the lock file, by service."""
    if session.facts.api_key_fault:
        session.say.warn(session.facts.api_key_fault)
    for warning in planner.left_alone(session.probed):
        session.say.warn(warning)
    replaced = takeover.find(session, scope.replace)
    plan = gather.plan_host(session, scope, pinned)
    takeover.check(session, replaced, plan)
    replicas.check(session, plan.changing)
    if checks := _verification_jobs(session, plan, scope.force or bool(session.facts.state.former_roots)):
        jobs.prepare(session, checks)
        plan = gather.plan_again(session, plan)
    if not plan.is_empty:
        plan = apply.prepare(session, plan)
    running = [planned.spec for name, planned in plan.services.items() if name not in plan.park]
    with rpc_workers.on_same_build(session, running):
        replacements = takeover.prepare(session, scope.replace, plan)
        if plan.is_empty and not replacements:
            apply.update_records(session, plan)
            activate.write_lock(session)
        else:
            apply.apply(session, plan, Deploy(renamed=plan.renamed, replace=replacements, compare=scope.compare))
    takeover.print_result(session, scope.replace, replacements)
    _print_summary(session, plan)
    for warning in foreign.boot_conflicts(session.probed):
        session.say.warn(warning)


def _verification_jobs(session: Session, plan: Plan, force: bool) -> list[Job]:
    """Returns jobs that hash downloaded models. That takes minutes, so it is done only where there is a doubt."""
    checks = {}
    for name, planned in plan.services.items():
        status = session.facts.services.get(name)
        is_in_doubt = force or (status and (status.state == "failing" or status.downloads_changed))
        for pin in planned.spec.pins.models.values():
            # The plan fetches what is gone or cut short, but has no jobs for a service that a rollback holds.
            needs_a_check = is_in_doubt if session.facts.has(pin) else name in plan.held
            if needs_a_check:
                work = Download(pin, session.host.variables.rig_model_dirs, verify=True)
                checks[pin.content] = Job.create(work, f"check the files of {pin.wanted}", ["check", pin.artefacts])
    return list(checks.values())


def _print_summary(session: Session, plan: Plan) -> None:
    say = session.say
    touched = (*plan.start, *plan.park, *plan.stop, *plan.adjust)
    for name, planned in plan.services.items():
        if name in plan.held:
            say.warn(
                f"{name} stays on its rolled-back version. "
                f"To deploy the inventory's again: `deploy --host {session.host.name} --force`"
            )
        if name in plan.start and name not in plan.deferred:
            print_access_hints(session, planned.spec)
        elif name not in touched:
            say.ok(f"{name} is {session.facts.services[name].state} at {session.url(planned.spec)}")
    for name, service in session.host.services.items():
        spec = session.facts.state.serving(name)
        if (
            spec
            and name not in plan.services
            and service.kind.serves_a_model
            and not session.host.has_same_access(spec)
        ):
            say.warn(f"{name} still has the earlier rig_bind and rig_api_key. Deploy without --service.")
    if any(plan.services[name].spec.launch.runtime == "process" for name in plan.start):
        say.note("Under the `process` runtime a reboot ends the servers; `deploy` or `start` brings them back.")


def print_access_hints(session: Session, spec: Spec) -> None:
    """Says how to reach a service that has just started, and warns if it cannot be reached from here."""
    host = session.host
    url = session.url(spec)
    if spec.demand:
        session.say.note(f"A request through the gateway loads {spec.name}. `connect` has the settings for that.")
        return
    if not host.is_local and ipaddress.ip_address(spec.bind).is_loopback:
        session.say.note(
            f"{spec.name} listens on the host's loopback only; `ssh -L {spec.port}:{spec.bind}:{spec.port}` reaches it."
        )
    elif spec.kind is not Kind.RPC_WORKER and not tcp.accepts(urllib.parse.urlsplit(url).netloc):
        session.say.warn(
            f"{spec.name} answers on its host, but {url} does not answer from here, so a firewall is in the way. "
            f"With ufw: sudo ufw allow {spec.port}/tcp. If the host has another address, set rig_address."
        )
    if spec.gate.kind in EXAMPLES:
        route, body = EXAMPLES[spec.gate.kind]
        key = f' -H "Authorization: Bearer {session.key_command}"' if spec.keyed else ""
        data = shlex.quote(json.dumps({"model": spec.name, **body}))
        session.say.note(
            f"Try it: curl {shlex.quote(f'{url}/v1/{route}')}{key} -H 'Content-Type: application/json' -d {data}"
        )
