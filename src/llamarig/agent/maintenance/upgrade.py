"""Upgrades a host whose state has an older format. Every task that changes the host does this first."""

import contextlib
import dataclasses

from llamarig.agent.store import health_records, installation
from llamarig.agent.store.rig import Rig
from llamarig.agent.watchdog import supervision
from llamarig.common import evidence, files
from llamarig.common.errors import RigError
from llamarig.protocol import migrations
from llamarig.protocol.state import FORMAT


def try_upgrade(rig: Rig, agent_source: str) -> bool:
    """Replaces the watchdog, which would refuse the current format, and then stores it. Returns whether that is done.

    A task goes on if this fails, since it may be an emergency. The next task tries again.
    """
    state = rig.store.read().value
    if not state or state.format == FORMAT:
        return True
    with contextlib.suppress(OSError, RigError), files.locked(rig.activation_lock, wait=False) as is_free:
        if is_free:
            installation.install(rig, agent_source)
            if watchdog := supervision.running_version(rig):
                supervision.ensure(rig, watchdog.split()[-1])
            for name, record in state.services.items():
                if record.kind.serves_a_model:
                    _remove_prompts_from_incidents(rig, name)
            with rig.changing_state() as state:
                state.format = FORMAT
            return True
    return False


def replace_digests(rig: Rig, new_by_old: dict[str, str]) -> None:
    """Replaces old digests of the inventory by current ones, unless the disk is full or an activation is running."""
    with contextlib.suppress(OSError), files.locked(rig.activation_lock, wait=False) as is_free:
        if is_free:
            with rig.changing_state() as state:
                migrations.replace_digests(state, new_by_old)


def _remove_prompts_from_incidents(rig: Rig, name: str) -> None:
    cleaned = [
        dataclasses.replace(incident, log="\n".join(map(evidence.redact, incident.log.split("\n"))))
        for incident in health_records.incidents(rig, name)
    ]
    health_records.write_incidents(rig, name, cleaned)
