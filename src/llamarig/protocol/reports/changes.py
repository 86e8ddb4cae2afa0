"""The report of every task that changes a host."""

from dataclasses import dataclass, field

from llamarig.common import wire


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


@dataclass
class Changes:
    """Everything that the task printed for one host, except progress."""

    ok: list[str] = field(default_factory=list)  # steps that needed nothing
    changed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    error: str | None = field(default=None, metadata=wire.OMITTED_IF_NONE)  # the failure that ended its work

    @property
    def has_steps(self) -> bool:
        return bool(self.ok or self.changed or self.failed)
