"""How long each file of a build takes to compile: as measured on this host, or else as is usual for its kind."""

import contextlib
import re
from pathlib import Path

from llamarig.common import files, wire

# CPU seconds, by the profile in docs/benchmarks.md. The first match counts. Only ratios matter.
SECONDS_BY_KIND = {
    r"/fattn-mma-kvarn-instance": 300,
    r"/(mmq|fattn-vec)-instance": 20,
    r"/fattn-mma": 14,
    r"/(mmf|fattn-tile)-instance": 9,
    r"/models/": 1,
    r"": 4,
}
CACHE_HIT_SHARE = 0.2  # of the expected time: a file that took less came from ccache
OBJECT_RULE = re.compile(r"^build (\S+\.o):.*\n(?:  .*\n)*", re.MULTILINE)


class CompileTimes:
    """The compile time of each object file in seconds, stored per repository."""

    def __init__(self, root: Path, url: str) -> None:
        self._file = root / "cache/compile-times" / f"{wire.digest(url)}.json"
        self.measured = wire.read(dict[str, float], self._file, {})

    def expected(self, name: str) -> float:
        if name in self.measured:
            return max(0.01, self.measured[name])
        return next(seconds for pattern, seconds in SECONDS_BY_KIND.items() if re.search(pattern, name))

    def save(self, build: Path) -> None:
        """Stores the times from that build's ninja log, except hits in ccache, which say nothing about a file."""
        for name, seconds in finished(build).items():
            if seconds >= CACHE_HIT_SHARE * self.measured.get(name, 0):
                self.measured[name] = seconds
        with contextlib.suppress(OSError):  # a full disk has a better message elsewhere
            files.write_atomic(self._file, wire.dumps(self.measured))

    def put_slowest_first(self, build: Path) -> None:
        """Sorts the objects in build.ninja, which run in that order, so that no core idles during a slow last file."""
        manifest = build / "build.ninja"
        text = manifest.read_text(errors="surrogateescape")
        rules = iter(sorted(OBJECT_RULE.finditer(text), key=lambda rule: -self.expected(rule[1])))
        manifest.write_text(OBJECT_RULE.sub(lambda _: next(rules)[0], text), errors="surrogateescape")


def finished(build: Path) -> dict[str, float]:
    """Returns the seconds that each object took, from ninja's log."""
    rows = re.findall(r"^(\d+)\t(\d+)\t\d+\t(\S+\.o)\t", files.read(build / ".ninja_log"), re.MULTILINE)
    return {name: (int(ended) - int(began)) / 1000 for began, ended, name in rows}
