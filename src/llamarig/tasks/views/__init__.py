"""The reports as text. Each view takes what `--json` would print."""

from collections.abc import Mapping
from typing import TypeVar

from llamarig.protocol.logs import LogLine
from llamarig.protocol.reports import ByService
from llamarig.tasks import terminal

T = TypeVar("T")


def each_service(reports: Mapping[str, ByService[T]]) -> list[tuple[str, str, T]]:
    """With its host's name and its own."""
    return [(host, name, each) for host, report in reports.items() for name, each in report.services.items()]


def sentences(*texts: str) -> str:
    return " ".join(text for text in texts if text)


def evidence(lines: list[LogLine]) -> None:
    for line in lines:
        terminal.line(f"    | {line if line.at else line.text}", colour="dim")
