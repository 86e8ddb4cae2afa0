"""People's keys to the gateway, and a host's own."""

import dataclasses
import datetime
import re
import secrets
from dataclasses import dataclass
from typing import Any

from llamarig.common.errors import InputError, RigError, suggest
from llamarig.config.validation import split_commas
from llamarig.connections.session import Session
from llamarig.protocol.access import Limits, sha256
from llamarig.protocol.activation import (
    Activation,
    Start,
)
from llamarig.protocol.gateway import GatewayChange, GatewayView, HashedKey
from llamarig.protocol.reports import format_time
from llamarig.protocol.reports.gateway import Keys, ListedKey, NewKey, RevokedKey
from llamarig.workflows.deploy import activate
from llamarig.workflows.gateway import key_history, registration

KEY = r"(?!#)[!-~]{1,1024}"


@dataclass(frozen=True)
class LimitOptions:
    """The limits from the command line. A field is None if its option was not given."""

    models: list[str] | None
    requests: int | None
    last_day: str | None
    admin: bool | None

    @property
    def specified(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


def parse_limits(
    models: str | None, requests: str | None, until: str | None, admin: bool = False, no_admin: bool = False
) -> LimitOptions:
    """Parses the limit options of the command line."""
    if admin and no_admin:
        raise InputError("Both --admin and --no-admin were given.", "Leave one of them out.")
    return LimitOptions(
        models=None if models is None else _parse_models(models),
        requests=None if requests is None else _parse_requests(requests),
        last_day=None if until is None else _parse_last_day(until),
        admin=admin if admin or no_admin else None,
    )


def parse_key(text: str) -> str:
    """Validates a key that clients have already. No error message repeats the key."""
    key = text.strip()
    if not key:
        raise InputError("Standard input has no key.", "Pipe it in, or run this on a terminal, which asks for it.")
    if not re.fullmatch(KEY, key):
        raise InputError(
            "That is not one key: it is too long, begins with #, or has a space, a second line or more than ASCII.",
            "Give only the key, without `Bearer`.",
        )
    return key


def create(person: str, key: str = "") -> NewKey:
    """Returns a person's key: `key` if that is given, or else a random one."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.@+-]{0,63}", person, re.ASCII):
        raise InputError(f"'{person}' cannot name a key.", "Use up to 64 letters, digits and . _ - @ +")
    return NewKey(person, key or f"rig-{secrets.token_hex(24)}")


def add(session: Session, new: NewKey, limits: LimitOptions, replacing: bool = False) -> NewKey:
    """Adds a key to the gateway. The host stores only its hash."""
    if limits.models:
        _require_models(limits.models, key_history.call_gateway(session))
    stored = HashedKey(sha256(new.key), Limits(**limits.specified))
    key_history.call_gateway(session, GatewayChange(revoke=[new.name] if replacing else [], add={new.name: stored}))
    return new


def adopt(session: Session, key: NewKey, limits: LimitOptions) -> Keys:
    """Adds a key that clients have already, and sets its limits. It is safe to repeat."""
    stored = key_history.call_gateway(session).keys.get(key.name)
    if not stored or stored.sha256 != sha256(key.key):
        add(session, key, limits)
    return limit(session, key.name, limits)


def replace(session: Session, new: NewKey) -> NewKey:
    """Gives a person another key with the same limits, also where theirs was lost with a host."""
    people = key_history.call_gateway(session).people
    if new.name not in (holders := people.names_with_keys()):
        raise InputError(f"'{new.name}' has no key.", suggest(new.name, holders))
    stored = HashedKey(sha256(new.key), people.keys[new.name].limits)
    key_history.call_gateway(session, GatewayChange(revoke=[new.name], add={new.name: stored}))
    return new


def replace_host_key(session: Session, key: str) -> None:
    """Replaces the host's API keys. Servers read keys only at a start, so each is drained and restarted."""
    activate.catch_up(session)
    if not session.ask.api_key():
        raise RigError(f"{session.host.name} has no API key.", "`deploy` makes one where a server needs it.")
    session.ask.replace_api_keys(key)
    session.say.changed(f"replace the API key. This reads it: {session.key_command}")
    key_history.sync_to_lock(session)
    running = [record.current.spec for record in session.records().values() if not record.stopped]
    if keyed := [spec for spec in running if spec.keyed]:
        activate.ensure_watchdog(session)
        activate.activate(session, Activation(session.lab.user, Start("key"), keyed))
    else:
        registration.register(session, session.lab.project.gateways_in_use)
    for spec in keyed if not session.facts.state.pause else ():
        session.say.changed(f"restart {spec.name} with the new key")


def add_host_key(session: Session, key: str) -> None:
    activate.catch_up(session)
    if not session.ask.add_api_keys([key]):
        session.say.ok("the host has that key")
        return
    session.say.changed("add the key to the host's")
    if not session.host.keyed:
        session.say.warn("Its servers ask for no key. Set `rig_api_key: true`, and deploy.")
    elif any(record.current.spec.keyed for record in session.records().values()):
        session.say.note("Servers read their keys at a start. `deploy` restarts them; until then `status` fails.")


def limit(session: Session, person: str, limits: LimitOptions) -> Keys:
    """Changes the limits that were given, and keeps the others."""
    if limits.models:
        _require_models(limits.models, key_history.call_gateway(session))
    view = key_history.call_gateway(session, GatewayChange(limit={person: limits.specified}))
    return Keys({person: _listed_key(person, view)})


def revoke(session: Session, person: str) -> RevokedKey:
    view = key_history.call_gateway(session, GatewayChange(revoke=[person]))
    if not view.revoked:
        raise InputError(f"'{person}' has no key.", suggest(person, view.keys))
    return RevokedKey(person)


def listing(session: Session) -> Keys:
    view = session.ask.change_gateway(GatewayChange())
    return Keys({person: _listed_key(person, view) for person in view.keys})


def _listed_key(person: str, view: GatewayView) -> ListedKey:
    key = view.keys[person]
    limits = key.limits
    return ListedKey(
        added=format_time(key.added),
        requests=view.requests.get(person, 0),
        models=limits.models or None,
        at_once=limits.requests or None,
        last_day=limits.last_day or None,
        admin=limits.admin,
    )


def _require_models(names: list[str], view: GatewayView) -> None:
    for name in names:
        if name not in view.names:
            raise InputError(f"The gateway has no model '{name}'.", suggest(name, view.names))


def _parse_models(text: str) -> list[str]:
    names: list[str] = split_commas(text)
    if not names:
        raise InputError("--models names no model.", "Give a comma list, or `all`.")
    return [] if names == ["all"] else names


def _parse_requests(text: str) -> int:
    if text == "any":
        return 0
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise InputError(f"--requests cannot be '{text}'.", "Give a number from 1 up, or `any`.")
    return int(text)


def _parse_last_day(text: str) -> str:
    if text == "never":
        return ""
    try:
        day = datetime.datetime.strptime(text, "%Y-%m-%d").date()
    except ValueError:
        raise InputError(f"--until cannot be '{text}'.", "Give the key's last day as YYYY-MM-DD, or `never`.") from None
    if day < datetime.date.today():
        raise InputError(f"{day} is in the past.", "Give today or a later day. `key revoke` ends a key at once.")
    if day.year >= datetime.MAXYEAR:
        raise InputError(f"{day} is too far away.", "For a key with no last day, give `never`.")
    return day.isoformat()
