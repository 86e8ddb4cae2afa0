"""Stores the registry, and brings HAProxy's files and the running HAProxy in line with it."""

import os
import secrets
import signal
import tempfile
from pathlib import Path

from llamarig.agent import runtimes
from llamarig.agent.gateway import admin, counts, maps, registries, rendering
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import toolchain
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import CONFIGURATION, FOLDER, GATEWAY, Registry

RELOAD_SECONDS = 20


def load(rig: Rig, registry: Registry, read_tls: bool = False) -> bool:
    """Says whether it took a reload. The caller holds the gateway's lock."""
    folder = rig.root / FOLDER
    pending = rig.run_file("gateway.pending")
    if not registry.settings:
        raise RigError(
            "The gateway has lost its settings and routes; the keys are kept.", "Run `deploy` for the gateway's host."
        )
    registry.inspector = registry.inspector or secrets.token_hex(24)
    former_sockets = sorted(path.name for path in rig.root.glob("run/replica-*.sock"))
    wanted = rendering.files(registry, registry.settings, former_sockets)
    if read_tls:
        wanted["tls.pem"] = "\n".join(Path(path).expanduser().read_text() for path in registry.settings.tls_files)
    else:
        wanted["tls.pem"] = files.read(folder / "tls.pem")
    entries = {maps.KEYS: maps.of_keys(registry.people), maps.REPLICAS: maps.of_replicas(registry)}
    map_files = {name: maps.text(each) for name, each in entries.items()}
    must_reload = pending.exists() or any(files.read(folder / name) != text for name, text in wanted.items())
    if must_reload:
        _validate(wanted | map_files, registry)
        pending.touch()  # or a run that ends before the reload would leave the next one nothing to do
    registries.store(rig).write(registry)
    if must_reload:
        # The configuration goes last, so that it never names a file that is not there yet.
        for name, text in reversed((wanted | map_files).items()):
            if files.read(folder / name) != text or not (folder / name).exists():
                files.write_atomic(folder / name, text)
        _reload(rig)
        pending.unlink()
    for name, each in entries.items():
        maps.enforce(rig, name, each)
    return must_reload


def was_cut_off(rig: Rig) -> bool:
    return rig.run_file("gateway.pending").exists()


def master(rig: Rig) -> Process | None:
    spec = rig.state().serving(GATEWAY)
    return runtimes.runtime_for(rig, spec).presence().process if spec else None


def _validate(wanted: dict[str, str], registry: Registry) -> None:
    with tempfile.TemporaryDirectory() as root:
        Path(root, FOLDER).mkdir(parents=True)
        for name, text in wanted.items():
            Path(root, FOLDER, name).write_text(text, encoding="utf-8")
        result = commands.run([toolchain.which("haproxy") or "haproxy", "-c", "-f", CONFIGURATION], cwd=Path(root))
    if not result.ok:
        said = result.output
        for key in {replica.key for _, replica in registry.enrolled()} - {""}:
            said = said.replace(key, "[secret]")
        remedy = "The old one stays. The gateway needs HAProxy 2.4.18 or later, with Lua and OpenSSL."
        raise RigError("HAProxy refuses the gateway's new configuration.", remedy, files.last_lines(said, 10))


def _reload(rig: Rig) -> None:
    process = master(rig)
    if not process or process.folder != str(rig.root):  # one under an earlier rig_root is about to be replaced
        return

    def needs_a_restart() -> bool:  # which reads the new files too
        return not process.alive or admin.has_lost_its_sockets(rig, process)

    # HAProxy ignores the signal while it starts.
    commands.wait_until(lambda: admin.worker(rig) or needs_a_restart(), RELOAD_SECONDS)
    if needs_a_restart():
        return
    old = admin.worker(rig)
    counts.tally(rig)
    os.kill(process.pid, signal.SIGUSR2)
    if not commands.wait_until(lambda: admin.worker(rig) not in ("", old), RELOAD_SECONDS):
        raise RigError("HAProxy did not reload.", f"See `logs --service {GATEWAY}`.")
