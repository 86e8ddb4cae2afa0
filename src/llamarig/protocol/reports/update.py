"""The reports of outdated, history and schedule."""

from dataclasses import dataclass, field

from llamarig.protocol.state import Figures


@dataclass(frozen=True)
class Versions:
    name: str
    current: str
    latest: str
    outdated: bool


@dataclass(frozen=True)
class EngineVersions(Versions):
    rejected: str  # why the latest was, if it was


@dataclass(frozen=True)
class SourceVersions(EngineVersions):
    """The versions of an engine that is built from git."""

    commits: int
    subjects: list[str]
    tags: list[str]
    rewritten: bool
    current_date: str  # of the commit; empty where the fork no longer has it
    latest_date: str


@dataclass(frozen=True)
class ModelVersions(Versions):
    gone: str = ""  # why the Hub has no latest, if it has none


@dataclass(frozen=True)
class Updates:
    outdated: bool
    engine: EngineVersions | None
    models: dict[str, ModelVersions]  # by part
    held: bool  # after a rollback


@dataclass(frozen=True)
class ShownGeneration:
    number: int
    at: str
    by: str
    reason: str
    build: str
    version: str | None
    models: dict[str, str]
    changes: list[str]
    figures: Figures


@dataclass(frozen=True)
class History:
    generations: list[ShownGeneration]  # newest first
    rollback_to: int | None
    rejected: dict[str, str]  # version -> why


@dataclass(frozen=True)
class Schedule:
    timer: str | None = None  # systemd or cron; None where there is none
    when: str | None = None
    script: str | None = None  # that it runs
    command: str | None = None  # that the script runs
    last_run: str | None = None  # what that printed
    warnings: list[str] = field(default_factory=list)
