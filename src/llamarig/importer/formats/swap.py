"""A llama-swap configuration. Its models become services that load on demand."""

import re
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config.validation import assignments, listed
from llamarig.importer.formats import trees
from llamarig.importer.records import Found, Launch, is_true, unknown
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a llama-swap configuration"
MAX_MACRO_DEPTH = 10
MACRO = re.compile(r"\$\{([\w.-]+)\}")
ITS_OWN_PORT = re.compile(r"(?:--port|-p|--publish)[\s=]+\S*\$\{PORT\}\S*")
KEYS_NOT_MISSED = ("cmd", "env", "macros", "proxy", "cmdStop", "checkEndpoint", "ttl", "aliases", "name", "description")
GLOBAL_KEYS_NOT_MISSED = re.compile(r"models|macros|groups|matrix|routing|hooks|globalTTL|apiKeys|startPort|log.*")
FOLLOWS_GLOBAL_TTL = "-1"


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)(?:^|[{,])[ \t]*cmd\s*:", text) and trees.TOP_KEY.search(text))


def read(text: str, name: str, found: Found) -> None:
    tree = trees.parse(text, name)
    _read_models(tree, found)
    if "models" in tree:
        _report_global_keys(tree, found)


def _read_models(tree: dict[str, Any], found: Found) -> None:
    launches = {}
    env = {f"env.{name}": value for name, value in found.variables.items()}
    for name, model in (tree.get("models") or tree).items():
        if isinstance(model, dict) and model.get("cmd"):
            macros = {**env, **(tree.get("macros") or {}), **(model.get("macros") or {}), "MODEL_ID": name}
            if launch := _launch(str(name), model, macros, found):
                launch.aliases = [str(name), *(_expanded(each, macros) for each in listed(model.get("aliases") or []))]
                ttl = _expanded(str(model.get("ttl") or FOLLOWS_GLOBAL_TTL), macros)
                if ttl == FOLLOWS_GLOBAL_TTL:
                    ttl = str(tree.get("globalTTL") or 0)
                launch.loading = {"load": "on_demand", **_idle(str(name), ttl, found)}
                launches[str(name)] = launch
    settings = trees.at(tree, "routing", "router", "settings") or tree
    resident = _read_groups(settings.get("groups") or {}, launches, found)
    _keep_loaded([*resident, *listed(trees.at(tree, "hooks", "on_startup", "preload") or [])], launches, found)
    if settings.get("matrix"):
        found.warnings.append("llama-swap's matrix was left out. Models that fit together are loaded together.")


def _report_global_keys(tree: dict[str, Any], found: Found) -> None:
    if tree.get("apiKeys"):
        found.warnings.append("llama-swap's apiKeys were left out. Clients keep theirs with `key add NAME --stdin`.")
    if left := [key for key, value in tree.items() if value and not GLOBAL_KEYS_NOT_MISSED.fullmatch(key)]:
        found.warnings.append(f"Not carried over: llama-swap's {', '.join(left)}.")


def _idle(name: str, ttl: str, found: Found) -> dict[str, object]:
    if not re.fullmatch(r"\d{1,9}", ttl):
        found.warnings.append(f"{name}: its ttl is not a number of seconds, and was left out.")
        return {}
    return {"idle": int(ttl) or "never"}


def _read_groups(groups: dict[str, Any], launches: dict[str, Launch], found: Found) -> list[str]:
    """One that swaps becomes a share. Returns the members of the persistent ones."""
    persistent = []
    for name, group in groups.items():
        members = [member for member in listed(group.get("members") or []) if member in launches]
        if is_true(group.get("swap", True)) and len(members) > 1:
            for member in members:
                launches[member].share = re.sub(r"[^A-Za-z0-9_.]+", "-", str(name)).strip("-_.")[:100] or "group"
        if is_true(group.get("persistent")):
            persistent += members
    if len(launches) > 1:
        found.warnings.append(
            "Models that fit together are loaded together, unless they have the same `share`. "
            "llama-swap's groups that swap became shares; `exclusive` has no counterpart."
        )
    return persistent


def _keep_loaded(names: list[str], launches: dict[str, Launch], found: Found) -> None:
    """Only a model that nothing was ever to unload can be always loaded."""
    for name, launch in launches.items():
        if not set(names) & set(launch.aliases):
            continue
        if launch.share or launch.loading.get("idle") != "never":
            found.warnings.append(
                f"{name} is preloaded or persistent, but also swaps or has a ttl, so it loads on demand."
            )
        else:
            launch.loading = {}


def _launch(name: str, model: dict[str, Any], macros: dict[str, Any], found: Found) -> Launch | None:
    command = _on_one_line(_expanded(model["cmd"], macros))
    command = ITS_OWN_PORT.sub("", command)
    env = assignments(_expanded(entry, macros) for entry in model.get("env") or ())
    launches_before = len(found.launches)
    Script(found, env, name).statement(command, "windows" if ".exe" in command else "sh")
    if len(found.launches) == launches_before:
        found.warnings.append(
            f"{name} does not start llama-server, and was left out. If it runs a script, import that."
        )
        return None
    launch = found.launches[-1]
    launch.left_out += [key for key in model if key not in KEYS_NOT_MISSED]
    return launch


def _on_one_line(command: str) -> str:
    """Without its comments and continuations."""
    lines = [line for line in command.splitlines() if not line.lstrip().startswith("#")]
    return " ".join(re.sub(r"\s#\s.*|\\\s*$", "", line) for line in lines)


def _expanded(text: str, macros: dict[str, Any]) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] in macros:
            return str(macros[found[1]] or "")
        return unknown(found[1].removeprefix("env.")) if found[1].startswith("env.") else found[0]

    for _ in range(MAX_MACRO_DEPTH):
        if sum(len(value(found)) for found in MACRO.finditer(text)) > words.MAX_EXPANDED:
            raise InputError(
                f"A macro expands to over {words.MAX_EXPANDED} characters.", "Look for one that names itself."
            )
        text = MACRO.sub(value, text)
    return text
