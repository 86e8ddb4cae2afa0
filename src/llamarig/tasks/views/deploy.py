"""Prints a plan."""

import shlex

from llamarig.protocol.reports.deploy import Preview, ServicePreview
from llamarig.tasks import terminal

DIFF_COLOURS = {"+": "green", "-": "red"}


def plans(reports: dict[str, Preview]) -> None:
    for host, report in reports.items():
        terminal.line(host, colour="bold")
        for name, service in report.services.items():
            terminal.line(f"{service.engine} on {service.backend}, under {service.runtime}", f"  {name}: ", "bold")
            if service.action == "hold":
                terminal.line("    It stays on its rolled-back version, until its entry changes or --force is given.")
            elif service.action in ("start", "prepare"):
                _show_details(service)
        for warning in report.warnings:
            terminal.line(warning, "  warning: ", "cyan")
        for number, step in enumerate(report.steps, 1):
            terminal.line(step, f"  {number}. ", "yellow")
        if not report.steps:
            terminal.line("  Nothing to do.", colour="green")


def _show_details(service: ServicePreview) -> None:
    rows = [
        ("why", service.why),
        ("version", service.version),
        ("toolkit", service.toolkit),
        ("image", service.image),
        ("cmake", shlex.join(service.cmake or [])),
        ("command", shlex.join(service.argv)),
    ]
    rows += [("unresolved", text) for text in service.unresolved]
    rows += [("translated", text) for text in service.translations]
    for label, value in rows:
        if value:
            terminal.line(value, f"    {label:<11}", "dim")
    for line in service.diff.splitlines():
        terminal.line(f"    {line}", colour=DIFF_COLOURS.get(line[:1], "dim"))
