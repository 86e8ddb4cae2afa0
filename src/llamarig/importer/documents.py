"""Inputs that are not scripts: Compose files, llama-swap configurations, systemd units and router presets."""

import re
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import flags, yamlfile
from llamarig.importer import containers, words
from llamarig.importer.found import Found, Launch, unknown
from llamarig.importer.script import Script

MAX_MACRO_DEPTH = 10
ROUTER_ONLY = ("version", "load-on-startup", "stop-timeout")


def read(text: str, name: str, found: Found) -> bool:
    """Says whether the text was one of them."""
    if re.search(r"(?m)^\s*ExecStart\s*=", text):
        _unit(text, found)
    elif re.search(r"(?m)^\s*(?:image|cmd|command|entrypoint)\s*:(?:\s|$)", text) and re.search(
        r"(?m)^[\w\"'.-]+:\s*(?:#.*)?$", text
    ):
        tree = yamlfile.parse(re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text), name)
        try:
            _swap(tree, found) if re.search(r"(?m)^\s*cmd\s*:", text) else _compose(tree, found)
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                f"{name} is not laid out as a Compose file or llama-swap's is.", "Check its indentation."
            ) from None
    elif re.search(r"(?m)^\[[^\]\s][^\]\n]*\]\s*(?:[;#].*)?\n(?:\s*(?:[;#].*)?\n)*\s*[\w-]+\s*=", text):
        _presets(text, found)
    else:
        return False
    return True


def _compose(tree: dict[str, Any], found: Found) -> None:
    services = {"": tree} if "image" in tree else tree.get("services") or tree
    for name, service in services.items():
        if isinstance(service, dict) and not name.startswith("x-"):
            if launch := containers.from_service(name, service, {}):
                found.launches.append(launch)
                found.warnings += [f"The env_file of {name} was not read; paste its values in."] * (
                    "env_file" in service
                )
            elif "image" in service:
                found.warnings.append(f"The service {name} is not a model server, and was left out.")


def _swap(tree: dict[str, Any], found: Found) -> None:
    for name, model in (tree.get("models") or tree).items():
        if not (isinstance(model, dict) and model.get("cmd")):
            continue
        macros = {**(tree.get("macros") or {}), **(model.get("macros") or {}), "MODEL_ID": name}
        command = _expanded(model["cmd"], macros)
        command = " ".join(
            re.sub(r"\s#\s.*|\\\s*$", "", line) for line in command.splitlines() if not line.lstrip().startswith("#")
        )
        env = dict(_expanded(entry, macros).partition("=")[::2] for entry in model.get("env") or ())
        before, script = len(found.launches), Script(found, env, str(name))
        script.statement(re.sub(r"--port[\s=]+\$\{PORT\}", "", command), "windows" if ".exe" in command else "sh")
        if len(found.launches) == before:
            found.warnings.append(f"{name} does not start llama-server, and was left out.")
        elif left := [key for key in model if key not in ("cmd", "env", "macros", "proxy", "cmdStop", "checkEndpoint")]:
            found.warnings.append(f"{name}: llama-swap's {', '.join(left)} could not be carried over.")
    if len(found.launches) > 1:
        found.warnings.append(
            "llama-swap runs its models in turn. Give services the same `share` for that, and use `switch`."
        )


def _expanded(text: str, macros: dict[str, Any]) -> str:
    for _ in range(MAX_MACRO_DEPTH):
        pieces, size = re.split(r"\$\{([\w.-]+)\}", text), 0
        for at in range(1, len(pieces), 2):
            pieces[at] = str(macros[pieces[at]] or "") if pieces[at] in macros else f"${{{pieces[at]}}}"
            if (size := size + len(pieces[at])) > words.MAX_EXPANDED:
                raise InputError(
                    f"A macro expands to over {words.MAX_EXPANDED} characters.", "Look for one that names itself."
                )
        text = "".join(pieces)
    return text


def _unit(text: str, found: Found) -> None:
    """An environment file that is pasted with the unit counts too."""
    text = re.sub(r"\\[ \t]*\n(?!\s*(?:[A-Z]\w+=|\[))|\n(?=\s*--?[a-z])", " ", re.sub(r"(?m)^\s*[#;].*\n", "", text))
    settings = [(key, value.rstrip(" \\")) for key, value in re.findall(r"(?m)^\s*(\w+)\s*=[ \t]*(.*)$", text)]
    script = Script(found)
    for key, value in (
        (key, re.sub(r"%(.)", _specifier, value) if not key.isupper() else value) for key, value in settings
    ):
        if key == "Environment" or key.isupper():
            assignments = (
                words.commands(value.replace("$", "$$"), {}, "systemd")
                if key == "Environment"
                else [["=".join((key, value.strip("\"'")))]]
            )
            script.command(["export", *(word for command in assignments for word in command)])
        elif key == "WorkingDirectory":
            script.folder = value.lstrip("-")
        elif key == "EnvironmentFile":
            found.warnings.append(
                f"{value.lstrip('-')} was not read. Paste its lines in with the unit, if it sets anything."
            )
    for value in (value for key, value in settings if key == "ExecStart"):
        line = re.sub(r"%(.)", _specifier, value.lstrip("-+!@:"))
        if shell := re.fullmatch(r"""\S*sh\s+-l?c\s+(['"])(.*)\1""", line):
            script.statement(shell[2].replace("$$", "$").replace('\\"', '"'), "sh")
        else:
            script.statement(line, "systemd")


def _specifier(found: re.Match[str]) -> str:
    return {"%": "%", "h": "~"}.get(found[1], unknown(found[0]) if found[1].isalpha() else found[0])


def _presets(text: str, found: Found) -> None:
    sections: dict[str, dict[str, str]] = {"*": {}}
    current = sections["*"]
    for line in map(str.strip, text.splitlines()):
        if header := re.match(r"\[([^\]]+)\]", line):
            current = sections.setdefault(header[1].strip(), {})
        elif setting := re.fullmatch(r"([\w.-]+)\s*=\s*(.*?)(?:\s+[;#].*)?", line):
            current[setting[1]] = setting[2][1:-1] if re.fullmatch(r'"[^"]*"', setting[2]) else setting[2]
    shared = sections.pop("*")
    for name, own in sections.items():
        launch = Launch([], name=name)
        for key, value in (*shared.items(), *own.items()):
            if key.startswith("LLAMA_ARG_"):
                launch.env[key] = value
            elif key not in ROUTER_ONLY:
                launch.words.append(f"--{key.lstrip('-')}={value}")
            elif key != "version":
                found.warnings.append(f"{name}: the router's {key} could not be carried over.")
        named = {flags.lookup(key).name for key in (*shared, *own)} | set(launch.env)
        if "/" in name and not named & {"model", "hf-repo", "LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO"}:
            launch.words.append(f"--hf-repo={name}")
        found.launches.append(launch)
