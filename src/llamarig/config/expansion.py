"""Expands the templates in a host's variables, and checks where secrets are used."""

from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import environment, yamlfile
from llamarig.config.ansible.templates import Templates
from llamarig.config.yamlfile import Secrecy, Text

KeyPath = tuple[str, ...]

# These keys of a service are not expanded: they may hold chat templates, which are Jinja too.
VERBATIM = (("args",), ("command",), ("gate", "command"))
SSH_OPTIONS = ("ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args")


def expand(written: Any, path: KeyPath, templates: Templates, is_vaulted_whole: bool = False) -> Any:
    """Returns the value with its templates expanded.

    `is_vaulted_whole` means that it is from a wholly encrypted file, which does not make any one value a secret.
    """
    subject = ".".join(path)
    if len(path) > yamlfile.MAX_DEPTH:
        raise InputError(f"{yamlfile.where(written)}: {path[0]} holds itself.", "Look for a template that names it.")
    in_service = path[2:] if path[0] == "rig_services" else ()
    if in_service in VERBATIM:
        return written
    if in_service == ("env",):
        return environment.expand(written, subject, templates)
    value = templates.value(written, subject)
    if isinstance(value, dict):
        table = yamlfile.Table(
            {key: expand(item, (*path, key), templates, is_vaulted_whole) for key, item in value.items()}
        )
        table.where = yamlfile.where(value)
        return table
    if isinstance(value, list):
        return [expand(item, (*path, str(index)), templates, is_vaulted_whole) for index, item in enumerate(value)]
    if isinstance(value, Text) and value.secrecy is Secrecy.SECRET:
        _require_a_place_for_secrets(path, yamlfile.where(written), is_vaulted_whole)
    return value


def _require_a_place_for_secrets(path: KeyPath, where: str, is_vaulted_whole: bool) -> None:
    if path[0] in SSH_OPTIONS:
        raise InputError(
            f"{where}: {path[0]} holds a secret, which would be seen on ssh's command line.",
            "Put those options in ~/.ssh/config.",
        )
    if path[0] in ("rig_services", "rig_root") and not is_vaulted_whole:
        raise InputError(
            f"{where}: {'.'.join(path)} holds a secret, and plans and llamarig.lock would show it.",
            "Write it plainly. Of a service, only `env` takes secrets.",
        )
