"""What a client needs to know of a gateway's models."""

from llamarig.common.errors import InputError, suggest
from llamarig.protocol.gateway import Inspection, Replica
from llamarig.protocol.reports.gateway import Endpoint


def at_a_gateway(found: Inspection, url: str, only: str) -> list[Endpoint]:
    """Its default model comes first."""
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
