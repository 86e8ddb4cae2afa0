"""Changes the registry, and has HAProxy take the result without cutting a stream."""

import os
import signal
import tempfile
from pathlib import Path

from llamarig.agent import runtimes
from llamarig.agent.gateway import admin, counts, keymap, registries, rendering
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import toolchain
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files, wire
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import CONFIGURATION, FOLDER, GATEWAY, GatewayChange, GatewayView, Registry

RELOAD_SECONDS = 20
CONFIRM_SECONDS = 5


def apply(rig: Rig, change: GatewayChange) -> GatewayView:
    if not (change.settings or rig.state().serving(GATEWAY)):
        raise RigError("The gateway is not deployed.", "Run `deploy` for its host.")
    changed = False
    revoked = []
    with files.locked(rig.run_file("gateway.lock")):
        registry = registries.read(rig)
        if change.revoke:  # HAProxy may still take a key that an interrupted run struck from the registry
            revoked = sorted({*registry.keys, *keymap.in_use(rig).values()} & set(change.revoke))
        _merge(registry, change)
        if change.add or change.revoke:
            store_keys(rig, registry)
        if change.settings or change.hosts:
            changed = _store_routes(rig, registry, read_tls=bool(change.settings))
    running = [replica for replicas in registry.hosts.values() for replica in replicas if not replica.stopped]
    largest_first = sorted(running, key=lambda each: each.context or 0, reverse=True)
    return GatewayView(
        changed=changed,
        contexts={each.name: each.context for each in largest_first},  # so that a model's smallest is what stays
        keys=registry.keys,
        requests=counts.tally(rig),
        refusing_late_system=[each.name for each in running if each.refuses_late_system],
        revoked=revoked,
    )


def store_keys(rig: Rig, registry: Registry) -> None:
    """It depends on nothing but the keys, so that nothing else can keep one from being revoked."""
    try:
        registries.store(rig).write(registry)
    finally:
        confirmed = commands.wait_until(
            lambda: keymap.enforce(rig, registry.keys) or not _master(rig), CONFIRM_SECONDS, every=0.2
        )
    if not confirmed:
        raise RigError(
            "The change is stored, but HAProxy did not take it, so the earlier keys still count.",
            f"Run `restart --service {GATEWAY}`.",
        )


def mend(rig: Rig) -> None:
    """Finishes a change of keys that was cut off, and writes a damaged registry again."""
    with files.locked(rig.run_file("gateway.lock"), wait=False) as ours:
        if ours:
            registry = registries.read(rig)
            keymap.enforce(rig, registry.keys)
            registries.store(rig).write(registry)


def _store_routes(rig: Rig, registry: Registry, read_tls: bool) -> bool:
    """Says whether HAProxy had to be told."""
    folder = rig.root / FOLDER
    pending = rig.run_file("gateway.pending")
    if not registry.settings:
        raise RigError(
            "The gateway has lost its settings and routes; the keys are kept.", "Run `deploy` for the gateway's host."
        )
    wanted = rendering.files(registry, registry.settings)
    if read_tls:
        wanted["tls.pem"] = "\n".join(Path(path).expanduser().read_text() for path in registry.settings.tls_files)
    else:
        wanted["tls.pem"] = files.read(folder / "tls.pem")
    changed = pending.exists() or any(files.read(folder / name) != text for name, text in wanted.items())
    if changed:
        _validate(wanted, registry)
        pending.touch()  # or a run that ends before the reload would leave the next one nothing to do
    registries.store(rig).write(registry)
    if changed:
        for name, text in wanted.items():
            files.write_atomic(folder / name, text)
        _reload(rig)
        pending.unlink()
    return changed


def _merge(registry: Registry, change: GatewayChange) -> None:
    if known := sorted(change.add.keys() & registry.keys.keys()):
        raise RigError(f"{known[0]} has a key already.", "Revoke it first, or choose another name.")
    registry.settings = wire.replacing(registry.settings, change.settings or registry.settings)
    hosts = registry.hosts | change.hosts
    registry.hosts = {host: hosts[host] for host in sorted(hosts) if host not in change.forget}
    registry.revoked += [key.sha256 for person, key in registry.keys.items() if person in change.revoke]
    registry.keys = {person: key for person, key in (registry.keys | change.add).items() if person not in change.revoke}


def _validate(wanted: dict[str, str], registry: Registry) -> None:
    with tempfile.TemporaryDirectory() as root:
        for name, text in wanted.items():
            files.write_atomic(Path(root, FOLDER, name), text)
        result = commands.run([toolchain.which("haproxy") or "haproxy", "-c", "-f", CONFIGURATION], cwd=Path(root))
    if not result.ok:
        said = result.output
        for key in {replica.key for replicas in registry.hosts.values() for replica in replicas} - {""}:
            said = said.replace(key, "[secret]")
        remedy = "The old one stays. The gateway needs HAProxy 2.4 or later, with Lua and OpenSSL."
        raise RigError("HAProxy refuses the gateway's new configuration.", remedy, files.last_lines(said, 10))


def _master(rig: Rig) -> Process | None:
    spec = rig.state().serving(GATEWAY)
    return runtimes.runtime_for(rig, spec).presence().process if spec else None


def _reload(rig: Rig) -> None:
    master = _master(rig)
    if not master or master.folder != str(rig.root):  # one under an earlier rig_root is about to be replaced
        return
    # HAProxy ignores the signal while it starts.
    commands.wait_until(lambda: admin.worker(rig), RELOAD_SECONDS)
    old = admin.worker(rig)
    counts.tally(rig)
    os.kill(master.pid, signal.SIGUSR2)
    if not commands.wait_until(lambda: admin.worker(rig) not in ("", old), RELOAD_SECONDS):
        raise RigError("HAProxy did not reload.", f"See `logs --service {GATEWAY}`.")
