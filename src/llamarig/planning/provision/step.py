"""A provisioning step, and the commands that it consists of."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.common.errors import RigError

# Writes a file atomically. `install /dev/stdin` would fail in Ubuntu 26.04's coreutils if the file exists.
WRITE = 'umask 022 && mkdir -p "$(dirname "$1")" && cat > "$1~" && test -s "$1~" && mv "$1~" "$1"'


@dataclass(frozen=True)
class Command:
    argv: list[str]
    stdin: str = ""
    may_fail: bool = False
    busy: str = ""  # what it prints if another program holds its lock


@dataclass(frozen=True)
class Step:
    title: str
    commands: list[Command] = field(default_factory=list)  # none where llamarig cannot do it on this system
    optional: bool = False  # the services run without it
    question: str = ""  # a consequence that the user must agree to first
    runs_as: Literal["root", "user", "user, or else root"] = "root"
    remedy: str = ""  # advice for when it has no commands, or they do not help
    undo: list[Command] = field(default_factory=list)  # run after a command has failed

    @property
    def by_hand(self) -> str:
        return f"As root on the host: {self.title}. Then run again."

    @property
    def refusal(self) -> RigError:
        """The error for a step that has no commands."""
        return RigError(f"llamarig cannot {self.title} on this system.", self.remedy or self.by_hand)


def write(path: str, text: str) -> Command:
    return Command(["sh", "-c", WRITE, "sh", path], text)
