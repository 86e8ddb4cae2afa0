"""Makes a service of what was typed after `try` or `fit --model`."""

import os
from pathlib import Path
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import models
from llamarig.config.project import Project
from llamarig.config.roles import Entry
from llamarig.config.services import Host, Service
from llamarig.config.validation import validate

ORIGIN = "the command line"


def entry_for(typed: str, args: str, engine: str, project: Project, host: Host) -> dict[str, Any]:
    """Returns the service's entry, as it would be written in the inventory."""
    entry: dict[str, Any] = {}
    if engine:
        entry["engine"] = {"path": engine} if engine.startswith(("/", "~/")) else engine
    if typed in project.catalogue.role_files:
        entry["role"] = typed
    else:
        entry["model"] = _model(typed, project.root, host)
    return entry | {"args": args} if args else entry


def service_for(name: str, entry: dict[str, Any], project: Project, host: Host) -> Service:
    return project.service(host.name, name, ORIGIN, validate(Entry, entry, ORIGIN))


def _model(typed: str, root: Path, host: Host) -> str:
    """Returns the entry's `model`. A path that exists on this machine means that file, however it is written."""
    path = os.path.abspath(os.path.expanduser(typed))
    if typed.lower().endswith(".gguf") and (os.path.isfile(path) or typed.startswith(("./", "../"))):
        if host.is_local:
            return path
        return f"./{os.path.relpath(path, root)}" if Path(path).is_relative_to(root) else f"file:{path}"
    try:
        return str(models.parse(typed))
    except ValueError:
        raise InputError(f"'{typed}' is no model, file or role.", f"Give {models.FORMS}; or one of `roles`.") from None
