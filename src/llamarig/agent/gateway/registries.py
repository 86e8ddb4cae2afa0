"""The gateway's registry on disk. It outlasts the gateway, since nobody can make its keys again."""

from llamarig.agent.gateway import maps
from llamarig.agent.store.rig import Rig
from llamarig.common.store import Store
from llamarig.protocol.access import Keyring
from llamarig.protocol.gateway import FOLDER, FORMAT, Registry


def store(rig: Rig) -> Store[Registry]:
    file = rig.root / FOLDER / "registry.json"
    return Store(file, rig.run_file("registry.copy"), Registry, FORMAT, essential="hosts")


def read(rig: Rig) -> Registry:
    """Where the file and its copy are both lost, HAProxy's map still has the keys. A deploy brings the rest."""
    return store(rig).read().value or Registry(people=Keyring(maps.keys_in_use(rig)))
