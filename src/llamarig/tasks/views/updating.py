"""What is new, the generations, and the timeline."""

from llamarig.protocol.reports import ByService, moment
from llamarig.protocol.reports.seeing import Timeline
from llamarig.protocol.reports.updating import History, Schedule, ShownGeneration, SourceVersions, Updates, Versions
from llamarig.tasks import terminal
from llamarig.tasks.views import each_service, evidence

EVENT_COLOURS = {"incident": "red", "recovery": "green", "deploy": "cyan"}
EVIDENCE_LINES = 3


def news(reports: dict[str, ByService[Updates]]) -> None:
    for host, name, each in each_service(reports):
        if each.outdated:
            terminal.line("outdated", f"{host} {name}: ", "yellow")
        else:
            terminal.line("up to date", f"{host} {name}: ", "green")
        for part in (each.engine, *each.models.values()):
            if part and part.outdated:
                _show_update(part)
        if isinstance(each.engine, SourceVersions) and each.engine.tags:
            terminal.line(f"  newer tags: {', '.join(each.engine.tags)}")
        if each.engine and each.engine.rejected:
            terminal.line(f"  The newest was rejected: {each.engine.rejected}", colour="red")


def history(reports: dict[str, ByService[History]]) -> None:
    for host, name, each in each_service(reports):
        terminal.line(f"{host} {name}", colour="bold")
        marks = {each.rollback_to: " (rollback goes here)", each.generations[0].number: " (current)"}
        for generation in each.generations:
            _show_generation(generation, marks.get(generation.number, ""))
        for version, reason in each.rejected.items():
            terminal.line(reason, f"  rejected {_short_hash(version)}: ", "red")


def timeline(report: Timeline) -> None:
    subjects = [f"{event.host} {event.service}" for event in report.events]
    width = max(map(len, subjects), default=0)
    for subject, event in zip(subjects, report.events, strict=True):
        label = f"{moment(event.at)}  {subject:{width}}  {event.kind:8}  "
        terminal.line(event.what, label, EVENT_COLOURS.get(event.kind, "dim"))
        if event.kind == "incident":
            evidence(event.evidence[-EVIDENCE_LINES:])
    if not report.events:
        terminal.line("Nothing has happened in that time.")


def schedule(report: Schedule) -> None:
    if not report.timer:
        terminal.line("No rebuild is scheduled for this project.")
        return
    terminal.line(f"{report.when}, under {report.timer}: {report.command}")
    terminal.line(f"{report.script} runs that now. `schedule --show` has what its last run said.", colour="dim")
    if report.last_run:
        terminal.line(f"\n{report.last_run}")
    for warning in report.warnings:
        terminal.warning(warning)


def _show_update(part: Versions) -> None:
    line = f"  {part.name}: {_version(part.current)} -> {_version(part.latest)}"
    if not isinstance(part, SourceVersions):
        terminal.line(line)
        return
    line += ", 1 new commit" if part.commits == 1 else f", {part.commits} new commits"
    if part.rewritten:
        line += ", after a force-push"
    terminal.line(line)
    for subject in part.subjects:
        terminal.line(f"    {subject}", colour="dim")


def _show_generation(generation: ShownGeneration, mark: str) -> None:
    what = f"{generation.at}, {generation.reason} by {generation.by}, {generation.build}{mark}"
    terminal.line(what, f"  {generation.number:>3}  ", "cyan")
    for change in generation.changes:
        terminal.line(f"       {change}")
    if figures := ", ".join(f"{label} {value}" for label, value in generation.figures.shown().items()):
        terminal.line(f"       gate: {figures}")


def _version(version: str) -> str:
    is_conda_build = " " in version
    return version if is_conda_build else _short_hash(version)


def _short_hash(version: str) -> str:
    return version.removeprefix("sha256:")[:10]
