"""Keeps a service's RPC workers on the same build as the service. The RPC protocol guarantees nothing otherwise."""

import contextlib
from collections.abc import Iterator, Sequence

from llamarig.common.errors import RigError
from llamarig.config.services import worker_name
from llamarig.connections.session import Session
from llamarig.planning.plan import Plan, Scope
from llamarig.protocol.activation import Deploy
from llamarig.protocol.pins import Pins
from llamarig.protocol.spec import Spec
from llamarig.workflows.deploy import activate, apply, gather


@contextlib.contextmanager
def on_same_build(session: Session, specs: Sequence[Spec]) -> Iterator[None]:
    """Moves the workers to the services' builds before the block. If it fails, they go back with the services."""
    try:
        _deploy_workers(session, specs)
        yield
    except RigError:
        with contextlib.suppress(RigError):
            _deploy_workers(session, [old for spec in specs if (old := session.facts.state.serving(spec.name))])
        raise


def _deploy_workers(session: Session, specs: Sequence[Spec]) -> None:
    """Deploys the workers. All are built before any is restarted, since the service is down from then on."""
    with contextlib.ExitStack() as stack:
        workers: dict[str, Session] = {}
        plans: list[tuple[Session, Plan]] = []
        for spec in specs:
            for host in _worker_hosts(session, spec):
                if host not in workers:
                    workers[host] = stack.enter_context(
                        Session(session.lab, session.lab.project.host(host), claim=True)
                    )
                    activate.catch_up(workers[host])
                plans.append((workers[host], _prepare(workers[host], worker_name(session.host.name, spec.name), spec)))
        for worker_session, prepared in plans:
            plan = gather.plan_again(worker_session, prepared)  # another worker there may have changed since
            if not plan.is_empty:
                apply.apply(worker_session, plan, Deploy(renamed=plan.renamed))


def _worker_hosts(session: Session, spec: Spec) -> list[str]:
    service = session.host.services.get(spec.name)
    return list(service.rpc) if service and spec.peers else []


def _prepare(session: Session, worker: str, client: Spec) -> Plan:
    plan = gather.plan_host(session, Scope(worker), {worker: Pins(client.pins.engine)})
    return plan if plan.is_empty else apply.prepare(session, plan)
