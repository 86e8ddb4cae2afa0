"""Keeps a server's slots on disk between two loads. If that fails, it costs only the time to read a prompt."""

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


def save(runtime: Runtime, loaded: Proof | None) -> None:
    """The most recently used slots, as far as they fit. `loaded` has the files as they were when it began to serve."""
    spec, api = runtime.spec, runtime.api()
    if not (spec.prompt_folder and spec.demand and loaded) or api.sleeping():
        return
    folder = Path(spec.prompt_folder)
    listed = listed_slots(api.slots()) or [{"id": slot} for slot in range(api.properties().get("total_slots") or 0)]
    with contextlib.suppress(OSError):
        _empty(folder)
        maker = _maker(runtime, loaded)
        left = min(spec.demand.keep_cache_mib << 20, files.free_bytes(folder) - KEEP_FREE_BYTES)
        for slot in sorted(listed, key=lambda slot: slot.get("id_task", -1), reverse=True):
            if left <= 0 or not api.slot_action(slot["id"], "save", UNFINISHED).get("n_saved"):
                continue
            size = (folder / UNFINISHED).stat().st_size
            if size <= left:
                left -= size
                (folder / UNFINISHED).rename(folder / f"{maker}-{slot['id']}.bin")
            else:
                health_records.log(
                    f"{spec.name}: a slot of {size >> 20} MiB is not kept, as only {left >> 20} MiB are left"
                )
        (folder / UNFINISHED).unlink(missing_ok=True)


def restore(runtime: Runtime, loaded: Proof) -> None:
    """Once only, so that a file which the server cannot take does not fail its next load too."""
    if not runtime.spec.prompt_folder:
        return
    folder = Path(runtime.spec.prompt_folder)
    with contextlib.suppress(OSError):
        for file in sorted(folder.glob(f"{_maker(runtime, loaded)}-*.bin")):
            runtime.api().slot_action(int(file.stem.rpartition("-")[2]), "restore", file.name)
        _empty(folder)


def remove_unused(rig: Rig, state: State) -> None:
    used = {record.current.spec.prompt_folder for record in state.services.values()}
    for folder in rig.root.glob(f"{PROMPTS}/*"):
        if str(folder) not in used:
            files.remove(folder)


def _maker(runtime: Runtime, loaded: Proof) -> str:
    """A digest of all that a slot's bytes depend on. The boot counts too, since a power cut may tear a file."""
    build = runtime.api().properties().get("build_info")
    return wire.digest(runtime.spec.launch, runtime.spec.pins, loaded.files, build, processes.boot_id())


def _empty(folder: Path) -> None:
    for file in folder.glob("*.bin"):
        file.unlink()
