"""Prints the reports as text. Each view takes what `--json` would print."""

from collections.abc import Mapping
from typing import TypeVar

from llamarig.protocol.logs import LogLine
from llamarig.protocol.reports import ByService
from llamarig.tasks import terminal

T = TypeVar("T")


def all_services(reports: Mapping[str, ByService[T]]) -> list[tuple[str, str, T]]:
    """Returns (host, service name, report) for every service."""
    return [(host, name, item) for host, report in reports.items() for name, item in report.services.items()]


def join_texts(*texts: str) -> str:
    return " ".join(text for text in texts if text)


def show_evidence(lines: list[LogLine]) -> None:
    for line in lines:
        terminal.line(f"    | {line if line.at else line.text}", colour="dim")
