"""page: makes a link to /ui/, and adds a gateway to a lab that has none yet."""

import getpass
import itertools
import re
import time

from llamarig.common.errors import RigError
from llamarig.config import entries
from llamarig.connections.session import Session
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol.access import PAGE_SUFFIX, last_day_of_a_page_key
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.reports.monitor import PageLink
from llamarig.workflows.gateway import keys

DEFAULT_PORT = 8000


def add_gateway(session: Session) -> None:
    taken = {*session.host.named_ports, *(listener.port for listener in session.facts.listeners)}
    port = next(port for port in itertools.count(DEFAULT_PORT) if port not in taken)
    file = entries.add_variable(session.lab.project, session.host.name, "rig_gateway", {"port": port})
    session.say.changed(f"give it a gateway on port {port}, in {file}")


def link(session: Session) -> PageLink:
    """Returns a link to the page. A key is shown only once, so each link has a new key, which replaces the last."""
    if (status := session.facts.services[GATEWAY]).state != "healthy":
        raise RigError(f"The gateway is {status.state}. {status.reason}".strip(), f"Run `start --service {GATEWAY}`.")
    user = re.sub(r"[^A-Za-z0-9]", "", getpass.getuser())[:40] or "admin"
    new = keys.create(user + PAGE_SUFFIX)
    last_day = last_day_of_a_page_key(time.time())
    keys.add(session, new, keys.LimitOptions(None, None, last_day, admin=True), replacing=True)
    session.say.note(f"The link works until {last_day}. For a key that lasts: `key add NAME --admin`.")
    spec = session.records()[GATEWAY].current.spec
    if not session.host.is_local and gateway_plan.is_loopback(spec.bind):
        session.say.note(f"It listens on the host's loopback; `ssh -L {spec.port}:{spec.bind}:{spec.port}` reaches it.")
    return PageLink(new.name, f"{session.url(spec)}/ui/#key={new.key}")
