"""People's keys for the gateway, and what a client needs to know."""

import hashlib
import re
import secrets
import time

from llamarig.common.errors import InputError, suggest
from llamarig.connections.session import Session
from llamarig.planning.clients import Endpoint
from llamarig.protocol.gateway import GATEWAY, GatewayChange, Key
from llamarig.workflows.reports import Report, moment


def new_key() -> str:
    return f"rig-{secrets.token_hex(24)}"


def add_key(session: Session, person: str, key: str) -> Report:
    """The host keeps only its hash."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.@+-]{0,63}", person, re.ASCII):
        raise InputError(f"'{person}' cannot name a key.", "Use up to 64 letters, digits and . _ - @ +")
    session.ask.gateway(GatewayChange(add={person: Key(hashlib.sha256(key.encode()).hexdigest(), time.time())}))
    return {"name": person, "key": key}


def revoke_key(session: Session, person: str) -> Report:
    view = session.ask.gateway(GatewayChange(revoke=[person]))
    if not view.revoked:
        raise InputError(f"'{person}' has no key.", suggest(person, view.keys))
    return {"revoked": person}


def list_keys(session: Session) -> Report:
    view = session.ask.gateway(GatewayChange())
    return {
        "keys": {
            person: {"added": moment(key.added), "requests": view.requests.get(person, 0)}
            for person, key in view.keys.items()
        }
    }


def endpoints(session: Session, only: str, direct: bool) -> list[Endpoint]:
    """Through the gateway where the host has one."""
    records = session.records()
    if GATEWAY in records and not direct:
        view = session.ask.gateway(GatewayChange())
        contexts = view.contexts
        if only and only not in contexts:
            raise InputError(f"The gateway has no running model '{only}'.", suggest(only, contexts))
        url = session.url(records[GATEWAY].current.spec)
        return [
            Endpoint(url, name, contexts[name], "YOUR_KEY", name in view.refusing_late_system)
            for name in sorted(contexts)
            if only in ("", name)
        ]
    current = [record.current for record in session.records(only).values() if only or not record.stopped]
    return [
        Endpoint(
            session.url(each.spec),
            each.spec.name,
            each.figures.slot_context,
            session.key_command if each.spec.keyed else "none",
            each.figures.refuses_late_system,
        )
        for each in current
        if each.spec.kind.serves_a_model
    ]
