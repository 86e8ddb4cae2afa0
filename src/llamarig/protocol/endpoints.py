"""What a client needs to know of a gateway's models."""

from llamarig.common.errors import InputError, suggest
from llamarig.protocol.gateway import Inspection, Replica
from llamarig.protocol.reports.gateway import Endpoint


def of_gateway(inspection: Inspection, url: str, only: str) -> list[Endpoint]:
    """Returns an endpoint for each model of the gateway that is not stopped, the default model first."""
    running: dict[str, list[Replica]] = {}
    for route in inspection.routes:
        if route.state != "stopped":
            running.setdefault(route.replica.name, []).append(route.replica)
    if only and only not in running:
        raise InputError(f"The gateway has no running model '{only}'.", suggest(only, running))
    default = inspection.settings.default_model if inspection.settings else ""

    def order(name: str) -> tuple[bool, str]:
        is_default = any(default in (name, *replica.aliases) for replica in running[name])
        return not is_default, name

    return [_endpoint(url, running[name]) for name in sorted(running, key=order) if only in ("", name)]


def _endpoint(url: str, replicas: list[Replica]) -> Endpoint:
    """Returns an endpoint that promises only what is true of every replica."""
    return Endpoint(
        url=url,
        model=replicas[0].name,
        context=min((replica.context for replica in replicas if replica.context), default=None),
        key="YOUR_KEY",
        refuses_late_system=any(replica.refuses_late_system for replica in replicas),
        task=replicas[0].task,
        takes_images=all(replica.takes_images for replica in replicas),
    )
