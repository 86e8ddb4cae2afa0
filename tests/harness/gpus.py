"""The one stand-in for a GPU: an nvidia-smi."""

import shutil
from pathlib import Path

from llamarig.common import files

CARDS = {
    86: "NVIDIA GeForce RTX 3090, 8.6, 24576, 24000",
    89: "NVIDIA GeForce RTX 4090, 8.9, 24564, 24000",
    120: "NVIDIA GeForce RTX 5090, 12.0, 32607, 32000",
    121: "NVIDIA GB10, 12.1, [N/A], [N/A]",
}
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
LOST = "Unable to determine the device handle for GPU0000:01:00.0: Unknown Error"
NOT_LOADED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."


class Gpus:
    def __init__(self, folder, *capabilities):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("nvidia-smi"), folder)
        self.fit(*capabilities)

    def fit(self, *capabilities, driver="580.95.05"):
        cards = "".join(f"{at}, {CARDS[each]}, {driver}\n" for at, each in enumerate(capabilities))
        files.write_atomic(self.folder / "cards", cards, 0o644)

    def fail(self, message):
        """In one step, or the watchdog could see a healthy GPU between two faults."""
        files.write_atomic(self.folder / "fault", message, 0o644)

    def hold_no_process(self):
        (self.folder / "unused").touch()
