"""usage: what the gateways have counted, added up."""

from dataclasses import dataclass

from llamarig.common.errors import RigError
from llamarig.connections import fanout
from llamarig.connections.fanout import Outcomes
from llamarig.connections.session import Session
from llamarig.protocol import usage
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.reports.monitor import DaysUsage, LabUsage, PersonsUsage
from llamarig.protocol.usage import DayTotal, Request


@dataclass(frozen=True)
class GatewayUsage:
    days: list[DayTotal]
    recent: list[Request]


def ask(session: Session, since: float, person: str, model: str, recent: int) -> GatewayUsage:
    if GATEWAY not in session.records():
        raise RigError("No gateway is deployed on it, so no requests are counted there.", "Run `deploy`.")
    requests = session.ask.requests(recent, since, person, model) if recent else []
    return GatewayUsage(session.ask.usage(since, person, model), requests)


def report(outcomes: Outcomes[GatewayUsage]) -> LabUsage:
    gateways = fanout.succeeded(outcomes).values()
    totals = [total for gateway in gateways for total in gateway.days]
    by_day: dict[str, list[DayTotal]] = {}
    for total in totals:
        by_day.setdefault(total.day, []).append(total)
    return LabUsage(
        people=_by_person(totals),
        days={day: DaysUsage(_by_person(by_day[day])) for day in sorted(by_day)},
        recent=sorted((request for gateway in gateways for request in gateway.recent), key=lambda request: -request.at),
        errors=fanout.failed(outcomes),
    )


def _by_person(totals: list[DayTotal]) -> dict[str, PersonsUsage]:
    people: dict[str, PersonsUsage] = {}
    for (person, model), counts in usage.by_person_and_model(totals).items():
        people.setdefault(person, PersonsUsage({})).models[model] = counts
    return people
