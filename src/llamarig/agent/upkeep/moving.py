"""Takes over the services of an earlier rig_root. They go on running from there until a deploy replaces them."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

from llamarig.agent.activation import recovery
from llamarig.agent.gateway import registries
from llamarig.agent.runtimes import salvage
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.agent.upkeep import backups
from llamarig.agent.watchdog import supervision
from llamarig.common import files
from llamarig.protocol.names import slug
from llamarig.protocol.state import Record, State


def move_in(rig: Rig, former: Rig) -> None:
    """The former one lets go last, so that a run that is cut off can be repeated."""
    exists = files.exists(former.root / MARKER)  # it may have been moved here, or deleted
    locks = []
    if exists:
        former.make_folders()
        locks.append(former.activation_lock)
    with files.locked(*locks):
        state = salvage.state(former)[0]
        if exists and state.trial:
            recovery.undo_abandoned(former)
            state = former.state()
        supervision.remove(former)
        _copy_keys(rig, former)
        backups.add_usage(rig, backups.usage_of(former))
        with rig.changing_state() as ours:
            if not ours.services:
                ours.watchdog = state.watchdog
            for name, record in state.services.items():
                if name not in ours.services:
                    ours.services[name] = _taken_over(rig, former, record)
        if exists:
            former.store.write(State())


def _copy_keys(rig: Rig, former: Rig) -> None:
    if former.key_file.keys() and not rig.key_file.keys():
        rig.key_file.write(former.key_file.keys())
    registry = registries.read(former)
    if registry.keys and not registries.read(rig).keys:
        registries.store(rig).write(registry)


def _taken_over(rig: Rig, former: Rig, record: Record) -> Record:
    spec = record.current.spec
    for copied in (f"run/{slug(spec.name)}.service-pid", f"services/{slug(spec.name)}/incidents.json"):
        with contextlib.suppress(FileNotFoundError):
            Path(rig.root, copied).parent.mkdir(exist_ok=True)
            shutil.copy(former.root / copied, rig.root / copied)
    if spec.launch.runtime == "process":  # a unit or a Compose file names its root, and so differs from the next plan
        launch = dataclasses.replace(spec.launch, definition=f"WorkingDirectory={former.root}")
        record.current.spec = dataclasses.replace(spec, launch=launch)
    return record
