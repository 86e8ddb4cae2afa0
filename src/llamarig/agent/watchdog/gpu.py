"""Caches the state of the NVIDIA driver for all services."""

import math
import threading
import time

from llamarig.agent.system import nvidia
from llamarig.common import signatures
from llamarig.common.signatures import Signature
from llamarig.protocol.cards import Nvidia


class GpuWatch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queried_at = -math.inf
        self._cards = Nvidia()

    def cards(self, max_age: float) -> Nvidia:
        with self._lock:
            if time.monotonic() - self._queried_at > max_age:
                self._cards = nvidia.query()
                self._queried_at = time.monotonic()
            return self._cards

    def problem(self, max_age: float) -> Signature | None:
        cards = self.cards(max_age)
        return signatures.table().get(cards.problem or ("" if cards.gpus else "driver-not-loaded"))
