"""Reads a llama-swap configuration. Its models become services that load on demand."""

import re
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config.validation import assignments, split_commas
from llamarig.importer.formats import trees
from llamarig.importer.records import Launch, ParsedInput, is_true, unknown
from llamarig.importer.shell import words
from llamarig.importer.shell.script import Script

KIND = "a llama-swap configuration"
MAX_MACRO_DEPTH = 10
MACRO = re.compile(r"\$\{([\w.-]+)\}")
PORT_MACRO_OPTION = re.compile(r"(?:--port|-p|--publish)[\s=]+\S*\$\{PORT\}\S*")
KNOWN_MODEL_KEYS = (
    "cmd",
    "env",
    "macros",
    "proxy",
    "cmdStop",
    "checkEndpoint",
    "ttl",
    "aliases",
    "name",
    "description",
)
KNOWN_GLOBAL_KEYS = re.compile(r"models|macros|groups|matrix|routing|hooks|globalTTL|apiKeys|startPort|log.*")
FOLLOWS_GLOBAL_TTL = "-1"


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)(?:^|[{,])[ \t]*cmd\s*:", text) and trees.TOP_KEY.search(text))


def read(text: str, name: str, parsed: ParsedInput) -> None:
    tree = trees.parse(text, name)
    _read_models(tree, parsed)
    if "models" in tree:
        _report_global_keys(tree, parsed)


def _read_models(tree: dict[str, Any], parsed: ParsedInput) -> None:
    launches = {}
    env = {f"env.{name}": value for name, value in parsed.variables.items()}
    for name, model in (tree.get("models") or tree).items():
        if isinstance(model, dict) and model.get("cmd"):
            macros = {**env, **(tree.get("macros") or {}), **(model.get("macros") or {}), "MODEL_ID": name}
            if launch := _launch(str(name), model, macros, parsed):
                launch.aliases = [
                    str(name),
                    *(_expanded(alias, macros) for alias in split_commas(model.get("aliases") or [])),
                ]
                ttl = _expanded(str(model.get("ttl") or FOLLOWS_GLOBAL_TTL), macros)
                if ttl == FOLLOWS_GLOBAL_TTL:
                    ttl = str(tree.get("globalTTL") or 0)
                launch.load_keys = {"load": "on_demand", **_idle(str(name), ttl, parsed)}
                launches[str(name)] = launch
    settings = trees.get(tree, "routing", "router", "settings") or tree
    resident = _read_groups(settings.get("groups") or {}, launches, parsed)
    _keep_loaded([*resident, *split_commas(trees.get(tree, "hooks", "on_startup", "preload") or [])], launches, parsed)
    if settings.get("matrix"):
        parsed.warnings.append("llama-swap's matrix was left out. Models that fit together are loaded together.")


def _report_global_keys(tree: dict[str, Any], parsed: ParsedInput) -> None:
    if tree.get("apiKeys"):
        parsed.warnings.append("llama-swap's apiKeys were left out. Clients keep theirs with `key add NAME --stdin`.")
    if left_out := [key for key, value in tree.items() if value and not KNOWN_GLOBAL_KEYS.fullmatch(key)]:
        parsed.warnings.append(f"Not carried over: llama-swap's {', '.join(left_out)}.")


def _idle(name: str, ttl: str, parsed: ParsedInput) -> dict[str, object]:
    if not re.fullmatch(r"\d{1,9}", ttl):
        parsed.warnings.append(f"{name}: its ttl is not a number of seconds, and was left out.")
        return {}
    return {"idle": int(ttl) or "never"}


def _read_groups(groups: dict[str, Any], launches: dict[str, Launch], parsed: ParsedInput) -> list[str]:
    """Turns each group that swaps into a share. Returns the members of the persistent groups."""
    persistent = []
    for name, group in groups.items():
        members = [member for member in split_commas(group.get("members") or []) if member in launches]
        if is_true(group.get("swap", True)) and len(members) > 1:
            for member in members:
                launches[member].share = re.sub(r"[^A-Za-z0-9_.]+", "-", str(name)).strip("-_.")[:100] or "group"
        if is_true(group.get("persistent")):
            persistent += members
    if len(launches) > 1:
        parsed.warnings.append(
            "Models that fit together are loaded together, unless they have the same `share`. "
            "llama-swap's groups that swap became shares; `exclusive` has no counterpart."
        )
    return persistent


def _keep_loaded(names: list[str], launches: dict[str, Launch], parsed: ParsedInput) -> None:
    """Makes the named models always loaded. A model that swaps or has a ttl still loads on demand, with a warning."""
    for name, launch in launches.items():
        if not set(names) & set(launch.aliases):
            continue
        if launch.share or launch.load_keys.get("idle") != "never":
            parsed.warnings.append(
                f"{name} is preloaded or persistent, but also swaps or has a ttl, so it loads on demand."
            )
        else:
            launch.load_keys = {}


def _launch(name: str, model: dict[str, Any], macros: dict[str, Any], parsed: ParsedInput) -> Launch | None:
    command = _on_one_line(_expanded(model["cmd"], macros))
    command = PORT_MACRO_OPTION.sub("", command)
    env = assignments(_expanded(entry, macros) for entry in model.get("env") or ())
    launches_before = len(parsed.launches)
    Script(parsed, env, name).read_line(command, "windows" if ".exe" in command else "sh")
    if len(parsed.launches) == launches_before:
        parsed.warnings.append(
            f"{name} does not start llama-server, and was left out. If it runs a script, import that."
        )
        return None
    launch = parsed.launches[-1]
    launch.left_out += [key for key in model if key not in KNOWN_MODEL_KEYS]
    return launch


def _on_one_line(command: str) -> str:
    """Joins the command's lines, dropping its comments and line continuations."""
    lines = [line for line in command.splitlines() if not line.lstrip().startswith("#")]
    return " ".join(re.sub(r"\s#\s.*|\\\s*$", "", line) for line in lines)


def _expanded(text: str, macros: dict[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] in macros:
            return str(macros[match[1]] or "")
        return unknown(match[1].removeprefix("env.")) if match[1].startswith("env.") else match[0]

    for _ in range(MAX_MACRO_DEPTH):
        if sum(len(value(match)) for match in MACRO.finditer(text)) > words.MAX_EXPANDED:
            raise InputError(
                f"A macro expands to over {words.MAX_EXPANDED} characters.", "Look for one that names itself."
            )
        text = MACRO.sub(value, text)
    return text
