"""The state of the driver, asked once for all services."""

import math
import threading
import time

from llamarig.agent.system import nvidia
from llamarig.common import signatures
from llamarig.common.signatures import Signature


class GpuWatch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked = -math.inf
        self._problem = ""

    def problem(self, max_age: float) -> Signature | None:
        with self._lock:
            if time.monotonic() - self._asked > max_age:
                found = nvidia.query()
                self._problem = found.problem
                if not (found.gpus or found.problem):
                    self._problem = "driver-not-loaded"
                self._asked = time.monotonic()
            return signatures.table().get(self._problem)
