"""Saves a server's slots to disk between two loads. A failure only means that a prompt is read again."""

import contextlib
from pathlib import Path

from llamarig.agent.runtimes.api import listed_slots
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.common import files, wire
from llamarig.protocol.names import PROMPTS
from llamarig.protocol.state import Proof, State

KEEP_FREE_BYTES = 1 << 30  # of the disk
UNFINISHED = "unfinished.bin"


def save(runtime: Runtime, proof: Proof | None) -> None:
    """Saves the most recently used slots, as many as fit. `proof` has the files as they were when the server loaded."""
    spec, api = runtime.spec, runtime.api()
    if not (spec.prompt_folder and spec.demand and proof) or api.sleeping():
        return
    folder = Path(spec.prompt_folder)
    slots = listed_slots(api.slots()) or [{"id": slot} for slot in range(api.properties().get("total_slots") or 0)]
    with contextlib.suppress(OSError):
        _delete_slots(folder)
        prefix = _fingerprint(runtime, proof)
        bytes_left = min(spec.demand.keep_cache_mib << 20, files.free_bytes(folder) - KEEP_FREE_BYTES)
        for slot in sorted(slots, key=lambda slot: slot.get("id_task", -1), reverse=True):
            if bytes_left <= 0 or not api.slot_action(slot["id"], "save", UNFINISHED).get("n_saved"):
                continue
            size = (folder / UNFINISHED).stat().st_size
            if size <= bytes_left:
                bytes_left -= size
                (folder / UNFINISHED).rename(folder / f"{prefix}-{slot['id']}.bin")
            else:
                health_records.log(
                    f"{spec.name}: a slot of {size >> 20} MiB is not kept, as only {bytes_left >> 20} MiB are left"
                )
        (folder / UNFINISHED).unlink(missing_ok=True)


def restore(runtime: Runtime, proof: Proof) -> None:
    """Restores the saved slots and deletes their files, so that a bad file cannot fail the next load too."""
    if not runtime.spec.prompt_folder:
        return
    folder = Path(runtime.spec.prompt_folder)
    with contextlib.suppress(OSError):
        for file in sorted(folder.glob(f"{_fingerprint(runtime, proof)}-*.bin")):
            runtime.api().slot_action(int(file.stem.rpartition("-")[2]), "restore", file.name)
        _delete_slots(folder)


def remove_unused(rig: Rig, state: State) -> None:
    used = {record.current.spec.prompt_folder for record in state.services.values()}
    for folder in rig.root.glob(f"{PROMPTS}/*"):
        if str(folder) not in used:
            files.remove(folder)


def _fingerprint(runtime: Runtime, proof: Proof) -> str:
    """Returns a digest of all that a saved slot depends on, and of the boot, since a power cut may tear a file."""
    build = runtime.api().properties().get("build_info")
    return wire.digest(runtime.spec.launch, runtime.spec.pins, proof.files, build, processes.boot_id())


def _delete_slots(folder: Path) -> None:
    for file in folder.glob("*.bin"):
        file.unlink()
