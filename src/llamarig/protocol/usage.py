"""What the gateway's host knows of the requests for models. None of it is a prompt or an answer."""

from dataclasses import dataclass

KEPT_DAYS = 90  # for single requests; the totals of each day stay
NO_MODEL = "-"  # of a request that was refused before one was chosen
CLIENT_LEFT = 499  # the status of a request whose client did not wait for the answer


@dataclass(frozen=True)
class Request:
    """One request through the gateway. Times are in seconds, and None means not known."""

    at: float
    person: str
    address: str
    path: str
    model: str = NO_MODEL
    host: str | None = None
    status: int | None = None  # None while it is in progress
    waited: float | None = None  # for a slot or a load
    first_token: float | None = None  # from its arrival
    seconds: float | None = None
    prompt_tokens: int | None = None  # with the cached ones
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    tokens_per_second: float | None = None

    @property
    def is_error(self) -> bool:
        return self.status is not None and self.status >= 400 and self.status != CLIENT_LEFT


@dataclass(frozen=True)
class DayTotal:
    day: str  # YYYY-MM-DD, by the clock of the gateway's host
    person: str
    model: str
    requests: int
    errors: int
    uncounted: int  # the requests whose prompt is not known, and so in no sum
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Counts:
    """Sums over some requests. The tokens are None if no request that used any could be counted."""

    requests: int
    errors: int
    prompt_tokens: int | None
    cached_tokens: int | None
    completion_tokens: int | None
    uncounted: int


def sum_totals(totals: list[DayTotal]) -> Counts:
    prompt = sum(total.prompt_tokens for total in totals)
    uncounted = sum(total.uncounted for total in totals)
    completion = sum(total.completion_tokens for total in totals)
    is_known = prompt or not uncounted
    return Counts(
        requests=sum(total.requests for total in totals),
        errors=sum(total.errors for total in totals),
        prompt_tokens=prompt if is_known else None,
        cached_tokens=sum(total.cached_tokens for total in totals) if is_known else None,
        completion_tokens=completion if is_known or completion else None,
        uncounted=uncounted,
    )


def by_person_and_model(totals: list[DayTotal]) -> dict[tuple[str, str], Counts]:
    groups: dict[tuple[str, str], list[DayTotal]] = {}
    for total in totals:
        groups.setdefault((total.person, total.model), []).append(total)
    return {pair: sum_totals(groups[pair]) for pair in sorted(groups)}
