"""What a client needs to know of a host's models."""

from llamarig.common.errors import InputError, suggest
from llamarig.connections.session import Session
from llamarig.protocol.gateway import GATEWAY, Replica
from llamarig.protocol.reports.operating import Endpoint


def endpoints(session: Session, only: str, direct: bool) -> list[Endpoint]:
    """Through the gateway where the host has one. Its default model comes first."""
    if GATEWAY in session.records() and not direct:
        return _through_the_gateway(session, only)
    return [
        Endpoint(
            url=session.url(record.current.spec),
            model=name,
            context=record.current.figures.slot_context,
            key=session.key_command if record.current.spec.keyed else "none",
            refuses_late_system=record.current.figures.refuses_late_system,
            task=record.current.spec.gate.kind,
            takes_images=record.current.takes_images,
        )
        for name, record in session.records(only).items()
        if record.kind.serves_a_model and (only or not record.stopped)
    ]


def _through_the_gateway(session: Session, only: str) -> list[Endpoint]:
    found = session.ask.inspect_gateway()
    running: dict[str, list[Replica]] = {}
    for route in found.routes:
        if route.state != "stopped":
            running.setdefault(route.replica.name, []).append(route.replica)
    if only and only not in running:
        raise InputError(f"The gateway has no running model '{only}'.", suggest(only, running))
    default = found.settings.default_model if found.settings else ""

    def order(name: str) -> tuple[bool, str]:
        is_default = any(default in (name, *replica.aliases) for replica in running[name])
        return not is_default, name

    url = session.url(session.records()[GATEWAY].current.spec)
    return [_of_replicas(url, running[name]) for name in sorted(running, key=order) if only in ("", name)]


def _of_replicas(url: str, replicas: list[Replica]) -> Endpoint:
    """What holds whichever of them answers."""
    return Endpoint(
        url=url,
        model=replicas[0].name,
        context=min((each.context for each in replicas if each.context), default=None),
        key="YOUR_KEY",
        refuses_late_system=any(each.refuses_late_system for each in replicas),
        task=replicas[0].task,
        takes_images=all(each.takes_images for each in replicas),
    )
