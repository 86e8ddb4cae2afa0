"""What the user is told about one launch."""

from dataclasses import dataclass, field

from llamarig.importer.records import shown

LONGEST = 120
NO_KEYS = "was left out, as it is a secret. llamarig makes the API key itself, and takes the Hub's token from HF_TOKEN."


@dataclass
class Report:
    warnings: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # variables that the input uses and does not set
    left_out: list[str] = field(default_factory=list)  # settings that a role has no place for

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)

    def lines(self) -> list[str]:
        lines = list(self.warnings)
        if self.missing:
            lines.append(f"The input gives no value for {listing(self.missing)}, so what uses them was left out.")
        if self.left_out:
            lines.append(f"Not carried over: {listing(self.left_out)}.")
        return [shown(line) for line in lines]


def listing(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(name if len(name) <= LONGEST else f"{name[:LONGEST]}..." for name in names))
