"""The state of the driver, asked once for all services."""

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
        self._asked = -math.inf
        self._cards = Nvidia()

    def cards(self, max_age: float) -> Nvidia:
        with self._lock:
            if time.monotonic() - self._asked > max_age:
                self._cards = nvidia.query()
                self._asked = time.monotonic()
            return self._cards

    def problem(self, max_age: float) -> Signature | None:
        found = self.cards(max_age)
        return signatures.table().get(found.problem or ("" if found.gpus else "driver-not-loaded"))
