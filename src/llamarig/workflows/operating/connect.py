"""What a client needs to know of a host's models."""

from llamarig.common.errors import InputError, suggest
from llamarig.connections.session import Session
from llamarig.protocol.gateway import GATEWAY, GatewayChange
from llamarig.protocol.reports.operating import Endpoint


def endpoints(session: Session, only: str, direct: bool) -> list[Endpoint]:
    """Through the gateway where the host has one."""
    if GATEWAY in session.records() and not direct:
        return _through_the_gateway(session, only)
    return [
        Endpoint(
            url=session.url(record.current.spec),
            model=name,
            context=record.current.figures.slot_context,
            key=session.key_command if record.current.spec.keyed else "none",
            refuses_late_system=record.current.figures.refuses_late_system,
        )
        for name, record in session.records(only).items()
        if record.kind.serves_a_model and (only or not record.stopped)
    ]


def _through_the_gateway(session: Session, only: str) -> list[Endpoint]:
    view = session.ask.gateway(GatewayChange())
    if only and only not in view.contexts:
        raise InputError(f"The gateway has no running model '{only}'.", suggest(only, view.contexts))
    url = session.url(session.records()[GATEWAY].current.spec)
    return [
        Endpoint(url, name, view.contexts[name], "YOUR_KEY", name in view.refusing_late_system)
        for name in sorted(view.contexts)
        if only in ("", name)
    ]
