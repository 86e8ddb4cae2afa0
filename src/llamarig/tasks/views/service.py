"""Prints incidents."""

from llamarig.protocol.reports import ByService
from llamarig.protocol.reports.service import Incidents, ShownIncident
from llamarig.tasks import terminal
from llamarig.tasks.views import all_services, join_texts, show_evidence

LOG_LINES_OF_THE_LATEST, LOG_LINES_OF_OTHERS = 12, 3


def incidents(reports: dict[str, ByService[Incidents]]) -> None:
    for host, name, service in all_services(reports):
        if_empty = "" if service.incidents else "It has had no incidents."
        terminal.line(join_texts(f"It is {service.state}.", service.reason, if_empty), f"{host} {name}: ", "bold")
        for index, incident in enumerate(service.incidents):
            _show_incident(incident, LOG_LINES_OF_THE_LATEST if index == 0 else LOG_LINES_OF_OTHERS)


def _show_incident(incident: ShownIncident, log_lines: int) -> None:
    heading = f"{incident.at}, {incident.build}, generation {incident.generation}"
    if incident.count > 1:
        heading += f", {incident.count} times in a row"
    terminal.line(f"\n  {heading}", colour="cyan")
    terminal.line(f"  {join_texts(incident.what, incident.cause)}")
    if incident.remedy:
        terminal.line(f"  What to change: {incident.remedy}")
    show_evidence(incident.evidence[-log_lines:])
