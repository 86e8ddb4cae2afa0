"""People's keys to the gateway."""

import hashlib
import re
import secrets
import time

from llamarig.common.errors import InputError, suggest
from llamarig.connections.session import Session
from llamarig.protocol.gateway import GatewayChange, Key
from llamarig.protocol.reports import moment
from llamarig.protocol.reports.operating import Keys, ListedKey, NewKey, RevokedKey


def make(person: str) -> NewKey:
    if not re.fullmatch(r"[A-Za-z0-9][\w.@+-]{0,63}", person, re.ASCII):
        raise InputError(f"'{person}' cannot name a key.", "Use up to 64 letters, digits and . _ - @ +")
    return NewKey(person, f"rig-{secrets.token_hex(24)}")


def add(session: Session, new: NewKey) -> NewKey:
    """The host keeps only its hash."""
    stored = Key(hashlib.sha256(new.key.encode()).hexdigest(), time.time())
    session.ask.gateway(GatewayChange(add={new.name: stored}))
    return new


def revoke(session: Session, person: str) -> RevokedKey:
    view = session.ask.gateway(GatewayChange(revoke=[person]))
    if not view.revoked:
        raise InputError(f"'{person}' has no key.", suggest(person, view.keys))
    return RevokedKey(person)


def listing(session: Session) -> Keys:
    view = session.ask.gateway(GatewayChange())
    return Keys({name: ListedKey(moment(key.added), view.requests.get(name, 0)) for name, key in view.keys.items()})
