"""Turns a running server into a role that keeps its binary and its files."""

import posixpath
from collections.abc import Mapping
from typing import Any

from llamarig.config import flags
from llamarig.config.engines import Engine
from llamarig.importer import role, routers
from llamarig.importer.records import Build, Imported, Launch
from llamarig.protocol.facts import Facts
from llamarig.protocol.foreign import LLAMA_SERVE, Container, ForeignLaunch

# These settings belong to the host, so no role has them.
ACCESS_FLAGS = ("host", "api-key", "api-key-file")
ACCESS_VARIABLES = ("LLAMA_ARG_HOST", "LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE")


def add(imported: Imported, foreign: ForeignLaunch, facts: Facts, engines: Mapping[str, Engine]) -> str:
    """Adds a role for the server, and returns its name. Returns "" after adding a warning if there can be no role."""
    if reason := _why_not_importable(foreign, facts):
        imported.warnings.append(f"{foreign.server} is left out. {reason}")
        return ""
    roles_before, warnings_before = set(imported.roles), len(imported.warnings)
    name = role.add(imported, _launch(foreign), Build(), engines)
    if name in roles_before:
        imported.warnings.append(f"{foreign.server} is left out. Its role would be the same as {name}.")
        return ""
    if not name:
        if len(imported.warnings) == warnings_before:
            imported.warnings.append(f"{foreign.server} is left out. {routers.why_it_has_no_role(_launch(foreign))}")
        return ""
    keys = imported.roles[name]
    if foreign.server.port:
        keys["port"] = foreign.server.port
    notes = [*_keep_model_file(keys, foreign), *_keep_gpus(keys, foreign, facts), *_caveats(foreign, facts)]
    imported.warnings += [f"{name}: {note}" for note in notes]
    return name


def required_files(role_keys: Mapping[str, Any]) -> list[str]:
    """Returns the paths on the host that a role needs: its binary, model, drafter and projector."""
    paths = [role_keys["engine"].get("path", ""), *(role_keys.get(part, "") for part in ("model", "drafter", "mmproj"))]
    return [path for path in paths if path.startswith(("/", "~/"))]


def _why_not_importable(foreign: ForeignLaunch, facts: Facts) -> str:
    if not foreign.argv:
        return "It does not run now; `import` reads its file."
    if foreign.server.program == "llama-swap":
        return "It starts other servers, so import its configuration file."
    if routers.is_a_router(_launch(foreign)):
        return "It is a router, so import its command together with its presets."
    if foreign.is_contained and not foreign.container:
        return "Its container cannot be read from here, so import the file or the command that starts it."
    if not foreign.container and not foreign.argv[0].startswith("/"):
        return f"Only root may see where its binary is, and {facts.user} has no sudo here."
    return ""


def _launch(foreign: ForeignLaunch) -> Launch:
    container = foreign.container or Container(name="", short_id="", image="")
    return Launch(
        words=_without_access(foreign.argv[2:] if foreign.server.program == LLAMA_SERVE else foreign.argv[1:]),
        env={key: value for key, value in foreign.env.items() if key not in ACCESS_VARIABLES},
        program=foreign.argv[0],
        image=container.image,
        mounts=container.mounts,
        folder="" if foreign.container else foreign.folder,
        workdir=foreign.folder if foreign.container else "",
        keeps_program=True,
        published={int(inner): outer for inner, outer in container.published.items()},
        gpus=container.gpus,
        left_out=foreign.further_settings,
    )


def _without_access(words: list[str]) -> list[str]:
    remaining = []
    rest = iter(words)
    for word in rest:
        if word.startswith("-") and flags.lookup(word).name in ACCESS_FLAGS:
            next(rest, "")
        else:
            remaining.append(word)
    return remaining


def _keep_model_file(keys: dict[str, Any], foreign: ForeignLaunch) -> list[str]:
    """Replaces a Hub reference, which may mean a newer file by now, with the file being served. Returns warnings.

    The reference stays if it also brought a projector or a drafter, or if the server runs in a container.
    """
    reference = keys["model"]
    if reference.startswith(("/", "~/")):
        return []
    if not foreign.model_file or foreign.container or "spec-type" in keys.get("args", {}):
        return [f"{reference} means its newest revision, which is downloaded unless the host has those very bytes."]
    keys["model"] = posixpath.join(foreign.folder, foreign.model_file)
    return [f"It keeps the file that it serves now. To follow the Hub instead: `model: {reference}`."]


def _keep_gpus(keys: dict[str, Any], foreign: ForeignLaunch, facts: Facts) -> list[str]:
    """Sets `gpus` to the card in use, on a host with mixed cards. Returns a warning if there is not exactly one.

    CUDA numbers the cards from the fastest down, while llamarig numbers them as nvidia-smi does.
    """
    if len({gpu.name for gpu in facts.nvidia.gpus}) < 2 or foreign.env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return []
    uuids = [holder.gpu for holder in facts.holders if holder.pid in foreign.server.pids]
    used = {facts.nvidia.uuids.get(uuid) for uuid in uuids} - {None}
    if len(used) == 1:
        keys["gpus"] = list(used)
        return []
    return ["It numbers the cards by speed, and llamarig as nvidia-smi does. Check `gpus`, tensor-split and main-gpu."]


def _caveats(foreign: ForeignLaunch, facts: Facts) -> list[str]:
    notes = []
    if foreign.server.is_hidden:
        notes.append(f"Its environment and its folder were not read: only root may, and {facts.user} has no sudo here.")
    if foreign.container and foreign.server.program == LLAMA_SERVE:
        notes.append("Its image must have llama-server or `llama serve` as its entry point, as a role cannot set one.")
    if foreign.has_new_binary:
        notes.append(
            f"{foreign.argv[0]} was replaced or deleted after it started, so the next start runs another build."
        )
    return notes
