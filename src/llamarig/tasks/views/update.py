"""Prints available updates, generations, the timeline and the schedule."""

from llamarig.protocol.reports import ByService, format_time
from llamarig.protocol.reports.monitor import Timeline
from llamarig.protocol.reports.update import (
    EngineVersions,
    History,
    Schedule,
    ShownGeneration,
    SourceVersions,
    Updates,
)
from llamarig.tasks import terminal
from llamarig.tasks.views import all_services, show_evidence

EVENT_COLOURS = {"incident": "red", "recovery": "green", "deploy": "cyan"}
EVIDENCE_LINES = 3


def outdated(reports: dict[str, ByService[Updates]]) -> None:
    """Prints the services, and then each engine once, however many services run it."""
    engines: dict[tuple[str, str, str], list[tuple[str, EngineVersions]]] = {}
    for host, name, updates in all_services(reports):
        _show_service(f"{host} {name}", updates)
        if (engine := updates.engine) and (engine.outdated or (isinstance(engine, SourceVersions) and engine.tags)):
            engines.setdefault((engine.name, engine.current, engine.latest), []).append((f"{host} {name}", engine))
    for users in engines.values():
        terminal.line()
        _show_engine(users[0][1], [service for service, _ in users])
    if tasks := _next_tasks(reports):
        terminal.line(f"\nNext: {', and '.join(f'`{task}`' for task in tasks)}", colour="bold")


def _show_service(label: str, updates: Updates) -> None:
    gone = [model for model in updates.models.values() if model.gone]
    if updates.outdated:
        terminal.line("outdated, and held after a rollback" if updates.held else "outdated", f"{label}: ", "yellow")
    elif gone:
        terminal.line("its model is gone from the Hub, so keep the host's copy", f"{label}: ", "yellow")
    else:
        terminal.line("up to date", f"{label}: ", "green")
    for model in updates.models.values():
        if model.gone or model.outdated:
            terminal.line(f"  {model.name}: {model.gone or f'{_version(model.current)} -> {_version(model.latest)}'}")
    if updates.engine and updates.engine.rejected:
        terminal.line(f"  The newest engine was rejected: {updates.engine.rejected}", colour="red")


def _show_engine(engine: EngineVersions, services: list[str]) -> None:
    current, latest, count = _version(engine.current), _version(engine.latest), ""
    if isinstance(engine, SourceVersions):
        current += f" ({engine.current_date or 'no longer there'})"
        latest += f" ({engine.latest_date})"
        count = ", 1 new commit" if engine.commits == 1 else f", {engine.commits} new commits"
        count += ", after a force-push" if engine.rewritten else ""
    terminal.line(f"{current} -> {latest}{count}" if engine.outdated else current, f"{engine.name}: ", "bold")
    terminal.line(f"  for {', '.join(services)}")
    if isinstance(engine, SourceVersions):
        for subject in engine.subjects:
            terminal.line(f"    {subject}", colour="dim")
        if engine.tags:
            terminal.line(f"  newer tags: {', '.join(engine.tags)}")


def _next_tasks(reports: dict[str, ByService[Updates]]) -> list[str]:
    for_hosts: dict[str, dict[str, None]] = {"rebuild": {}, "refresh": {}}
    special = []
    for host, name, updates in all_services(reports):
        only = f"--host {host} --service {name}"
        if (engine := updates.engine) and engine.outdated:
            if updates.held:
                special.append(f"rebuild {only} --force")
            elif not engine.rejected:
                for_hosts["rebuild"][host] = None
            elif isinstance(engine, SourceVersions) and engine.commits > 1:
                special.append(f"rebuild {only} --bisect")
        if any(model.outdated for model in updates.models.values()):
            if updates.held:
                special.append(f"refresh {only} --force")
            else:
                for_hosts["refresh"][host] = None
    return [f"{task} --host {','.join(hosts)}" for task, hosts in for_hosts.items() if hosts] + special


def history(reports: dict[str, ByService[History]]) -> None:
    for host, name, service in all_services(reports):
        terminal.line(f"{host} {name}", colour="bold")
        marks = {service.rollback_to: " (rollback goes here)", service.generations[0].number: " (current)"}
        for generation in service.generations:
            _show_generation(generation, marks.get(generation.number, ""))
        for version, reason in service.rejected.items():
            terminal.line(reason, f"  rejected {_short_hash(version)}: ", "red")


def timeline(report: Timeline) -> None:
    subjects = [f"{event.host} {event.service}" for event in report.events]
    width = max(map(len, subjects), default=0)
    for subject, event in zip(subjects, report.events, strict=True):
        label = f"{format_time(event.at)}  {subject:{width}}  {event.kind:8}  "
        terminal.line(event.what, label, EVENT_COLOURS.get(event.kind, "dim"))
        if event.kind == "incident":
            show_evidence(event.evidence[-EVIDENCE_LINES:])
    if not report.events:
        terminal.line("Nothing has happened in that time.")


def schedule(report: Schedule) -> None:
    if not report.timer:
        terminal.line("No rebuild is scheduled for this project.")
    else:
        terminal.line(f"{report.when}, under {report.timer}: {report.command}")
        terminal.line(f"{report.script} runs that now. `schedule --show` has what its last run said.", colour="dim")
    if report.last_run:
        terminal.line(f"\n{report.last_run}")
    for warning in report.warnings:
        terminal.warning(warning)


def _show_generation(generation: ShownGeneration, mark: str) -> None:
    summary = f"{generation.at}, {generation.reason} by {generation.by}, {generation.build}{mark}"
    terminal.line(summary, f"  {generation.number:>3}  ", "cyan")
    for change in generation.changes:
        terminal.line(f"       {change}")
    if figures := ", ".join(f"{label} {value}" for label, value in generation.figures.shown().items()):
        terminal.line(f"       gate: {figures}")


def _version(version: str) -> str:
    is_conda_build = " " in version
    return version if is_conda_build else _short_hash(version)


def _short_hash(version: str) -> str:
    return version.removeprefix("sha256:")[:10]
