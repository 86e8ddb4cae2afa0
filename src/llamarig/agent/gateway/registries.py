"""The gateway's registry on disk. It outlasts the gateway, since nobody can make its keys again."""

import time

from llamarig.agent.gateway import maps
from llamarig.agent.store.rig import Rig
from llamarig.common.store import Store
from llamarig.protocol.gateway import FOLDER, FORMAT, Registry


def store(rig: Rig) -> Store[Registry]:
    return Store(rig.root / FOLDER / "registry.json", rig.run_file("registry.copy"), Registry, FORMAT, essential="keys")


def read(rig: Rig) -> Registry:
    """Where the file and its copy are both lost, HAProxy's map still has the keys. A deploy brings the rest."""
    if registry := store(rig).read().value:
        return registry
    return Registry(keys=maps.keys_in_use(rig, added=time.time()))
