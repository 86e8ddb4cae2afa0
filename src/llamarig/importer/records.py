"""What the readers find, and what becomes of it."""

import re
from dataclasses import dataclass, field
from typing import Any

NEAR_LINES = 50
UNKNOWN = re.compile("\0([^\0]*)\0")  # no pasted text has a NUL, since `pasted` takes them out
SINGLE_BINARY = re.compile(r"(?:.*[/\\])?llama(?:\.exe)?")  # upstream's, whose first argument chooses the tool


def unknown(name: str) -> str:
    """Stands in a word for a variable or a command whose value the input does not give."""
    return f"\0{name}\0"


def shown(word: str) -> str:
    """With what is unknown in it as it was written."""
    return UNKNOWN.sub(lambda found: re.sub(r"^(?=\w+$)", "$", found[1]), word).replace("\0", "")


def is_true(written: object) -> bool:
    return str(written).lower() in ("true", "yes", "on", "1")


def has_unknown(word: str) -> bool:
    return "\0" in word


@dataclass
class Launch:
    words: list[str]  # after the program
    env: dict[str, str] = field(default_factory=dict)
    program: str = ""
    image: str = ""
    mounts: dict[str, str] = field(default_factory=dict)  # in the container -> on the host
    folder: str = ""
    name: str = ""
    position: int = 0  # its line in the input
    loading: dict[str, Any] = field(default_factory=dict)  # a role's `load` and `idle`
    aliases: list[str] = field(default_factory=list)  # the names that its clients ask for
    share: str = ""
    keeps_program: bool = False  # it runs on the host now, so its program, or its image, and its files are there
    published: dict[int, int] = field(default_factory=dict)  # a container's port -> the host's
    gpus: list[int] | None = None  # the cards that a container is given
    backend: str = ""  # as the devices of its container suggest
    workdir: str = ""  # in the container
    notes: list[str] = field(default_factory=list)  # warnings, to be shown under its role's name
    left_out: list[str] = field(default_factory=list)  # its file's settings that a role has no place for


@dataclass
class Build:
    url: str = ""
    ref: str = ""
    cmake: dict[str, str] = field(default_factory=dict)
    position: int = 0


@dataclass
class Found:
    launches: list[Launch] = field(default_factory=list)
    builds: list[Build] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)  # files that a script writes, which are read in their turn
    variables: dict[str, str] = field(default_factory=dict)  # of an environment file that was pasted too

    def build_near(self, launch: Launch) -> Build:
        nearest = min(self.builds, key=lambda build: abs(build.position - launch.position), default=Build())
        is_the_only_one = all((build.url, build.ref) == (nearest.url, nearest.ref) for build in self.builds)
        if (is_the_only_one and (nearest.url or len(self.builds) == 1)) or abs(
            nearest.position - launch.position
        ) <= NEAR_LINES:
            return nearest
        return Build()


@dataclass
class Imported:
    roles: dict[str, dict[str, Any]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # role -> the model's name in the API
    launches: dict[str, Launch] = field(default_factory=dict)  # by role
    warnings: list[str] = field(default_factory=list)
