"""Which hosts of a shared inventory a task is meant for."""

from collections.abc import Callable

from llamarig.common.errors import InputError
from llamarig.config.ansible import settings
from llamarig.config.host_variables import HostVariables
from llamarig.config.inventory import Inventory


def select(pattern: str, inventory: Inventory, variables: Callable[[str], HostVariables]) -> list[str]:
    """Returns the pattern's hosts, without other tools' hosts. A host that is named is always included."""
    listed = inventory.select(pattern)
    named = {name.strip() for name in pattern.split(",")}
    selected = [name for name in listed if name in named or variables(name).is_in_use]
    sources = inventory.sources
    is_shared = not sources.is_default or (sources.root / settings.FILE).exists()
    if is_shared and selected:
        return selected
    if not sources.is_default and "all" in named and len(listed) > 1:
        raise InputError(
            f"No host in {', '.join(sources.names)} has rig_services yet.",
            "Name a host or a group. `init --host NAME` proposes services for one.",
        )
    # In an inventory of llamarig's own, a host without services is still waiting for them.
    return [name for name in listed if name in selected or variables(name).can_be_reached] or listed
