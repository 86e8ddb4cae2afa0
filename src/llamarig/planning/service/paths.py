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
    """Returns the files that the service reads when it starts. It is restarted when one of them changes."""
    paths = [part for ref in service.models.values() if ref.path for part in gguf.parts_of(ref.path)]
    for flag, value in service.args.items():
        if WATCHED.fullmatch(flag) or flag in SCALED:
            paths += _paths_in(flag, value)
    return paths


def folders_and_outputs(service: Service) -> dict[str, bool]:
    """Returns the folders that the service uses and the files that it writes, each with whether it writes there."""
    data = table("flags")
    paths: dict[str, bool] = {}
    for flag, value in service.args.items():
        if flag in (*data["read_folders"], *data["written_paths"]):
            paths |= dict.fromkeys(_paths_in(flag, value), flag in data["written_paths"])
    return paths


def possible_paths(service: Service) -> list[str]:
    """Returns the values of a fork's own flags that look like paths. They count as paths if they exist."""
    unknown = [flag for flag in service.args if flags.lookup(flag).kind == "unknown"]
    return [path for flag in unknown for path in _paths_in(flag, service.args[flag])]


def extra_mounts(service: Service, probed: ProbedHost) -> dict[str, bool]:
    """Returns the mounts that a container needs besides the watched files, each with whether it is written to."""
    existing = [path for path in possible_paths(service) if path in probed.facts.paths]
    mounts = dict.fromkeys(existing, False) | folders_and_outputs(service)
    return {probed.on_host(path): writes for path, writes in mounts.items()}


def _paths_in(flag: str, value: Value) -> list[str]:
    items = [item.rpartition(":")[0] if flag in SCALED else item for item in str(value).split(",")]
    return [item for item in items if item.startswith(("/", "~/")) and not NOT_A_USERS_PATH.match(item)]
