"""Prints `status` in 100 columns: a line for each host, and below it two for each service."""

import re
import textwrap

from llamarig.protocol.gauges import Gauges, Memory
from llamarig.protocol.reports.service import NotDeployed, ServiceStatus, Status
from llamarig.protocol.service_state import STATES
from llamarig.tasks import terminal
from llamarig.tasks.views import join_texts

WIDTH = 100
COLUMNS = ("service", "state", "model", "context", "busy", "queue", "tokens/s", "GiB")
MODEL = COLUMNS.index("model")
MIN_MODEL_WIDTH = 16
UNIT_SECONDS = {"d": 86400, "h": 3600, "min": 60}


def show(reports: dict[str, Status]) -> None:
    rows = {
        (host, name): _row(name, item) for host, report in reports.items() for name, item in report.services.items()
    }
    widths = [max(map(len, column)) for column in zip(COLUMNS, *rows.values(), strict=True)]
    excess = sum(widths) + 2 * len(widths) - WIDTH
    if excess > 0:
        widths[MODEL] = max(MIN_MODEL_WIDTH, widths[MODEL] - excess)
    for index, (host, report) in enumerate(reports.items()):
        if index:
            terminal.line()
        _show_host(host, report)
        if report.services:
            terminal.line(_aligned(COLUMNS, widths), colour="dim")
        for name, service in report.services.items():
            terminal.line(_aligned(rows[host, name], widths))
            _show_details(service)


def _show_host(host: str, report: Status) -> None:
    first, *others = _gauges(report.gauges) if report.gauges else [""]
    terminal.line(first, f"{host}  ", "bold")
    for line in others:
        terminal.line(line, " " * (len(host) + 2))
    if report.watchdog is False:
        _print_wrapped("The watchdog is not running; `start` or `deploy` brings it back.", "red", indent=2)
    for problem in report.alerts.problems():
        _print_wrapped(f"{problem} See `alert test`.", "red", indent=2)
    if report.task:
        _print_wrapped(f"{report.task}.", "cyan", indent=2)
    for job in report.jobs:
        _print_wrapped(f"Under way: {job.title}{f', started by {job.by}' if job.by else ''}.", "cyan", indent=2)
    if schedule := report.schedule:
        last = (
            f"The last run, at {schedule.last_run}, {schedule.outcome}." if schedule.last_run else "None has run yet."
        )
        _print_wrapped(f"Updates run {schedule.when} from {schedule.checkout}. {last}", "dim", indent=2)
        if schedule.missed:
            _print_wrapped("A scheduled update was missed. See `schedule --show` there.", "red", indent=2)


def _gauges(gauges: Gauges) -> list[str]:
    """Returns the lines about a host's memory and disk. Each card after the first has a line of its own."""
    rest = f"disk {gauges.disk_free_mib / 1024:,.0f} GiB free"
    if not any(card.is_shared for card in gauges.cards):
        rest = f"{_memory(gauges.ram)}; {rest}"
    first, *others = [_memory(card) for card in gauges.cards] or ["no GPU"]
    return [f"{first}; {rest}", *others]


def _memory(memory: Memory) -> str:
    parts = [memory.name.removeprefix("NVIDIA ").removeprefix("GeForce ")]
    if memory.total_mib and memory.used_mib is not None:
        parts[0] += f" {memory.used_mib / 1024:.1f}/{memory.total_mib / 1024:.1f} GiB"
    if memory.sensors.celsius is not None:
        parts.append(f"{memory.sensors.celsius:.0f} C")
    if memory.sensors.watts is not None:
        parts.append(f"{memory.sensors.watts:.0f} W")
    return ", ".join(parts)


def _row(name: str, service: ServiceStatus | NotDeployed) -> tuple[str, ...]:
    if isinstance(service, NotDeployed):
        return (name, service.state, *["-"] * (len(COLUMNS) - 2))
    return (
        name,
        service.state,
        join_texts(service.model or "", service.quant or "") or "-",
        _number(service.context, ",d"),
        _number(service.busy_slots, "d") + (f"/{service.slots}" if service.slots else ""),
        _number(service.queue, "d"),
        _number(service.tokens_per_second, ".1f"),
        _gib(service),
    )


def _aligned(row: tuple[str, ...], widths: list[int]) -> str:
    """Pads a row's cells. A model's name that is too long loses its middle, since the quant is at its end."""
    cells = list(row)
    if len(model := row[MODEL]) > (width := widths[MODEL]):
        cells[MODEL] = f"{model[: width - 13]}..{model[-11:]}"
    return "  " + "  ".join(map(str.ljust, cells, widths)).rstrip()


def _show_details(service: ServiceStatus | NotDeployed) -> None:
    reason = ""
    if isinstance(service, ServiceStatus):
        details = [service.url, service.build]
        if service.uptime_seconds is not None:
            details.append(f"up {_duration(service.uptime_seconds)}")
        if service.gpu_mib and service.memory_mib:
            details.append(f"RAM {service.memory_mib / 1024:.1f} GiB")
        details.append(f"restarts {service.restarts}")
        if service.draft_acceptance is not None:
            details.append(f"drafts {service.draft_acceptance:.0%}")
        _print_wrapped(", ".join(details), "dim")
        reason = service.reason
    _print_wrapped(join_texts(reason, service.drift), "red" if STATES[service.state].colour == "bad" else "cyan")


def _print_wrapped(text: str, colour: str, indent: int = 4) -> None:
    """Prints indented text. If it needs several lines, each sentence begins a new one, so that few are broken."""
    is_short = len(text) + indent <= WIDTH
    for part in [text] if is_short else re.split(r"(?<=\.) +", text):
        for line in textwrap.wrap(part, WIDTH - indent, break_long_words=False, break_on_hyphens=False):
            terminal.line(" " * indent + line, colour=colour)


def _gib(service: ServiceStatus) -> str:
    if service.gpu_mib:
        return f"{service.gpu_mib / 1024:.1f} GPU"
    return "-" if service.memory_mib is None else f"{service.memory_mib / 1024:.2f}"


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _duration(seconds: int) -> str:
    for unit, size in UNIT_SECONDS.items():
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"
