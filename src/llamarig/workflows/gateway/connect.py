"""Collects what a client needs to know about a host's models."""

from llamarig.connections.session import Session
from llamarig.protocol.clients import gateway_endpoints
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.reports.gateway import Endpoint


def endpoints(session: Session, only: str, direct: bool) -> list[Endpoint]:
    """Returns the models' endpoints: at the gateway if the host has one, unless `direct`."""
    if GATEWAY in session.records() and not direct:
        url = session.url(session.records()[GATEWAY].current.spec)
        return gateway_endpoints(session.ask.inspect_gateway(), url, only)
    return [
        Endpoint(
            url=session.url(record.current.spec),
            model=name,
            context=record.current.context,
            key=session.key_command if record.current.spec.keyed else "none",
            refuses_late_system=record.current.figures.refuses_late_system,
            task=record.current.spec.gate.kind,
            takes_images=record.current.takes_images,
            shares_context=bool(record.current.shared_context) and record.current.spec.gate.generates_text,
        )
        for name, record in session.records(only).items()
        if record.kind.serves_a_model and (only or not record.stopped)
    ]
