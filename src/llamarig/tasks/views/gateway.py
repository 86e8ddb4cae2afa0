"""Prints client settings and keys."""

from llamarig.protocol.reports.gateway import Connections, Keys, ListedKey, NewKey, RevokedKey
from llamarig.tasks import terminal


def settings(reports: dict[str, Connections]) -> None:
    for report in reports.values():
        for name, service in report.services.items():
            context = service.context or "an unknown number of"
            terminal.line(f"# {name} at {service.url}, with {context} tokens of context per slot", colour="bold")
            for warning in service.warnings:
                terminal.line(warning, "# warning: ", "cyan")
        exports = dict.fromkeys(service.export for service in report.services.values())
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
