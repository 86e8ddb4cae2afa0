"""What one person may see and do. An admin has the whole lab; anyone else the models and their own usage."""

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
from llamarig.agent.gateway.routing import Lab
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage import database, queries
from llamarig.common import times
from llamarig.common.errors import InputError
from llamarig.protocol import clients, endpoints, usage
from llamarig.protocol.gateway import Inspection
from llamarig.protocol.page import MOST_EVENTS, Action, Errand
from llamarig.protocol.reports.gateway import Connections
from llamarig.protocol.reports.monitor import LabEvent
from llamarig.protocol.usage import Request

RECENT_REQUESTS = 25
MOST_DAYS = 366


@dataclass(frozen=True)
class Wish:
    host: str
    action: Action
    service: str = ""
    duration: str = ""  # of a pause


class Viewer:
    def __init__(self, rig: Rig, lab: Lab, hosts: Hosts, inspect: Callable[[], Inspection], person: Person) -> None:
        self._rig = rig
        self._lab = lab
        self._hosts = hosts
        self._inspect = inspect
        self._person = person
        self._limits = person.limits
        self._whose = "" if person.limits.admin else person.name  # requests it sees

    def lab(self) -> object:
        is_admin, heard = self._limits.admin, self._hosts.heard
        if is_admin:
            self._hosts.note_look()
        return {
            "person": self._person.name,
            "is_admin": is_admin,
            "models": overview.models(self._its_models().routes, heard, with_replicas=is_admin),
            "hosts": [overview.host(name, heard.get(name)) for name in self._lab.hosts if is_admin],
        }

    def requests(self) -> list[Request]:
        with database.opened(self._rig) as opened:
            found = queries.recent(opened, RECENT_REQUESTS, since=0, person=self._whose)
        return found if self._limits.admin else [dataclasses.replace(each, host=None) for each in found]

    def usage(self, days: str) -> object:
        if not (re.fullmatch(r"[1-9][0-9]{0,2}", days) and int(days) <= MOST_DAYS):
            raise InputError(f"`days` must be a number from 1 to {MOST_DAYS}.")
        listed = [str(datetime.date.today() - datetime.timedelta(days=ago)) for ago in reversed(range(int(days)))]
        with database.opened(self._rig) as opened:
            totals = queries.totals(opened, times.parse_since(listed[0]), self._whose)
        sums = usage.by_person_and_model(totals)
        rows = [{"person": person, "model": model, "counts": counts} for (person, model), counts in sums.items()]
        return {"days": listed, "totals": totals, "sums": rows}

    def timeline(self) -> list[LabEvent]:
        """The newest first."""
        self.require_admin()
        heard = {host: each for host, each in self._hosts.heard.items() if host in self._lab.hosts}
        events = [LabEvent.on(host, event) for host, each in heard.items() for event in each.timeline]
        return sorted(events, key=lambda event: -event.at)[:MOST_EVENTS]

    def connect(self, url: str) -> Connections:
        """`url` is the gateway's, as the browser reaches it."""
        return clients.connections(endpoints.at_a_gateway(self._its_models(), url, only=""), only="")

    async def order(self, wish: Wish) -> Errand:
        self.require_admin()
        if not (wish.host in self._lab.hosts and self._lab.hosts[wish.host].should_report):
            raise InputError(f"No host '{wish.host}' reports to this gateway.")
        services = [replica.name for replica in self._lab.on_host(wish.host)]
        if wish.action in ("load", "unload") and wish.service not in services:
            raise InputError(f"{wish.host} has no model '{wish.service}'.")
        seconds = times.parse_duration(wish.duration) if wish.duration else 0
        errand = Errand(secrets.token_hex(8), wish.action, f"{self._person.name} on the page", wish.service, seconds)
        await self._hosts.send(wish.host, errand)
        return errand

    def _its_models(self) -> Inspection:
        found = self._inspect()
        allowed = [route for route in found.routes if self._person.may_use(route.replica.name, self._lab.names)]
        return dataclasses.replace(found, routes=allowed)

    def require_admin(self) -> None:
        if not self._limits.admin:
            raise Refused(refusals.NOT_AN_ADMIN)
