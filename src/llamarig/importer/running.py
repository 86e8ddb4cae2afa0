"""A server that runs now, as a role that keeps its binary and its files."""

import posixpath
from collections.abc import Mapping
from typing import Any

from llamarig.config import flags
from llamarig.config.engines import Engine
from llamarig.importer import role, routers
from llamarig.importer.records import Build, Imported, Launch
from llamarig.protocol.facts import Facts
from llamarig.protocol.foreign import LLAMA_SERVE, Container, ForeignLaunch

# They become the host's, and no role has them.
ACCESS_FLAGS = ("host", "api-key", "api-key-file")
ACCESS_VARIABLES = ("LLAMA_ARG_HOST", "LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE")


def add(imported: Imported, old: ForeignLaunch, facts: Facts, engines: Mapping[str, Engine]) -> str:
    """Returns the role's name, or nothing where a warning says why there is none."""
    if reason := _why_not(old, facts):
        imported.warnings.append(f"{old.server} is left out. {reason}")
        return ""
    known, warnings_before = set(imported.roles), len(imported.warnings)
    role.add(imported, _launch(old), Build(), engines)
    if not (called := next((each for each in imported.roles if each not in known), "")):
        if len(imported.warnings) == warnings_before:
            imported.warnings.append(f"{old.server} is left out. {routers.why_it_has_no_role(_launch(old))}")
        return ""
    made = imported.roles[called]
    if old.server.port:
        made["port"] = old.server.port
    notes = [*_keep_the_file(made, old), *_keep_the_cards(made, old, facts), *_doubts(old, facts)]
    imported.warnings += [f"{called}: {note}" for note in notes]
    return called


def files_of(made: Mapping[str, Any]) -> list[str]:
    """Those of the host that a role cannot do without."""
    named = [made["engine"].get("path", ""), *(made.get(part, "") for part in ("model", "drafter", "mmproj"))]
    return [path for path in named if path.startswith(("/", "~/"))]


def _why_not(old: ForeignLaunch, facts: Facts) -> str:
    if not old.argv:
        return "It does not run now; `import` reads its file."
    if old.server.program == "llama-swap":
        return "It starts other servers, so import its configuration file."
    if routers.is_a_router(_launch(old)):
        return "It is a router, so import its command together with its presets."
    if old.is_contained and not old.container:
        return "Its container cannot be read from here, so import the file or the command that starts it."
    if not old.container and not old.argv[0].startswith("/"):
        return f"Only root may see where its binary is, and {facts.user} has no sudo here."
    return ""


def _launch(old: ForeignLaunch) -> Launch:
    container = old.container or Container(name="", short_id="", image="")
    return Launch(
        words=_without_access(old.argv[2:] if old.server.program == LLAMA_SERVE else old.argv[1:]),
        env={key: value for key, value in old.env.items() if key not in ACCESS_VARIABLES},
        program=old.argv[0],
        image=container.image,
        mounts=container.mounts,
        folder="" if old.container else old.folder,
        workdir=old.folder if old.container else "",
        keeps_program=True,
        published={int(inner): outer for inner, outer in container.published.items()},
        gpus=container.gpus,
        left_out=old.further_settings,
    )


def _without_access(words: list[str]) -> list[str]:
    kept = []
    rest = iter(words)
    for word in rest:
        if word.startswith("-") and flags.lookup(word).name in ACCESS_FLAGS:
            next(rest, "")
        else:
            kept.append(word)
    return kept


def _keep_the_file(made: dict[str, Any], old: ForeignLaunch) -> list[str]:
    """A name on the Hub may mean newer bytes by now. It stays where it brought a projector or a drafter along."""
    named = made["model"]
    if named.startswith(("/", "~/")):
        return []
    if not old.model_file or old.container or "spec-type" in made.get("args", {}):
        return [f"{named} means its newest revision, which is downloaded unless the host has those very bytes."]
    made["model"] = posixpath.join(old.folder, old.model_file)
    return [f"It keeps the file that it serves now. To follow the Hub instead: `model: {named}`."]


def _keep_the_cards(made: dict[str, Any], old: ForeignLaunch, facts: Facts) -> list[str]:
    """CUDA numbers cards from the fastest down, and llamarig as nvidia-smi does."""
    if len({gpu.name for gpu in facts.nvidia.gpus}) < 2 or old.env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return []
    held = {facts.nvidia.uuids.get(each.gpu) for each in facts.holders if each.pid in old.server.pids} - {None}
    if len(held) == 1:
        made["gpus"] = list(held)
        return []
    return ["It numbers the cards by speed, and llamarig as nvidia-smi does. Check `gpus`, tensor-split and main-gpu."]


def _doubts(old: ForeignLaunch, facts: Facts) -> list[str]:
    found = []
    if old.server.is_hidden:
        found.append(f"Its environment and its folder were not read: only root may, and {facts.user} has no sudo here.")
    if old.container and old.server.program == LLAMA_SERVE:
        found.append("Its image must have llama-server or `llama serve` as its entry point, as a role cannot set one.")
    if old.has_new_binary:
        found.append(f"{old.argv[0]} was replaced or deleted after it started, so the next start runs another build.")
    return found
