"""Keeps a service's RPC workers on the very build that it runs: the protocol has no other guarantee."""

import contextlib
from collections.abc import Iterator, Sequence

from llamarig.common.errors import RigError
from llamarig.config.services import worker_name
from llamarig.connections.session import Session
from llamarig.planning.plan import Scope
from llamarig.protocol.pins import Pins
from llamarig.protocol.spec import Spec
from llamarig.workflows.steps import activating, converging
from llamarig.workflows.steps.gathering import Planner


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
        prepared = []
        for spec in specs:
            service = session.host.services.get(spec.name)
            for host in service.rpc if service and spec.peers else ():
                name = worker_name(session.host.name, spec.name)
                prepared.append((host, name, Pins(spec.pins.engine)))
        sessions = {
            host: stack.enter_context(Session(session.lab, session.lab.project.host(host), claim=True))
            for host in dict.fromkeys(each[0] for each in prepared)
        }
        planners = [Planner(sessions[host], Scope(name), {name: pins}) for host, name, pins in prepared]
        for planner in planners:
            activating.catch_up(planner.session)
            if not (plan := planner.plan()).is_empty:
                converging.prepare(planner, plan)
        for planner in planners:
            if not (plan := planner.plan()).is_empty:
                converging.apply(planner, plan, "deploy")
