"""Moves a host from one rig_root to another. Its services run from the former one until a deploy restarts them."""

import dataclasses
import os
import shutil
from pathlib import Path

from llamarig.agent.activation import recovery
from llamarig.agent.gateway import registry_store
from llamarig.agent.jobs import runner, space
from llamarig.agent.jobs.context import Context, ignore_cancellation
from llamarig.agent.maintenance import backups, erasure
from llamarig.agent.runtimes import salvage
from llamarig.agent.store import images, journal, manifest, removal
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.system import machine
from llamarig.agent.watchdog import supervision
from llamarig.common import files
from llamarig.protocol import spec as specs
from llamarig.protocol.backup import HostBackup
from llamarig.protocol.jobs import Move
from llamarig.protocol.names import GATEWAY_FOLDER, USAGE_DATABASE, slug
from llamarig.protocol.state import FORMAT, State


def run(context: Context, work: Move) -> None:
    """Moves the host to this root. The former root's state is cleared last, so an interrupted move can be rerun."""
    rig, former = context.rig, Rig(work.former_root, context.rig.agent_digest)
    exists = files.exists(former.root / MARKER)  # it may have been moved here, or deleted
    if exists:
        former.make_folders()
        _copy_files(context, former)
    ignore_cancellation()
    context.phase("taking over the services and keys")
    with files.locked(*[former.activation_lock] if exists else []):
        state = salvage.state(former)[0]
        if exists and state.trial:
            recovery.undo_abandoned(former)
            state = former.state()
        supervision.remove(former)
        if exists:
            runner.kill_all(former)
            _move_keys(rig, former)
            _copy_records(rig, former, state)
        _merge_state(rig, former, state)
        if exists:
            former.store.write(State())
    running = [record.current.spec for record in rig.state().services.values()]
    supervision.ensure(rig, specs.supervisor(running, machine.runs_systemd()))


def finish(rig: Rig) -> list[str]:
    """Erases the secrets in each former root from which no service runs any more. Returns those roots."""
    state = rig.state()
    in_use = {record.current.spec.root for record in state.services.values()}
    unused = [root for root in state.former_roots if root not in in_use and not state.trial]
    erased = erase_secrets(rig, unused)
    with rig.changing_state() as state:
        state.former_roots = [root for root in state.former_roots if root not in unused]
    return erased


def erase_secrets(rig: Rig, former_roots: list[str]) -> list[str]:
    """Erases former roots, except models and engines, which the inventory may name. Returns the erased roots."""
    formers = [Rig(root, rig.agent_digest) for root in former_roots if files.exists(Path(root, MARKER))]
    unused = [former for former in formers if not former.state().services]  # another project may be using one
    for former in unused:
        former.make_folders()
        _merge_usage(rig, former)
        erasure.erase(former, models=False, keys=True, engines=False)
    return [str(former.root) for former in unused]


def _copy_files(context: Context, former: Rig) -> None:
    """Hard-links what was downloaded and built, or copies it if it is on another disk."""
    rig, history = context.rig, salvage.state(former)[0]
    movable = history.movable_engines()
    wanted = [path for path in manifest.paths(former) if path.startswith(("models/", "files/")) or path in movable]
    wanted = [path for path in wanted if not files.exists(rig.root / path)]
    manifest.change(rig, add=wanted)
    for path in wanted:
        for source in reversed(manifest.files_of(former, path) if path.startswith("models/") else [former.root / path]):
            target = rig.root / source.relative_to(former.root)
            if source.exists() and not target.exists():
                _copy_entry(context, source, target, former)


def _copy_entry(context: Context, source: Path, target: Path, former: Rig) -> None:
    def link_or_copy(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:
            space.require(context, os.path.getsize(file), source.name, phase=f"copying {source.name}")
            shutil.copy2(file, copy)

    staged = target.with_name(f".{target.name}") if source.is_dir() else manifest.part_file(target)
    files.remove(staged)
    staged.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() and not source.resolve().is_relative_to(former.root):  # the user's file, which was adopted
        staged.symlink_to(source.resolve())
    elif source.is_dir():
        shutil.copytree(source, staged, symlinks=True, copy_function=link_or_copy)
    else:
        link_or_copy(str(source.resolve()), str(staged))
    files.publish(staged, target)


def _move_keys(rig: Rig, former: Rig) -> None:
    """Moves the keys. The former key file becomes a link, so that a server that restarts there has the current keys."""
    new_file, old_file = rig.key_file.file, former.key_file.file
    if new_file.is_symlink() and new_file.resolve() == old_file:  # the host is moving back
        for path in rig.key_file.paths:
            path.unlink(missing_ok=True)
    if (registry := registry_store.read(former)).settings:
        registry_store.store(rig).write(dataclasses.replace(registry, people=registry_store.read(rig).people))
    backups.restore(rig, dataclasses.replace(backups.take(former), services={}))
    if rig.key_file.keys():
        link = old_file.with_name(f".{old_file.name}.link")
        link.unlink(missing_ok=True)
        link.symlink_to(new_file)
        link.replace(old_file)


def _copy_records(rig: Rig, former: Rig, state: State) -> None:
    """Copies logs, incidents and the like. Secrets need no copy, since they are written at each start."""
    paths = [journal.file(former), *images.pull_records(former)]
    for name in map(slug, state.restored | state.services):
        paths += [*removal.records_of(former, name), former.run_file(RunFile.SERVICE_PID, name)]
    manifest.change(rig, add=map(manifest.service_folder, state.restored | state.services))
    for path in filter(files.exists, paths):
        target = rig.root / path.relative_to(former.root)
        target.parent.mkdir(exist_ok=True)
        shutil.copy2(path, target)


def _merge_state(rig: Rig, former: Rig, state: State) -> None:
    state.mark_processes(str(former.root))
    with rig.changing_state() as merged:
        if not merged.services:
            merged.watchdog, merged.uplinks, merged.latest = state.watchdog, state.uplinks, state.latest
            merged.pause, merged.schedule = state.pause, state.schedule
        merged.services = state.services | merged.services
        merged.restored = state.restored | merged.restored
        merged.former_roots = sorted({*merged.former_roots, *state.former_roots, str(former.root)} - {str(rig.root)})
        merged.format = FORMAT


def _merge_usage(rig: Rig, former: Rig) -> None:
    """Merges the former root's usage, which is complete only once the gateway has restarted from the new root."""
    if not files.exists(former.root / GATEWAY_FOLDER / USAGE_DATABASE):
        return
    from llamarig.agent.usage import database, queries

    backup = backups.take(former)
    backups.restore(rig, HostBackup(requests=backup.requests, usage=backup.usage))
    with database.opened(rig) as opened:
        queries.add_requests(opened, former.root / GATEWAY_FOLDER / USAGE_DATABASE)
