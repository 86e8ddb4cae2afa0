"""What one person may see and do. An admin sees the whole lab; anyone else, the models and their own usage."""

import dataclasses
import datetime
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from llamarig.agent.gateway import refusals
from llamarig.agent.gateway.keys import Person
from llamarig.agent.gateway.page import overview
from llamarig.agent.gateway.page.hosts import Hosts
from llamarig.agent.gateway.refusals import Refused
from llamarig.agent.gateway.routing import Router
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage import database, queries
from llamarig.common import times
from llamarig.common.errors import InputError
from llamarig.protocol import clients, usage
from llamarig.protocol.gateway import Inspection
from llamarig.protocol.page import MAX_EVENTS, Action, HostAction
from llamarig.protocol.reports.gateway import Connections
from llamarig.protocol.reports.monitor import LabEvent
from llamarig.protocol.usage import Request

RECENT_REQUESTS = 25
MAX_DAYS = 366


@dataclass(frozen=True)
class ActionRequest:
    host: str
    action: Action
    service: str = ""
    duration: str = ""  # of a pause


class Viewer:
    def __init__(
        self, rig: Rig, router: Router, hosts: Hosts, inspect: Callable[[], Inspection], person: Person
    ) -> None:
        self._rig = rig
        self._router = router
        self._hosts = hosts
        self._inspect = inspect
        self._person = person
        self._limits = person.limits
        self._person_filter = "" if person.limits.admin else person.name  # for requests and usage; empty for everyone's

    def lab(self) -> object:
        is_admin, latest = self._limits.admin, self._hosts.latest
        if is_admin:
            self._hosts.mark_watched()
        return {
            "person": self._person.name,
            "is_admin": is_admin,
            "models": overview.models(self._allowed_models().routes, latest, with_replicas=is_admin),
            "hosts": [overview.host(name, latest.get(name)) for name in self._router.hosts if is_admin],
        }

    def requests(self) -> list[Request]:
        with database.opened(self._rig) as opened:
            recent = queries.recent(opened, RECENT_REQUESTS, since=0, person=self._person_filter)
        return recent if self._limits.admin else [dataclasses.replace(request, host=None) for request in recent]

    def usage(self, days: str) -> object:
        if not (re.fullmatch(r"[1-9][0-9]{0,2}", days) and int(days) <= MAX_DAYS):
            raise InputError(f"`days` must be a number from 1 to {MAX_DAYS}.")
        dates = [str(datetime.date.today() - datetime.timedelta(days=ago)) for ago in reversed(range(int(days)))]
        with database.opened(self._rig) as opened:
            totals = queries.totals(opened, times.parse_since(dates[0]), self._person_filter)
        sums = usage.by_person_and_model(totals)
        rows = [{"person": person, "model": model, "counts": counts} for (person, model), counts in sums.items()]
        return {"days": dates, "totals": totals, "sums": rows}

    def timeline(self) -> list[LabEvent]:
        """Returns the lab's events, newest first."""
        self.require_admin()
        timelines = {host: latest.timeline for host, latest in self._hosts.latest.items() if host in self._router.hosts}
        events = [LabEvent.on(host, event) for host, timeline in timelines.items() for event in timeline]
        return sorted(events, key=lambda event: -event.at)[:MAX_EVENTS]

    def connect(self, url: str) -> Connections:
        """Returns the settings for clients. `url` is the gateway's, as the browser reaches it."""
        return clients.connections(clients.gateway_endpoints(self._allowed_models(), url, only=""), only="")

    async def send_action(self, request: ActionRequest) -> HostAction:
        self.require_admin()
        if not (request.host in self._router.hosts and self._router.hosts[request.host].should_report):
            raise InputError(f"No host '{request.host}' reports to this gateway.")
        services = [replica.name for replica in self._router.on_host(request.host)]
        if request.action in ("load", "unload") and request.service not in services:
            raise InputError(f"{request.host} has no model '{request.service}'.")
        seconds = times.parse_duration(request.duration) if request.duration else 0
        by = f"{self._person.name} on the page"
        action = HostAction(secrets.token_hex(8), request.action, by, request.service, seconds)
        await self._hosts.send(request.host, action)
        return action

    def _allowed_models(self) -> Inspection:
        lab = self._inspect()
        allowed = [route for route in lab.routes if self._person.may_use(route.replica.name, self._router.names)]
        return dataclasses.replace(lab, routes=allowed)

    def require_admin(self) -> None:
        if not self._limits.admin:
            raise Refused(refusals.NOT_AN_ADMIN)
