"""Reads ansible.cfg, and the environment variables that override it."""

import functools
import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from llamarig.common.errors import InputError
from llamarig.config import yamlfile

if TYPE_CHECKING:
    import configparser

FILE = "ansible.cfg"
# Maps an inventory variable to the section, key and environment variable of the setting that it overrides.
LOGIN_DEFAULTS = {
    "ansible_user": ("defaults", "remote_user", "ANSIBLE_REMOTE_USER"),
    "ansible_port": ("defaults", "remote_port", "ANSIBLE_REMOTE_PORT"),
    "ansible_ssh_private_key_file": ("defaults", "private_key_file", "ANSIBLE_PRIVATE_KEY_FILE"),
    "ansible_ssh_args": ("ssh_connection", "ssh_args", "ANSIBLE_SSH_ARGS"),
    "ansible_ssh_common_args": ("ssh_connection", "ssh_common_args", "ANSIBLE_SSH_COMMON_ARGS"),
    "ansible_ssh_extra_args": ("ssh_connection", "ssh_extra_args", "ANSIBLE_SSH_EXTRA_ARGS"),
}


class Setting(NamedTuple):
    text: str
    origin: str  # a file, an environment variable or a flag
    folder: Path  # the base of its relative paths

    @property
    def items(self) -> list[str]:
        return [item.strip() for item in self.text.split(",") if item.strip()]

    def path(self, item: str) -> Path:
        expanded = os.path.expanduser(os.path.expandvars(item.replace("{{CWD}}", os.getcwd())))
        return Path(os.path.abspath(self.folder / expanded))


class Settings:
    def __init__(self, root: Path) -> None:
        self._root = root

    @functools.cached_property
    def file(self) -> Path | None:
        """The settings file that Ansible reads when it is run in the project's folder."""
        candidates = [Path(os.path.expanduser("~/.ansible.cfg")), Path("/etc/ansible") / FILE]
        if not is_world_writable(self._root):
            candidates.insert(0, self._root / FILE)
        if override := os.environ.get("ANSIBLE_CONFIG"):
            path = Path(os.path.abspath(os.path.expanduser(override)))
            candidates.insert(0, path / FILE if os.path.isdir(path) else path)
        return next((file for file in candidates if os.path.isfile(file)), None)

    @property
    def inventory(self) -> Setting | None:
        """The inventory setting.

        The user's and the machine's files are ignored, since they belong to no one project.
        """
        is_project_file = self.file == self._root / FILE or os.environ.get("ANSIBLE_CONFIG")
        if is_project_file:
            return self.get("defaults", "inventory", "ANSIBLE_INVENTORY")
        return _from_environment("ANSIBLE_INVENTORY")

    def get(self, section: str, key: str, variable: str) -> Setting | None:
        if setting := _from_environment(variable):
            return setting
        if self.file and (text := _unquoted(self._parser.get(section, key, fallback=""))):
            return Setting(text, display_path(self.file, self._root), self.file.parent)
        return None

    def login_defaults(self) -> dict[str, yamlfile.Text]:
        """Returns the SSH settings, keyed by the inventory variables that they are defaults for."""
        defaults: dict[str, yamlfile.Text] = {}
        for variable, place in LOGIN_DEFAULTS.items():
            if setting := self.get(*place):
                is_relative = variable.endswith("_file") and not setting.text.startswith("~")
                text = str(setting.path(setting.text)) if is_relative else setting.text
                defaults[yamlfile.text_at(variable, setting.origin)] = yamlfile.text_at(text, setting.origin)
        return defaults

    @functools.cached_property
    def _parser(self) -> "configparser.ConfigParser":
        import configparser  # most projects have no such file

        assert self.file
        name = display_path(self.file, self._root)
        parser = configparser.ConfigParser(inline_comment_prefixes=(";",), interpolation=None)
        try:
            parser.read_string(yamlfile.read(self.file, name))
        except configparser.Error as error:  # its own message quotes the line, which may hold a password
            line = getattr(error, "lineno", None) or getattr(error, "errors", [[1]])[0][0]
            raise InputError(
                f"{name}:{line}: Ansible cannot read this line either.",
                "Write each [section] once, and under it each `key = value` once.",
            ) from None
        return parser


def is_world_writable(folder: Path) -> bool:
    """Returns whether anyone may write to the folder, as to /tmp.

    Ansible ignores an ansible.cfg in such a folder, since settings can name a program to run.
    """
    return bool(folder.stat().st_mode & stat.S_IWOTH)


def display_path(path: Path, root: Path) -> str:
    """Returns a path for messages: relative to the project's folder if it lies within it."""
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _from_environment(variable: str) -> Setting | None:
    text = os.environ.get(variable)
    return Setting(text, variable, Path.cwd()) if text else None


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text
