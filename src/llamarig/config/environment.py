"""A service's `env`, whose values may be templates and secrets."""

import re
from collections.abc import Collection
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.config.ansible.templates import Templates, is_template
from llamarig.config.yamlfile import Text
from llamarig.protocol import secrets

CHAT_TEMPLATE = "LLAMA_ARG_CHAT_TEMPLATE"  # it stands for --chat-template, whose Jinja is for the server
SHELL_REFERENCE = re.compile(r"\$\{(?:env\.)?([A-Za-z_]\w*)[^}]*\}|^\$([A-Z_][A-Z0-9_]*)$|^\$\(.+\)$")


def expand(written: Any, subject: str, templates: Templates, overridden: Collection[str] = ()) -> Any:
    env = templates.value(written, subject)
    if isinstance(env, list):
        env = dict(_assignment(item, subject, templates) for item in env)
    if not isinstance(env, dict):
        return env
    values = {}
    for name, value in env.items():
        if name == CHAT_TEMPLATE and isinstance(value, Text):
            values[name] = value
        elif name not in overridden:
            values[name] = templates.value(value, f"{subject}.{name}")
            _require_a_real_secret(name, values[name], f"{yamlfile.where(value)}: {subject}.{name}")
    return values


def for_any_host(written: Any) -> Any:
    """Returns the part of a role's `env` that needs no host: all but its templates and encrypted values."""

    def is_plain(value: Any) -> bool:
        return not (is_template(value) or isinstance(value, yamlfile.Encrypted))

    if isinstance(written, dict):
        return {name: value for name, value in written.items() if is_plain(value) or name == CHAT_TEMPLATE}
    if isinstance(written, list):
        return list(filter(is_plain, written))
    return written if is_plain(written) else None


def secret_names(values: Any) -> set[str]:
    """Returns the names of the variables whose values were kept out of the repository."""
    return {str(name) for name, value in (values or {}).items() if isinstance(value, Text) and value.secrecy}


def _assignment(item: Any, subject: str, templates: Templates) -> tuple[str, Any]:
    """Splits a NAME=VALUE item into its name and its value."""
    if not (isinstance(item, Text) and re.match(r"\w+=", item)):
        item = templates.value(item, subject)
    if not isinstance(item, Text):
        raise InputError(f"{yamlfile.where(item)}: {subject} is a list of other things than text.", "Write NAME=VALUE.")
    name, _, value = item.partition("=")
    return item.changed(name), item.changed(value)


def _require_a_real_secret(name: str, value: Any, subject: str) -> None:
    if not isinstance(value, Text):
        return
    if value.is_literal and not value and secrets.API_KEY.search(name):
        raise InputError(f"{subject} is empty, and an empty key lets everyone in.", "Give it a value, or remove it.")
    reference = SHELL_REFERENCE.search(value)
    if not reference or value.is_literal or value.secrecy or not secrets.is_secret(name, value):
        return
    variable = reference[1] or reference[2] or "NAME"
    if reference[0] == value or secrets.is_secret(variable, ""):  # a random password may hold a ${x} by chance
        raise InputError(
            f"{subject} is written for a shell, and no shell reads it: that very text would be the secret.",
            f"Write \"{{{{ lookup('env', '{variable}') }}}}\". If the text is meant, write `!unsafe` before it.",
        )
