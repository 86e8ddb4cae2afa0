"""Reports to a gateway that is still HAProxy, so that it goes on working until a deploy has replaced it."""

import contextlib
import http.client
import re

from llamarig.agent.runtimes import api
from llamarig.agent.uplink.connection import DEPLOY_BOTH, TIMEOUT
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import Activity, Uplink
from llamarig.protocol.service_state import FAULTY
from llamarig.protocol.uplink import PATH, Reply, Report, ServiceReport


def send(uplink: Uplink, report: Report) -> Reply:
    """Sends the report in the text format that HAProxy reads, and returns the reply. Raises RigError."""
    lines = [f"{report.boot} {report.stamp}"]
    for name, service in report.services.items():
        refusal = [service.retry_after, *service.refusal.split()] if service.refusal else []
        lines.append(" ".join(map(str, [name, _state(service), service.slots or 0, service.context or 0, *refusal])))
    text = "\n".join(lines).encode("ascii", "replace") + b"\n"
    try:
        with contextlib.closing(api.connect(uplink.address, uplink.port, uplink.tls, TIMEOUT)) as connection:
            headers = {"Authorization": f"Bearer {uplink.token}"}
            connection.request("POST", f"{PATH}?poll" if report.is_poll else PATH, text, headers)
            response = connection.getresponse()
            answer = response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise RigError(f"It cannot be reached at {uplink.address}, port {uplink.port}: {error}.", DEPLOY_BOTH) from None
    if response.status != 200:
        raise RigError(f"It answers this host's report with HTTP {response.status}.", DEPLOY_BOTH)
    rows = re.findall(r"^(\S+) (\d+)(?: (\S+) (\d))?", answer, re.MULTILINE)
    return Reply(
        {
            name: Activity(int(requests), int(quiet) / 1000 if quiet.isdigit() else None, waited_for == "1")
            for name, requests, quiet, waited_for in sorted(rows, key=lambda row: (row[1] != "0", row[3]))
        }
    )


def _state(service: ServiceReport) -> str:
    """Returns HAProxy's name for the service's state."""
    if service.state in FAULTY:
        return "unable" if service.refusal else "failing"
    if service.state == "loading" and service.loads_on_request:
        return "waking"
    return "serving" if service.state == "healthy" else service.state or "unknown"
