"""Makes a service from a role and the inventory's entry."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import yamlfile
from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.config.models import PARTS, ModelRef
from llamarig.config.roles import Role
from llamarig.config.services import Service
from llamarig.protocol import secrets, spec
from llamarig.protocol.names import GATEWAY

DEFAULT_ENGINE = "llama.cpp"
OWN_CHECK = "gate.command"

# These keys are copied to the service as they were written.
PLAIN_KEYS = ("aliases", "gpus", "backend", "runtime", "command", "key_env", "allow", "share")
DEMAND_KEYS = ("idle", "turn", "keep_cache", "keep_cache_mib")

_NO_SECRETS = "Remove it: llamarig makes the API key, and takes the Hub's token from HF_TOKEN."
MANAGED_FLAGS = {
    **dict.fromkeys(("model", "hf-repo", "hf-file", "model-url"), "Use the key `model`."),
    **dict.fromkeys(("model-draft", "hf-repo-draft"), "Use the key `drafter`."),
    **dict.fromkeys(("mmproj", "mmproj-url"), "Use the key `mmproj`."),
    **dict.fromkeys(("api-key", "api-key-file", "hf-token"), _NO_SECRETS),
    **dict.fromkeys(("models-dir", "models-preset"), "Make each model a service; rig_gateway routes to them."),
    "port": "Use the service's key `port`.",
    "host": "Use rig_bind.",
    "alias": "The service's name is the model's name.",
}


def merge(
    name: str, where: str, layers: list[tuple[Role, Path]], resolve: Callable[[Engine, str], tuple[str, Engine]]
) -> Service:
    """Merges layers into a service. Each has the folder that its paths start from; the last has the project's."""
    keys: dict[str, Any] = {}
    merged: dict[str, dict[str, Any]] = {"args": {}, "env": {}, "health": {}, "gate": {}}
    folders: dict[str, Path] = {}
    for layer, folder in layers:
        keys |= layer.set_fields()
        for part in PARTS:
            if ref := layer.set_fields().get(part):
                keys[part] = _relative_to_project(ref, folder, root=layers[-1][1])
        folders |= dict.fromkeys(layer.args, folder)
        if layer.gate.command:
            folders[OWN_CHECK] = folder
        parts: dict[str, dict[str, Any]] = {
            "args": layer.args,
            "env": layer.env,
            "health": layer.health.set_fields(),
            "gate": layer.gate.set_fields(),
        }
        for part, values in parts.items():
            merged[part] = {key: value for key, value in (merged[part] | values).items() if value is not None}
    keys = {key: value for key, value in keys.items() if value is not None}
    args = merged["args"]
    _check(name, where, keys, args)
    merged["gate"].setdefault("kind", _gate_kind(args))
    check = merged["gate"].pop("command", None)
    flags = [word for flag, value in args.items() if isinstance(value, str) for word in (f"--{flag}", value)]
    for key, words in {"args": flags, "command": keys.get("command", []), OWN_CHECK: check or []}.items():
        if secrets.in_arguments(words):
            raise InputError(
                f"{where}: `{key}` of {name} holds a secret, which units, reports and `ps` would show.",
                "Give it to the program as a variable under `env`. For the host's own key, name that in `key_env`."
                if key != OWN_CHECK
                else "Have the check read it from a file on the host. The host's own key is in $LLAMARIG_API_KEY.",
            )
    return Service(
        name=name,
        port=keys.get("port", 0),
        engines=_engines(keys.get("engine") or [Engine(base=DEFAULT_ENGINE)], where, resolve),
        where=where,
        models={part: keys[part] for part in PARTS if part in keys},
        args=args,
        env=merged["env"],
        files={flag: _read_shipped(folders[flag], str(args[flag]), where) for flag in args if _is_shipped(flag, args)},
        health=spec.Health(**merged["health"]),
        gate=spec.Gate(**merged["gate"]),
        own_check=_own_check(check, folders[OWN_CHECK], where) if check else None,
        demand=_demand(keys),
        keep_cache=_keeps_cache(keys),
        **{key: keys[key] for key in PLAIN_KEYS if key in keys},
    )


