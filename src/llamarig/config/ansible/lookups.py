"""The two lookups with which a template gets a value from outside the repository."""

import os
from pathlib import Path

from llamarig.config import invocation, yamlfile


class Undefined(Exception):
    """A template needs something that is not there. Its text says what."""


class BadTemplate(Exception):
    """Its text says what the template does wrong."""


class Unset(str):
    """An environment variable that is not set. It is empty for `default`, as in Ansible, but is no value by itself."""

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
    """A relative path starts where it does for a playbook in the project's folder."""
    path = os.path.expanduser(name)
    found = next((each for each in (root / "files" / path, root / path) if os.path.isfile(each)), None)
    if not found:
        if errors in ("ignore", "warn"):
            return None
        raise Undefined(f"there is no file {name}")
    text = yamlfile.read(found, name)
    if lstrip:
        text = text.lstrip()
    return text.rstrip() if rstrip else text
