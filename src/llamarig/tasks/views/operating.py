"""Incidents, client settings and keys."""

from llamarig.protocol.reports import ByService
from llamarig.protocol.reports.operating import (
    Connections,
    Incidents,
    Keys,
    ListedKey,
    NewKey,
    RevokedKey,
    ShownIncident,
)
from llamarig.tasks import terminal
from llamarig.tasks.views import each_service, evidence, sentences

LOG_LINES_OF_THE_LATEST, LOG_LINES_OF_OTHERS = 12, 3


def incidents(reports: dict[str, ByService[Incidents]]) -> None:
    for host, name, each in each_service(reports):
        none = "" if each.incidents else "It has had no incidents."
        terminal.line(sentences(f"It is {each.state}.", each.reason, none), f"{host} {name}: ", "bold")
        for at, incident in enumerate(each.incidents):
            _show_incident(incident, LOG_LINES_OF_THE_LATEST if at == 0 else LOG_LINES_OF_OTHERS)


def settings(reports: dict[str, Connections]) -> None:
    for report in reports.values():
        for name, each in report.services.items():
            context = each.context or "an unknown number of"
            terminal.line(f"# {name} at {each.url}, with {context} tokens of context per slot", colour="bold")
            for warning in each.warnings:
                terminal.line(warning, "# warning: ", "cyan")
        exports = dict.fromkeys(each.export for each in report.services.values())
        for text in (*exports, *report.clients.values()):
            terminal.line(f"{text}\n")
        if report.services and not report.clients:
            terminal.line("# That client needs a chat model, and none of these is one.")
    if not any(report.services for report in reports.values()):
        terminal.line("No model is running. Run `deploy`.")


def new_keys(reports: dict[str, NewKey]) -> None:
    for host, new in reports.items():
        heading = f"The key of {new.name} for {host}. It is not kept, so this is the only time it is shown:"
        terminal.line(heading, stderr=True)
        terminal.line(new.key)


def revoked_keys(reports: dict[str, RevokedKey]) -> None:
    for host, report in reports.items():
        terminal.line(f"The key of {report.revoked} no longer opens {host}.")


def keys(reports: dict[str, Keys]) -> None:
    for report in reports.values():
        rows = [(name, *_key_cells(key)) for name, key in report.keys.items()]
        terminal.table(("name", "added", "requests", "models", "at once", "last day", "admin"), rows)


def _key_cells(key: ListedKey) -> tuple[object, ...]:
    models = ", ".join(key.models or ["all"])
    return key.added, key.requests, models, key.at_once or "any", key.last_day, "yes" if key.admin else "no"


def _show_incident(incident: ShownIncident, log_lines: int) -> None:
    heading = f"{incident.at}, {incident.build}, generation {incident.generation}"
    if incident.count > 1:
        heading += f", {incident.count} times in a row"
    terminal.line(f"\n  {heading}", colour="cyan")
    terminal.line(f"  {sentences(incident.what, incident.cause)}")
    if incident.remedy:
        terminal.line(f"  What to change: {incident.remedy}")
    evidence(incident.evidence[-log_lines:])