def _check(name: str, where: str, keys: dict[str, Any], args: Args) -> None:
    if name == GATEWAY or name.startswith(spec.WORKER_PREFIX):
        raise InputError(f"{where}: llamarig keeps the name {name} for a service of its own.", "Choose another.")
    if "model" not in keys and "command" not in keys:
        raise InputError(f"{where}: {name} has no model.", "Add `model` or `role`.")
    if "load" not in keys and (needless := [key for key in DEMAND_KEYS if keys.get(key)]):
        raise InputError(
            f"{where}: {name} has `{needless[0]}`, which is for a service that is loaded on demand.",
            "Add `load: on_demand`.",
        )
    if _keeps_cache(keys) and "command" in keys:
        raise InputError(f"{where}: {name} is no llama-server, so it has no slots to keep.", "Remove keep_cache.")
    if _keeps_cache(keys) and "slot-save-path" in args:
        raise InputError(f"{where}: keep_cache sets the slot-save-path of {name}.", "Remove that under args.")
    if managed := [flag for flag in args if flag in MANAGED_FLAGS]:
        raise InputError(f"{where}: {name} cannot set '{managed[0]}' under args.", MANAGED_FLAGS[managed[0]])
    if "command" in keys and (args or "drafter" in keys or "mmproj" in keys):
        raise InputError(f"{where}: {name} has both a command and llama-server's keys.", "Put it all in `command`.")


def _relative_to_project(ref: ModelRef, folder: Path, root: Path) -> ModelRef:
    """Makes a model's relative path start at the project. It stays relative, to mean the same in every checkout."""
    if not (ref.is_sent and ref.file.startswith(".")):
        return ref
    path = os.path.relpath(folder / ref.file, root)
    return dataclasses.replace(ref, file=path if path.startswith("../") else f"./{path}")


def _demand(keys: dict[str, Any]) -> spec.Demand | None:
    if keys.get("load") != "on_demand":
        return None
    settings = {key: keys[key] for key in ("idle", "turn", "keep_cache_mib") if key in keys}
    if settings.get("idle") == "never":
        settings["idle"] = None
    return spec.Demand(**settings)


def _keeps_cache(keys: dict[str, Any]) -> bool:
    return keys.get("load") == "on_demand" and bool(keys.get("keep_cache"))


def _engines(
    written: list[Engine], where: str, resolve: Callable[[Engine, str], tuple[str, Engine]]
) -> dict[str, Engine]:
    engines: dict[str, Engine] = {}
    for position, entry in enumerate(written, start=1):
        label, engine = resolve(entry, where)
        if label in engines:
            label = f"{label} ({position})"
        engines[label] = engine
    return engines


def _gate_kind(args: Args) -> str:
    if args.get("reranking") or args.get("pooling") == "rank":
        return "rerank"
    return "embedding" if args.get("embeddings") else "chat"


def _own_check(argv: list[str], folder: Path, where: str) -> spec.OwnCheck:
    """Returns the user's own check with its files: a program with a relative path, and any ./file argument."""
    program, *arguments = argv
    shipped = [word for word in arguments if word.startswith("./") and (folder / word).is_file()]
    if "/" in program and not program.startswith(("/", "~/")):
        shipped.append(program)
    if outside := [word for word in shipped if ".." in word.split("/")]:
        raise InputError(
            f"{where}: {outside[0]} of {OWN_CHECK} is not below {folder}.", "Move it there, or link to it."
        )
    files = {word: _read_shipped(folder, word, where) for word in shipped}
    if program in files and not files[program].startswith("#!"):
        raise InputError(f"{where}: {program} does not say what runs it.", "Give it a first line such as #!/bin/sh.")
    return spec.OwnCheck(argv, files)


def _is_shipped(flag: str, args: Args) -> bool:
    """Returns whether the flag names a file in the project, which is sent to the host with the service."""
    readable = flag.endswith("-file") and flag not in ("log-file", "ssl-key-file", "ssl-cert-file")
    return readable and not str(args[flag]).startswith(("/", "~/"))


def _read_shipped(folder: Path, name: str, where: str) -> str:
    try:
        with (folder / name).open("rb") as file:
            return yamlfile.decode(file.read(yamlfile.MAX_BYTES + 1), name)
    except OSError:
        remedy = "Put it there, or give an absolute path on the host."
        raise InputError(f"{where}: the file {name} is not in {folder}.", remedy) from None
