"""The importer's data classes, and the marker for a value that the input does not give."""

import re
from dataclasses import dataclass, field
from typing import Any

NEAR_LINES = 50
UNKNOWN = re.compile("\0([^\0]*)\0")  # no pasted text has a NUL, since `pasted` takes them out
SINGLE_BINARY = re.compile(r"(?:.*[/\\])?llama(?:\.exe)?")  # upstream's `llama`, whose first argument selects the tool
MAX_NAME_LENGTH = 120
SECRET_LEFT_OUT = (
    "was left out, as it is a secret. llamarig makes the API key itself, and takes the Hub's token from HF_TOKEN."
)


def unknown(name: str) -> str:
    """Returns a marker that stands in a word for a variable or a command whose value the input does not give."""
    return f"\0{name}\0"


def for_display(word: str) -> str:
    """Returns the word for display, with each unknown marker turned back into what the input had, such as $NAME."""
    return UNKNOWN.sub(lambda match: re.sub(r"^(?=\w+$)", "$", match[1]), word).replace("\0", "")


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


def has_unknown(word: str) -> bool:
    return "\0" in word


@dataclass
class Launch:
    """One start of a server, as the input describes it."""

    words: list[str]  # the arguments, without the program
    env: dict[str, str] = field(default_factory=dict)
    program: str = ""
    image: str = ""
    mounts: dict[str, str] = field(default_factory=dict)  # path in the container -> path or volume on the host
    folder: str = ""  # the working directory on the host
    name: str = ""
    position: int = 0  # its line in the input
    load_keys: dict[str, Any] = field(default_factory=dict)  # a role's `load` and `idle`
    aliases: list[str] = field(default_factory=list)  # the names that its clients ask for
    share: str = ""
    keeps_program: bool = False  # it runs on the host now, so its program or image and its files are there
    published: dict[int, int] = field(default_factory=dict)  # a container's port -> the host's
    gpus: list[int] | None = None  # the cards that a container is given
    backend: str = ""  # as the devices of its container suggest
    workdir: str = ""  # in the container
    notes: list[str] = field(default_factory=list)  # warnings, which are shown under its role's name
    left_out: list[str] = field(default_factory=list)  # settings of its file that a role cannot express


@dataclass
class Build:
    """A build of the engine, as the input's git and cmake commands describe it."""

    url: str = ""
    ref: str = ""
    cmake: dict[str, str] = field(default_factory=dict)
    position: int = 0  # its line in the input


@dataclass
class ParsedInput:
    """What the readers have collected from one input."""

    launches: list[Launch] = field(default_factory=list)
    builds: list[Build] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    written_files: list[str] = field(default_factory=list)  # files that a script writes, which are read next
    variables: dict[str, str] = field(default_factory=dict)  # from an environment file that was pasted too

    def build_near(self, launch: Launch) -> Build:
        """Returns the build that belongs to a launch: the input's only build, or the nearest within NEAR_LINES."""
        nearest = min(self.builds, key=lambda build: abs(build.position - launch.position), default=Build())
        has_one_source = all((build.url, build.ref) == (nearest.url, nearest.ref) for build in self.builds)
        if (has_one_source and (nearest.url or len(self.builds) == 1)) or abs(
            nearest.position - launch.position
        ) <= NEAR_LINES:
            return nearest
        return Build()


@dataclass
class Imported:
    """The result of an import."""

    roles: dict[str, dict[str, Any]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # role -> the model's name in the API
    launches: dict[str, Launch] = field(default_factory=dict)  # by role
    warnings: list[str] = field(default_factory=list)


@dataclass
class Report:
    warnings: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # variables that the input uses and does not set
    left_out: list[str] = field(default_factory=list)  # settings that a role cannot express

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)

    def lines(self) -> list[str]:
        lines = list(self.warnings)
        if self.missing:
            lines.append(f"The input gives no value for {join_names(self.missing)}, so what uses them was left out.")
        if self.left_out:
            lines.append(f"Not carried over: {join_names(self.left_out)}.")
        return [for_display(line) for line in lines]


def join_names(names: list[str]) -> str:
    """Joins the names with commas, without duplicates, and with long ones cut short."""
    return ", ".join(
        dict.fromkeys(name if len(name) <= MAX_NAME_LENGTH else f"{name[:MAX_NAME_LENGTH]}..." for name in names)
    )
