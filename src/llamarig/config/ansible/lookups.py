"""The two lookups with which a template gets a value from outside the repository."""

import os
from pathlib import Path

from llamarig.config import invocation, yamlfile


class Undefined(Exception):
    """A template needs something that does not exist. The message says what."""


class BadTemplate(Exception):
    """A template is invalid or fails. The message says how."""


class Unset(str):
    """An unset environment variable. As in Ansible, `default` sees an empty string, but any other use is an error."""

    name = ""

    @property
    def error(self) -> Undefined:
        return Undefined(f"the environment variable {self.name} is not set")


def environment(name: str, default: str | None = None) -> str:
    invocation.current().variables_read.add(name)
    if name in os.environ or default is not None:
        return os.environ.get(name, default or "")
    unset = Unset()
    unset.name = name
    return unset


def file(root: Path, name: str, lstrip: bool = False, rstrip: bool = True, errors: str = "strict") -> str | None:
    """Returns a file's text. A relative path is looked up as for a playbook in the project's folder."""
    path = os.path.expanduser(name)
    existing = next(
        (candidate for candidate in (root / "files" / path, root / path) if os.path.isfile(candidate)), None
    )
    if not existing:
        if errors in ("ignore", "warn"):
            return None
        raise Undefined(f"there is no file {name}")
    text = yamlfile.read(existing, name)
    if lstrip:
        text = text.lstrip()
    return text.rstrip() if rstrip else text
