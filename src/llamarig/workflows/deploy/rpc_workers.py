"""Keeps a service's RPC workers on the very build that it runs: the protocol has no other guarantee."""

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
def aligned(session: Session, specs: Sequence[Spec]) -> Iterator[None]:
    """Workers go first. If the service then fails, they go back with it."""
    try:
        _align(session, specs)
        yield
    except RigError:
        with contextlib.suppress(RigError):
            _align(session, [old for spec in specs if (old := session.facts.state.serving(spec.name))])
        raise


def _align(session: Session, specs: Sequence[Spec]) -> None:
    """Every worker is built before any is restarted, since the service is down from then on."""
    with contextlib.ExitStack() as stack:
        lenders: dict[str, Session] = {}
        plans: list[tuple[Session, Plan]] = []
        for spec in specs:
            for host in _lending_hosts(session, spec):
                if host not in lenders:
                    lenders[host] = stack.enter_context(
                        Session(session.lab, session.lab.project.host(host), claim=True)
                    )
                    activate.catch_up(lenders[host])
                plans.append((lenders[host], _prepare(lenders[host], worker_name(session.host.name, spec.name), spec)))
        for lender, prepared in plans:
            plan = gather.plan_again(lender, prepared)  # another worker there may have been seen to meanwhile
            if not plan.is_empty:
                apply.apply(lender, plan, Deploy(renamed=plan.renamed))


def _lending_hosts(session: Session, spec: Spec) -> list[str]:
    service = session.host.services.get(spec.name)
    return list(service.rpc) if service and spec.peers else []


def _prepare(lender: Session, worker: str, borrower: Spec) -> Plan:
    plan = gather.plan_host(lender, Scope(worker), {worker: Pins(borrower.pins.engine)})
    return plan if plan.is_empty else apply.prepare(lender, plan)
