"""Changes the registry, and has HAProxy take the result without cutting a stream."""

import os
import signal
import tempfile
from pathlib import Path

from llamarig.errors import RigError
from llamarig.host import files, processes, runtimes
from llamarig.host.gateway import admin, counts, rendering
from llamarig.host.probe import toolchain
from llamarig.host.records import wire
from llamarig.host.records.gateway import CONFIGURATION, FOLDER, GATEWAY, GatewayChange, GatewayView, Registry
from llamarig.host.rig import Rig

RELOAD_SECONDS = 20


def apply(rig: Rig, change: GatewayChange) -> GatewayView:
    file = rig.root / FOLDER / "registry.json"
    if not (change.settings or file.exists()):
        raise RigError("The gateway is not deployed.", "Run `deploy` for its host.")
    with files.locked(rig.run_file("gateway.lock")):
        registry = wire.loads(Registry, files.read(file) or "{}")
        _merge(registry, change)
        wanted = _files(registry)
        changed = any(files.read(rig.root / FOLDER / name) != text for name, text in wanted.items())
        if changed:
            _validate(wanted, registry)
        if files.read(file) != wire.dumps(registry):
            files.write_atomic(file, wire.dumps(registry))
        if changed:
            for name, text in wanted.items():
                files.write_atomic(rig.root / FOLDER / name, text)
            _reload(rig)
    running = [replica for replicas in registry.hosts.values() for replica in replicas if not replica.stopped]
    contexts = {each.name: each.context for each in sorted(running, key=lambda each: -(each.context or 0))}
    refusing = [each.name for each in running if each.refuses_late_system]
    return GatewayView(changed, contexts, registry.keys, counts.tally(rig), refusing)


def _merge(registry: Registry, change: GatewayChange) -> None:
    for person in change.add.keys() & registry.keys.keys():
        raise RigError(f"{person} has a key already.", "Revoke it first, or choose another name.")
    registry.settings = wire.replacing(registry.settings, change.settings or registry.settings)
    hosts = registry.hosts | change.hosts
    registry.hosts = {
        host: hosts[host] for host in sorted(hosts) if change.inventory is None or host in change.inventory
    }
    registry.keys = {person: key for person, key in (registry.keys | change.add).items() if person not in change.revoke}


def _files(registry: Registry) -> dict[str, str]:
    assert registry.settings
    pem = "\n".join(Path(path).expanduser().read_text() for path in registry.settings.tls_files)
    return rendering.files(registry, registry.settings) | {"tls.pem": pem}


def _validate(wanted: dict[str, str], registry: Registry) -> None:
    with tempfile.TemporaryDirectory() as trial:
        for name, text in wanted.items():
            files.write_atomic(Path(trial, FOLDER, name), text)
        result = processes.run([toolchain.which("haproxy") or "haproxy", "-c", "-f", CONFIGURATION], cwd=Path(trial))
    if not result.ok:
        said = result.output
        for key in {replica.key for replicas in registry.hosts.values() for replica in replicas} - {""}:
            said = said.replace(key, "[secret]")
        remedy = "The old one stays. The gateway needs HAProxy 2.4 or later, with Lua and OpenSSL."
        raise RigError("HAProxy refuses the gateway's new configuration.", remedy, files.last_lines(said, 10))


def _reload(rig: Rig) -> None:
    spec = rig.state().serving(GATEWAY)
    master = runtimes.of(rig, spec).presence().process if spec else None
    if not master:
        return
    # HAProxy ignores the signal while it starts.
    processes.wait_until(lambda: admin.worker(rig), RELOAD_SECONDS)
    old = admin.worker(rig)
    counts.tally(rig)
    os.kill(master.pid, signal.SIGUSR2)
    if not processes.wait_until(lambda: admin.worker(rig) not in ("", old), RELOAD_SECONDS):
        raise RigError("HAProxy did not reload.", f"See `logs --service {GATEWAY}`.")
