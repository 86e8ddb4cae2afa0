"""Works out a host's `Variables` from the inventory and from Ansible's settings."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import expansion, yamlfile
from llamarig.config.ansible.settings import Settings
from llamarig.config.ansible.templates import Templates, is_template
from llamarig.config.hosts import Passwords, Variables, is_local, llamarig_variables
from llamarig.config.inventory import Inventory
from llamarig.config.lock import Lock
from llamarig.config.validation import validate

WORK_KEYS = ("rig_services", "rig_gateway", "rig_rpc", "rig_packages")  # others may be set for `all`, and need no work
CONNECTION_PREFIXES = ("ansible_", "rig_root")  # no task can do without these
# Where a host has several of these, the first counts.
SSH_PASSWORDS = ("ansible_ssh_password", "ansible_ssh_pass", "ansible_password")
SUDO_PASSWORDS = ("ansible_sudo_pass", "ansible_become_pass", "ansible_become_password")


class HostVariables:
    def __init__(self, name: str, inventory: Inventory, lock: Lock, settings: Settings, is_lenient: bool) -> None:
        self._name = name
        self._inventory = inventory
        self._lock = lock
        self._settings = settings
        self._is_lenient = is_lenient
        self.unreadable: dict[str, InputError] = {}  # by service or variable

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Records an error in a service or a variable if the task is lenient, and otherwise raises it."""
        try:
            yield
        except InputError as error:
            if not self._is_lenient:
                raise
            self.unreadable[name] = error

    @property
    def templates(self) -> Templates:
        """A new expander of the host's templates. None is shared, since several threads may work on one host."""
        return Templates(self._name, self._inventory)

    @property
    def passwords(self) -> Passwords:
        return Passwords(ssh=lambda: self._password(SSH_PASSWORDS), sudo=lambda: self._password(SUDO_PASSWORDS))

    @property
    def written(self) -> dict[str, Any]:
        """The variables that llamarig reads, as they are written in their files."""
        written = self._over_defaults(llamarig_variables(self._inventory.variables(self._name)))
        if self._name == "localhost" and not written.keys() & {"ansible_connection", "ansible_host"}:
            written["ansible_connection"] = "local"
        return written

    @functools.cached_property
    def expanded(self) -> dict[str, Any]:
        encrypted = self._inventory.encrypted_files(self._name)
        expanded = self._expand(self._readable())
        if self._inventory.encrypted_files(self._name) != encrypted:  # a template opened one, which may set more
            expanded = self._expand(self._readable())
        return expanded

    def _readable(self) -> dict[str, Any]:
        """Returns the written variables, without those that a lenient task cannot read and does not need."""
        written = self.written
        if not self._is_lenient or self._can_read(written):
            return written
        if isinstance(services := written.get("rig_services"), dict):
            readable = {
                name: entry for name, entry in services.items() if self._can_read({"rig_services": {name: entry}}, name)
            }
            written["rig_services"] = readable
        optional = [key for key in written if key in Variables.model_fields and not key.startswith(CONNECTION_PREFIXES)]
        unreadable = [key for key in optional if not self._can_read({key: written[key]}, key)]
        return {key: value for key, value in written.items() if key not in unreadable}

    def _can_read(self, written: dict[str, Any], name: str = "") -> bool:
        try:
            self._check(self._expand(written), written)
        except InputError as error:
            self.unreadable |= {str(name): error} if name else {}
            return False
        return True

    @functools.cached_property
    def checked(self) -> Variables:
        return self._check(self.expanded, self.written)

    @property
    def has_gateway(self) -> bool:
        written = self._inventory.variables(self._name).get("rig_gateway")
        with self.reading("rig_gateway"):
            written = self.templates.value(written, "rig_gateway")
        return bool(written)

    @functools.cached_property
    def is_in_use(self) -> bool:
        """Whether llamarig has anything to do on the host. A misspelt variable counts, so that it is reported."""
        keys = [key for key in self._inventory.variables(self._name) if yamlfile.is_rig_key(key)]
        fields = Variables.model_fields
        return self._name in self._lock.hosts or any(key in WORK_KEYS or key not in fields for key in keys)

    @property
    def can_be_reached(self) -> bool:
        login = {key: value for key, value in self.written.items() if not yamlfile.is_rig_key(key)}
        return self._can_read(login)

    def as_new(self, login: dict[str, str]) -> Variables:
        """Returns the variables of a host that is about to be added with these login variables."""
        inherited = {key: value for key, value in self.written.items() if key not in (*WORK_KEYS, *login)}
        written = inherited | yamlfile.set_attributes(yamlfile.tree_at(login, "--host"), is_literal=True)
        return self._check(self._expand(written), written)

    def as_locked(self) -> Variables:
        """Returns the variables that the lock file has for a former host. With none, `ssh NAME` reaches it."""
        record = self._lock.host_record(self._name)
        recorded = yamlfile.tree_at(record.connection_vars, "llamarig.lock")
        written = self._over_defaults(recorded) if recorded else self.written
        written = written | {"rig_services": {}}
        return self._check(self._expand(written), written)

    def _over_defaults(self, variables: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in self._defaults.items() if key not in variables} | variables

    @functools.cached_property
    def _defaults(self) -> dict[str, yamlfile.Text]:
        return self._settings.login_defaults() if self._inventory.sources.is_read_by_ansible else {}

    def _expand(self, written: dict[str, Any]) -> dict[str, Any]:
        if is_local(self.templates.value(written.get("ansible_connection"), "ansible_connection")):
            # Nothing logs in, so what a group says about logging in need not have a value here.
            written = {key: value for key, value in written.items() if _is_plain(value) or not _is_for_ssh(key)}
        expanded = {
            key: expansion.expand(value, (key,), self.templates, _is_in_a_vault_file(value))
            for key, value in written.items()
        }
        # A template that expands to None counts as unset, since an empty rig_services would remove every service.
        return {key: value for key, value in expanded.items() if value is not None or written[key] is None}

    def _check(self, expanded: dict[str, Any], written: dict[str, Any]) -> Variables:
        variables = validate(Variables, expanded, f"the host {self._name}")
        placeholders = {}
        for key in expanded:
            if key in self._defaults and written[key] is self._defaults[key]:
                placeholders[str(key)] = ""  # a default may hold only on this machine, or in this shell
            elif key.startswith("ansible_") and not _is_plain(written[key]):
                is_public = is_template(written[key]) and not written[key].secrecy
                placeholders[str(key)] = str(written[key]) if is_public else f"{{{{ {key} }}}}"
        variables.keep_out_of_lock(placeholders)
        return variables

    def _password(self, names: tuple[str, ...]) -> str:
        variables = self._inventory.variables(self._name)
        name = next((name for name in names if name in variables), "")
        password = self.templates.value(variables[name], name) if name else None
        # A password piped into `ansible-vault encrypt_string` ends with a newline, which sudo would pass on.
        return password.rstrip("\n") if isinstance(password, str) else ""


def _is_plain(value: Any) -> bool:
    """Returns whether the lock file may hold the value, and would read it back the same."""
    if isinstance(value, yamlfile.Text):
        return not (value.secrecy or is_template(value.changed(is_literal=False)))
    return not isinstance(value, yamlfile.Encrypted)


def _is_in_a_vault_file(value: Any) -> bool:
    return isinstance(value, yamlfile.Encrypted) and bool(value.variable)


def _is_for_ssh(key: str) -> bool:
    return key.startswith("ansible_") and key != "ansible_connection"
