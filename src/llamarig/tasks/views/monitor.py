"""Prints usage, and the link to the page."""

from llamarig.protocol.reports import format_time
from llamarig.protocol.reports.monitor import LabUsage, PageLink, PersonsUsage
from llamarig.protocol.usage import CLIENT_LEFT, Counts, Request
from llamarig.tasks import terminal

USAGE_COLUMNS = ("person", "model", "requests", "errors", "prompt tokens", "cached", "completion")
REQUEST_COLUMNS = ("time", "person", "address", "model", "host", "status", "waited", "1st token", "tokens/s")
NO_REQUESTS = "The gateway has counted no such request."


def usage(report: LabUsage, by_day: bool) -> None:
    if not report.people:
        terminal.line(NO_REQUESTS)
    elif by_day:
        rows = [(day, *row) for day, daily in report.days.items() for row in _usage_rows(daily.people)]
        terminal.table(("day", *USAGE_COLUMNS), rows)
    else:
        terminal.table(USAGE_COLUMNS, _usage_rows(report.people))
    if uncounted := sum(counts.uncounted for person in report.people.values() for counts in person.models.values()):
        terminal.line(
            f"\nRequests whose tokens the server did not give, or not all of them: {uncounted:,}.",
            colour="dim",
        )


def requests(report: LabUsage) -> None:
    if report.recent:
        terminal.table(REQUEST_COLUMNS, [_request_row(request) for request in reversed(report.recent)])
    else:
        terminal.line(NO_REQUESTS)


def links(reports: dict[str, PageLink]) -> None:
    for report in reports.values():
        terminal.line(f"\nOpen this link. It holds the admin key {report.name}, so keep it to yourself:", stderr=True)
        terminal.line(report.link)


def _usage_rows(people: dict[str, PersonsUsage]) -> list[tuple[str, ...]]:
    return [
        (person, model, *_cells(counts)) for person, totals in people.items() for model, counts in totals.models.items()
    ]


def _cells(counts: Counts) -> list[str]:
    numbers = (counts.requests, counts.errors, counts.prompt_tokens, counts.cached_tokens, counts.completion_tokens)
    return ["unknown" if number is None else f"{number:,}" for number in numbers]


def _request_row(request: Request) -> tuple[object, ...]:
    labels = {None: "running" if request.host else "waiting", CLIENT_LEFT: "left"}
    return (
        format_time(request.at),
        request.person,
        request.address,
        request.model,
        request.host,
        labels.get(request.status, request.status),
        _seconds(request.waited),
        _seconds(request.first_token),
        request.tokens_per_second,
    )


def _seconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.2f} s"
