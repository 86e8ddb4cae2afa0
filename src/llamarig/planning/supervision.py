"""The watchdog that a host is to have."""

from collections.abc import Iterable

from llamarig.planning import ownership
from llamarig.planning.probed import ProbedHost
from llamarig.protocol import spec
from llamarig.protocol.facts import Facts
from llamarig.protocol.spec import Spec, WatchdogSettings


def supervisor(specs: Iterable[Spec], facts: Facts) -> str:
    return spec.supervisor(specs, facts.systemd)


def settings(probed: ProbedHost) -> WatchdogSettings:
    """Returns the watchdog's settings. A host has one watchdog, so they stay while it has an unknown service."""
    if ownership.unknown_services(probed):
        return probed.facts.state.watchdog
    variables = probed.host.variables
    alerts, metrics = variables.rig_alerts, variables.rig_metrics
    return WatchdogSettings(
        host=probed.host.name,
        webhook=alerts.webhook,
        webhook_style=alerts.style,
        heartbeat=alerts.heartbeat,
        heartbeat_every=alerts.heartbeat_every,
        metrics_port=metrics.port if metrics else 0,
        metrics_bind=metrics.bind if metrics else "",
        min_available_mib=variables.rig_min_available_mib,
        min_free_disk_mib=variables.rig_min_free_disk_mib,
    )


def is_current(probed: ProbedHost, wanted_supervisor: str) -> bool:
    facts = probed.facts
    return facts.watchdog == f"{facts.agent_digest} {wanted_supervisor}" and facts.state.watchdog == settings(probed)
