"""A plan."""

import shlex
import textwrap

from llamarig.tasks import terminal
from llamarig.tasks.visit import Report


def plans(reports: dict[str, Report]) -> None:
    for host, report in reports.items():
        terminal.line(host, colour="bold")
        for name, each in report["services"].items():
            _show_service(name, each)
        for warning in report["warnings"]:
            terminal.line(warning, "  warning: ", "cyan")
        for number, step in enumerate(report["steps"], 1):
            terminal.line(step, f"  {number}. ", "yellow")
        if not report["steps"]:
            terminal.line("  Nothing to do.", colour="green")


def _show_service(name: str, planned: Report) -> None:
    terminal.line(f"{planned['engine']} on {planned['backend']}, under {planned['runtime']}", f"  {name}: ", "bold")
    if planned["action"] == "hold":
        terminal.line("    It is held after a rollback, until its inventory entry changes or --force is given.")
    if planned["action"] not in ("start", "prepare"):
        return
    rows = [(label, planned.get(label)) for label in ("why", "version", "toolkit", "image")]
    rows += [("cmake", shlex.join(planned.get("cmake", []))), ("command", shlex.join(planned["argv"]))]
    rows += [("unresolved", each) for each in planned["unresolved"]] + [
        ("translated", each) for each in planned["translations"]
    ]
    for label, value in rows:
        if value:
            terminal.line(value, f"    {label:<11}", "dim")
    for text in textwrap.indent(planned["diff"], "    ").splitlines():
        terminal.line(text, colour={"+": "green", "-": "red"}.get(text[4:5], "dim"))
