"""The gateway's registry on disk. It is kept when the gateway is removed, since its keys cannot be recreated."""

from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.common.store import Store
from llamarig.protocol import migrations
from llamarig.protocol.gateway import FORMAT, Registry
from llamarig.protocol.names import GATEWAY_FOLDER


def store(rig: Rig) -> Store[Registry]:
    file = rig.root / GATEWAY_FOLDER / "registry.json"
    return Store(
        file, rig.run_file(RunFile.REGISTRY_COPY), Registry, FORMAT, required_key="hosts", migrate=migrations.registry
    )


def lock(rig: Rig) -> Path:
    return rig.run_file(RunFile.REGISTRY_LOCK)


def read(rig: Rig) -> Registry:
    return store(rig).read().value or Registry()
