"""Takes a host's secrets out of something that is to be made public."""

import re
from typing import Any

from llamarig.planning import differences
from llamarig.planning.probed import ProbedHost
from llamarig.protocol import secrets

IN_A_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=\?)[\w-]+=\S+")  # a login, or a query
TOKEN = re.compile(r"\b(hf_|sk-|ghp_|github_pat_|rig-)[A-Za-z0-9_-]{20,}")


def secrets_of(probed: ProbedHost) -> list[str]:
    """Returns the secrets in the inventory and the host's state, the longest first, as one may contain another."""
    state, alerts = probed.facts.state, probed.host.variables.rig_alerts
    values = [alerts.webhook, alerts.heartbeat, state.watchdog.webhook, state.watchdog.heartbeat]
    values += [uplink.token for uplink in state.uplinks.values()]
    for service in probed.host.services.values():
        values += [service.env[name] for name in service.env.keys() & service.secret_names]
        values += secrets.only(service.env).values()
        values += [str(value) for flag, value in service.args.items() if _takes_a_secret(flag)]
        values += _after_secret_flags(service.command or [])
    for record in state.services.values():
        launch = record.current.spec.launch
        values += [*launch.secret_env.values(), *secrets.only(launch.env).values(), *_after_secret_flags(launch.argv)]
    shortened = [value[: differences.SHOWN_LENGTH] for value in values]
    return sorted({*values, *shortened} - {""}, key=len, reverse=True)


def redact(tree: Any, hidden: list[str]) -> Any:
    """Returns the JSON tree with these secrets masked, along with tokens and the logins and queries of URLs."""
    if isinstance(tree, dict):
        return {redact(key, []): redact(value, hidden) for key, value in tree.items()}
    if isinstance(tree, list):
        return [redact(item, hidden) for item in tree]
    if isinstance(tree, str):
        return TOKEN.sub(secrets.MASK, IN_A_URL.sub(secrets.MASK, secrets.masked(tree, hidden)))
    return tree


def _after_secret_flags(words: list[str]) -> list[str]:
    return [value for flag, value in secrets.word_pairs(words) if flag.startswith("-") and _takes_a_secret(flag)]


def _takes_a_secret(flag: str) -> bool:
    return not flag.endswith("-file") and secrets.is_secret(flag.lstrip("-").replace("-", "_"), "")
