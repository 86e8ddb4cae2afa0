"""Replaces a gateway that is still HAProxy, as before release 0.2.0. Such a one no longer accepts keys or routes."""

import dataclasses

from llamarig.common.errors import RigError
from llamarig.connections import certificates
from llamarig.connections.session import Session
from llamarig.planning.provision import packages
from llamarig.planning.service import gateway as gateway_plan
from llamarig.protocol import migrations
from llamarig.protocol.activation import (
    Activation,
    Start,
)
from llamarig.protocol.gateway import GatewayChange
from llamarig.protocol.jobs import Job
from llamarig.protocol.names import GATEWAY
from llamarig.workflows import jobs
from llamarig.workflows.deploy import provisioning
from llamarig.workflows.gateway import uplinks


def replace_haproxy(session: Session) -> None:
    """Replaces HAProxy, from the host's records and with no claim. A task's first session does it; the rest wait."""
    if not _is_haproxy(session):
        return
    with session.lab.gateway_locks[session.host.name]:
        session.forget_facts()  # another session may have done it meanwhile
        if not _is_haproxy(session):
            return
        if not session.facts.python_venv:
            provisioning.run(session, packages.install(["venv", "ca-certificates"], session.facts))
        record = session.records()[GATEWAY]
        old = record.current.spec
        new = gateway_plan.gateway_spec(old.bind, old.port, old.tls, old.launch.runtime, session.probed)
        view = session.ask.change_gateway(GatewayChange(identity=certificates.new_identity()))
        work = Activation(session.lab.user, Start("upgrade"), expected={GATEWAY: record.current.number})
        work = dataclasses.replace(work, park=[new]) if record.stopped else dataclasses.replace(work, start=[new])
        jobs.require(jobs.run(session, Job.create(work, "replace HAProxy", None)))
        session.say.changed(f"replace HAProxy by the gateway of {new.engine}, and its hosts' watchdogs and tokens")
        uplinks.update_uplink(session, session, view)
        uplinks.update_other_hosts(
            session, view, [name for name in view.hosts if name in session.lab.project.inventory.hosts]
        )


def refuse_haproxy(session: Session) -> None:
    if _is_haproxy(session):
        raise RigError("It is an earlier release's.")


def _is_haproxy(session: Session) -> bool:
    return migrations.is_haproxy(session.facts.state.serving(GATEWAY))
