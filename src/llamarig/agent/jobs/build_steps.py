"""How much of a build is done. A count of its steps would mislead, since some take a minute and others no time."""

import re

STEP = re.compile(r"\[(\d+)/(\d+)\] (.*)")  # as NINJA_STATUS has it

# The mean CPU seconds of a step, by the profile in docs/benchmarks.md. The first match counts. Only ratios matter.
SECONDS = {
    r"CUDA object .*/mmq-instance": 37,
    r"CUDA object .*/fattn-mma": 28,
    r"CUDA object .*/mmf-instance": 25,
    r"CUDA object .*/fattn-tile-instance": 22,
    r"CUDA object .*/fattn-vec": 17,
    r"CXX object src/.*/models/": 1,
    r"(CUDA|CXX) object": 6,
    r"": 1,
}


def seconds_for(description: str) -> int:
    return next(seconds for pattern, seconds in SECONDS.items() if re.search(pattern, description))


class Steps:
    def __init__(self, dry_run: str) -> None:
        """Takes what `ninja -n` prints. That ends early where CMake checks its globs first, as it does for Vulkan."""
        self._total = sum(seconds_for(step[3]) for step in STEP.finditer(dry_run))
        self._done = 0

    def finish(self, description: str) -> float | None:
        """Returns the share of the work that is done now, or None if the dry run did not foresee this much."""
        self._done += seconds_for(description)
        return self._done / self._total if self._done <= self._total else None
