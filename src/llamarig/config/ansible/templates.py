"""Expands the templates in a host's variables as Ansible does, and tracks which values are secret."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.config.ansible import lookups
from llamarig.config.ansible.lookups import BadTemplate, Undefined, Unset
from llamarig.config.inventory import Inventory
from llamarig.config.yamlfile import Secrecy, Text
from llamarig.protocol import secrets

SINGLE_VARIABLE = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}")
HAS_A_FALLBACK = re.compile(r"[|.]\s*(default|d)\b|\b(or|if)\b")
UNSAFE_HINT = "If the braces are meant as text, write `!unsafe` before the value."
MAX_CHAIN = 30  # how deep templates may refer to other templates
_JINJA_LITERALS = ("true", "false", "none", "True", "False", "None")


def is_template(value: Any) -> bool:
    return isinstance(value, Text) and not value.is_literal and ("{{" in value or "{%" in value)


@dataclass
class _Rendering:
    """The state of one template while it is rendered: the highest secrecy and any unset variable that it has read."""

    secrecy: Secrecy
    unset: Unset | None = None


class Templates:
    def __init__(self, host: str, inventory: Inventory, chain: list[_Rendering] | None = None) -> None:
        self._host = host
        self._inventory = inventory
        self._chain = [] if chain is None else chain  # the templates being rendered, outermost first

    def value(self, raw: Any, subject: str) -> Any:
        """Returns a value decrypted and with its template expanded.

        The items of a mapping or a list are not expanded.
        """
        where = yamlfile.where(raw)
        try:
            result = self._resolved(raw)
            if isinstance(result, Unset):
                raise result.error
        except Undefined as error:
            remedy = f"Define it, or give it a `default`. {UNSAFE_HINT}"
            raise InputError(f"{where}: {subject} of {self._host} has no value: {error}.", remedy) from None
        except BadTemplate as error:
            raise InputError(f"{where}: {subject} {error}.", f"Correct it. {UNSAFE_HINT}") from None
        return result

    def _resolved(self, raw: Any) -> Any:
        if isinstance(raw, yamlfile.Encrypted):
            return self._resolved(self._inventory.vault.open(raw))
        if not is_template(raw):
            return raw
        if len(self._chain) >= MAX_CHAIN:
            raise BadTemplate("needs a variable that needs itself")
        self._chain.append(rendering := _Rendering(raw.secrecy))
        try:
            result = self._as_tree(self._rendered(raw), raw.where)
        finally:
            self._chain.pop()
        lacks_value = rendering.unset is not None and not HAS_A_FALLBACK.search(raw)
        return rendering.unset if lacks_value else result

    def _rendered(self, template: Text) -> Any:
        # The commonest kind needs no Jinja, and so keeps the text that was typed, such as the ref 0.10.
        if (match := SINGLE_VARIABLE.fullmatch(template)) and match[1] not in _JINJA_LITERALS:
            value = self._resolved(self._variable(match[1]))
            return _LazyVariables(value, self) if isinstance(value, dict) else value
        from llamarig.config.ansible import jinja

        return jinja.render(str(template), lambda name: self._for_jinja(self._variable(name)), {"lookup": self._lookup})

    def _as_tree(self, result: Any, where: str) -> Any:
        """Converts a rendered result to `yamlfile` values, which carry the secrecy of what the template read."""
        if isinstance(result, _LazyVariables) and result._owner is self:
            return result._raw
        if isinstance(result, Mapping):
            table = yamlfile.tree_at(dict.fromkeys(result), where)
            table.update({str(key): self._as_tree(item, where) for key, item in result.items()})
            return table
        if isinstance(result, list | tuple):
            return [self._as_tree(item, where) for item in result]
        if result is None or isinstance(result, Unset | yamlfile.Encrypted):
            return result
        text = result if isinstance(result, Text) else yamlfile.tree_at(result, where).changed(is_literal=True)
        return text.changed(secrecy=max(text.secrecy, self._chain[-1].secrecy))

    def _variable(self, name: str) -> Any:
        """Returns a variable's value before it is decrypted or expanded. Raises Undefined if there is none."""
        if name == "hostvars":
            return _LazyLookup(self._inventory.hosts, self._hostvars_of)
        if name in (magic := self._magic_variables()):
            return magic[name]
        if name not in self._inventory.variables(self._host):
            failure = self._inventory.open_files_for(self._host)
            if failure and name not in self._inventory.variables(
                self._host
            ):  # fail even if the template has a `default`
                raise InputError(f"'{name}' may be in the vault. {failure.cause}", failure.remedy, failure.detail)
        if name not in (variables := self._inventory.variables(self._host)):
            raise Undefined(f"'{name}' is undefined")
        return variables[name]

    def _magic_variables(self) -> dict[str, Any]:
        inventory = self._inventory
        listing = inventory.where(self._host).rpartition(":")[0] if self._host in inventory.hosts else "."
        magic = {
            "inventory_hostname": self._host,
            "inventory_hostname_short": self._host.partition(".")[0],
            "inventory_dir": str((inventory.sources.root / listing).parent),
            "playbook_dir": str(inventory.sources.root),
            "group_names": inventory.groups_of(self._host),
            "omit": None,
        }
        return dict(yamlfile.tree_at(magic, "")) | {"groups": _LazyLookup(inventory.groups, inventory.members)}

    def _hostvars_of(self, host: str) -> "_LazyVariables":
        templates = Templates(host, self._inventory, self._chain)
        return _LazyVariables(self._inventory.variables(host) | templates._magic_variables(), templates)

    def _for_jinja(self, raw: Any) -> Any:
        """Returns a value resolved and converted for use in a template, and records its secrecy."""
        value = self._resolved(raw)
        if isinstance(value, dict):
            return _LazyVariables(value, self)
        if isinstance(value, list):
            return [self._for_jinja(item) for item in value]
        if isinstance(value, Text):
            self._raise_secrecy(value.secrecy)
            return value.value
        if isinstance(value, Unset):
            self._chain[-1].unset = value
        return value

    def _lookup(self, plugin: str, term: str, **options: Any) -> Any:
        kind = plugin.removeprefix("ansible.builtin.")
        if kind not in ("env", "file"):
            raise BadTemplate(f"uses the lookup '{plugin}', and llamarig has only `env` and `file`")
        if kind == "env":
            value: str | None = lookups.environment(str(term), **options)
        else:
            value = lookups.file(self._inventory.sources.root, str(term), **options)
        if value:
            looks_secret = secrets.is_secret(re.sub(r"\W", "_", term.rpartition("/")[2]), value)
            self._raise_secrecy(Secrecy.SECRET if looks_secret else Secrecy.PRIVATE)
        return self._for_jinja(value)

    def _raise_secrecy(self, secrecy: Secrecy) -> None:
        self._chain[-1].secrecy = max(self._chain[-1].secrecy, secrecy)


class _LazyVariables(Mapping[str, Any]):
    """A mapping that expands a value only when it is used. Jinja's sandbox hides its underscored attributes."""

    def __init__(self, raw: dict[str, Any], owner: Templates) -> None:
        self._raw = raw
        self._owner = owner

    def __getitem__(self, key: str) -> Any:
        is_a_service = self._raw.keys() & {"role", "model", "engine"}
        if is_a_service and key in ("args", "command", "gate"):  # their readers know which parts are Jinja
            return self._raw[key]
        return self._owner._for_jinja(self._raw[str(key)])

    def __iter__(self) -> Iterator[str]:
        return map(str, self._raw)

    def __len__(self) -> int:
        return len(self._raw)

    def __repr__(self) -> str:
        return repr(dict(self))


class _LazyLookup(Mapping[str, Any]):
    """A mapping for `hostvars` and `groups`, which computes only the entries that are asked for."""

    def __init__(self, names: list[str], compute: Callable[[str], Any]) -> None:
        self._names = names
        self._compute = compute

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._compute(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
