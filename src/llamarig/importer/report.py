"""Collects the warnings about one launch."""

from dataclasses import dataclass, field

from llamarig.importer.records import for_display

MAX_NAME_LENGTH = 120
SECRET_LEFT_OUT = (
    "was left out, as it is a secret. llamarig makes the API key itself, and takes the Hub's token from HF_TOKEN."
)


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
