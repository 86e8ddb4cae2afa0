"""Incidents."""

from llamarig.protocol.reports import ByService
from llamarig.protocol.reports.service import Incidents, ShownIncident
from llamarig.tasks import terminal
from llamarig.tasks.views import each_service, evidence, sentences

LOG_LINES_OF_THE_LATEST, LOG_LINES_OF_OTHERS = 12, 3


def incidents(reports: dict[str, ByService[Incidents]]) -> None:
    for host, name, each in each_service(reports):
        none = "" if each.incidents else "It has had no incidents."
        terminal.line(sentences(f"It is {each.state}.", each.reason, none), f"{host} {name}: ", "bold")
        for at, incident in enumerate(each.incidents):
            _show_incident(incident, LOG_LINES_OF_THE_LATEST if at == 0 else LOG_LINES_OF_OTHERS)


def _show_incident(incident: ShownIncident, log_lines: int) -> None:
    heading = f"{incident.at}, {incident.build}, generation {incident.generation}"
    if incident.count > 1:
        heading += f", {incident.count} times in a row"
    terminal.line(f"\n  {heading}", colour="cyan")
    terminal.line(f"  {sentences(incident.what, incident.cause)}")
    if incident.remedy:
        terminal.line(f"  What to change: {incident.remedy}")
    evidence(incident.evidence[-log_lines:])
