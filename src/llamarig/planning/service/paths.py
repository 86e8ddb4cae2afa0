"""The user's own files and folders that a service names on its host."""

import re

from llamarig.common import gguf
from llamarig.config import flags
from llamarig.config.flags import Value
from llamarig.config.services import Service
from llamarig.config.tables import table
from llamarig.planning.probed import ProbedHost

WATCHED = re.compile(r"(?!log-file).*-file|lora|control-vector|lookup-cache-static")
SCALED = ("lora-scaled", "control-vector-scaled")  # FILE:SCALE
NOT_A_USERS_PATH = re.compile(r"/$|/(dev|proc)/")


def watched(service: Service) -> list[str]:
    """The files that it reads at its start. It is restarted when one of them changes."""
    found = [part for ref in service.models.values() if ref.path for part in gguf.parts_of(ref.path)]
    for flag, value in service.args.items():
        if WATCHED.fullmatch(flag) or flag in SCALED:
            found += _named(flag, value)
    return found


def others(service: Service) -> dict[str, bool]:
    """Folders, and files that it writes. Each with whether it writes there."""
    data = table("flags")
    found: dict[str, bool] = {}
    for flag, value in service.args.items():
        if flag in (*data["read_folders"], *data["written_paths"]):
            found |= dict.fromkeys(_named(flag, value), flag in data["written_paths"])
    return found


def possible(service: Service) -> list[str]:
    """Values of a fork's own flags that look like paths. They are taken for paths where they exist."""
    unknown = [flag for flag in service.args if flags.lookup(flag).kind == "unknown"]
    return [path for flag in unknown for path in _named(flag, service.args[flag])]


def further_mounts(service: Service, probed: ProbedHost) -> dict[str, bool]:
    """What a container needs besides the watched files."""
    existing = [path for path in possible(service) if path in probed.facts.paths]
    found = dict.fromkeys(existing, False) | others(service)
    return {probed.on_host(path): writes for path, writes in found.items()}


def _named(flag: str, value: Value) -> list[str]:
    items = [item.rpartition(":")[0] if flag in SCALED else item for item in str(value).split(",")]
    return [item for item in items if item.startswith(("/", "~/")) and not NOT_A_USERS_PATH.match(item)]
