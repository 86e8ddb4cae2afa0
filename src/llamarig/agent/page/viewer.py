"""What one person may see and do. An admin has the whole lab; anyone else the models and their own usage."""

import dataclasses
import datetime
import re
import secrets
from dataclasses import dataclass

from llamarig.agent.gateway import inspection, registries, rendering
from llamarig.agent.page import overview
from llamarig.agent.page.hosts import Hosts
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage import database, queries
from llamarig.common import times
from llamarig.common.errors import InputError, RigError
from llamarig.protocol import clients, endpoints, usage
from llamarig.protocol.gateway import Inspection
from llamarig.protocol.page import MOST_EVENTS, Action, Errand
from llamarig.protocol.reports.connecting import Connections
from llamarig.protocol.reports.seeing import LabEvent
from llamarig.protocol.usage import Request

RECENT_REQUESTS = 25
MOST_DAYS = 366


class Forbidden(RigError):
    pass


class BadKey(RigError):
    pass


@dataclass(frozen=True)
class Wish:
    host: str
    action: Action
    service: str = ""
    duration: str = ""  # of a pause


class Viewer:
    def __init__(self, rig: Rig, hosts: Hosts, person: str) -> None:
        self._rig = rig
        self._hosts = hosts
        self._person = person
        self._registry = registries.read(rig)
        key = self._registry.people.live().get(person)
        if not key or "" < key.limits.last_day < datetime.date.today().isoformat():
            raise BadKey("The API key is revoked, or past its last day.")
        self._limits = key.limits
        self._whose = "" if key.limits.admin else person  # requests it sees

    def lab(self) -> object:
        is_admin, heard = self._limits.admin, dict(self._hosts.heard)
        if is_admin:
            self._hosts.note_look()
        return {
            "person": self._person,
            "is_admin": is_admin,
            "models": overview.models(self._its_models().routes, heard, with_replicas=is_admin),
            "hosts": [overview.host(name, heard.get(name)) for name in self._registry.hosts if is_admin],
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
            totals = queries.totals(opened, times.since(listed[0]), self._whose)
        sums = usage.by_person_and_model(totals)
        rows = [{"person": person, "model": model, "counts": counts} for (person, model), counts in sums.items()]
        return {"days": listed, "totals": totals, "sums": rows}

    def timeline(self) -> list[LabEvent]:
        """The newest first."""
        self._require_admin()
        heard = {host: each for host, each in dict(self._hosts.heard).items() if host in self._registry.hosts}
        events = [LabEvent.on(host, event) for host, each in heard.items() for event in each.timeline]
        return sorted(events, key=lambda event: -event.at)[:MOST_EVENTS]

    def connect(self, url: str) -> Connections:
        """`url` is the gateway's, as the browser reaches it."""
        return clients.connections(endpoints.at_a_gateway(self._its_models(), url, only=""), only="")

    def order(self, wish: Wish) -> Errand:
        self._require_admin()
        if wish.host not in self._registry.tokens:
            raise InputError(f"No host '{wish.host}' reports to this gateway.")
        services = [replica.name for replica in self._registry.hosts[wish.host]]
        if wish.action in ("load", "unload") and wish.service not in services:
            raise InputError(f"{wish.host} has no model '{wish.service}'.")
        seconds = times.seconds_in(wish.duration) if wish.duration else 0
        errand = Errand(secrets.token_hex(8), wish.action, f"{self._person} on the page", wish.service, seconds)
        self._hosts.send(wish.host, errand)
        return errand

    def _its_models(self) -> Inspection:
        found = inspection.look(self._rig, tries_each=False)
        if not found.is_live:
            raise RigError("The gateway does not say how its models are.", "`status` says more.")
        names = rendering.names(self._registry)
        allowed = {names.get(name) for name in self._limits.models or names}
        return dataclasses.replace(found, routes=[route for route in found.routes if route.replica.name in allowed])

    def _require_admin(self) -> None:
        if not self._limits.admin:
            raise Forbidden("That is only for a key that was given --admin.")
