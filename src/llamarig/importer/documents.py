"""Inputs that are not scripts: Compose files, llama-swap configurations, systemd units and router presets."""

import re
from typing import Any

from llamarig.common.errors import InputError
from llamarig.config import flags, yamlfile
from llamarig.config.validation import listed
from llamarig.importer import containers, swap, words
from llamarig.importer.found import Found, Launch, is_true, unknown
from llamarig.importer.script import Script

# By these, each kind is known.
EXEC_START = re.compile(r"(?m)^\s*ExecStart\s*=")
YAML_COMMAND_KEY = re.compile(r"(?m)^\s*(?:image|command|entrypoint)\s*:(?:\s|$)")
YAML_TOP_KEY = re.compile(r"(?m)^[\w\"'.-]+:\s*(?:#.*)?$")
SWAP_COMMAND_KEY = re.compile(r"(?m)(?:^|[{,])\s*cmd\s*:")
INI_SECTION_WITH_A_KEY = re.compile(
    r"(?m)^\[[^\]\s][^\]\n]*\]\s*(?:[;#].*)?\n"  # [name]
    r"(?:\s*(?:[;#].*)?\n)*"  # blank lines and comments
    r"\s*[\w-]+\s*="
)

UNIT_COMMENT = re.compile(r"(?m)^\s*[#;].*\n")
UNIT_CONTINUATION = re.compile(
    r"\\[ \t]*\n(?!\s*(?:[A-Z]\w+=|\[))"  # a backslash, unless it dangles before the next setting or section
    r"|\n(?=\s*--?[a-z])"  # a line of flags whose backslash was lost
)
UNIT_SETTING = re.compile(r"(?m)^\s*(\w+)\s*=[ \t]*(.*)$")
THROUGH_A_SHELL = re.compile(r"""\S*sh\s+-l?c\s+(['"])(?P<script>.*)\1""")

PRESET_SETTING = re.compile(r"(?P<key>[\w.-]+)\s*=\s*(?P<value>.*?)(?:\s+[;#].*)?")
ROUTER_ONLY = ("version", "load-on-startup", "stop-timeout")


def read(text: str, name: str, found: Found) -> bool:
    """Says whether the text was one of them."""
    if EXEC_START.search(text):
        _unit(text, found)
    elif (YAML_COMMAND_KEY.search(text) or SWAP_COMMAND_KEY.search(text)) and YAML_TOP_KEY.search(text):
        _yaml(text, name, found)
    elif INI_SECTION_WITH_A_KEY.search(text):
        _presets(text, found)
    else:
        return False
    return True


def _yaml(text: str, name: str, found: Found) -> None:
    without_tabs = re.sub(r"(?m)^\t+", lambda tabs: tabs[0].expandtabs(2), text)
    tree = yamlfile.parse(without_tabs, name)
    try:
        if SWAP_COMMAND_KEY.search(text):
            swap.read(tree, found)
        else:
            _compose(tree, found)
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"{name} looks like a Compose file or a llama-swap configuration, but has the structure of neither.",
            "Check its indentation.",
        ) from None


def _compose(tree: dict[str, Any], found: Found) -> None:
    """A whole file, its services, or the body of one service."""
    services = {"": tree} if "image" in tree else tree.get("services") or tree
    for name, service in services.items():
        if not isinstance(service, dict) or name.startswith("x-"):
            continue
        if launch := containers.from_service(name, service):
            found.launches.append(launch)
            if "env_file" in service:
                found.warnings.append(f"The env_file of {name} was not read; paste its values in.")
        elif "image" in service:
            found.warnings.append(f"The service {name} is not a model server, and was left out.")


def _unit(text: str, found: Found) -> None:
    """An environment file that is pasted with the unit counts too."""
    text = UNIT_CONTINUATION.sub(" ", UNIT_COMMENT.sub("", text))
    settings = [(key, value.rstrip(" \\")) for key, value in UNIT_SETTING.findall(text)]
    script = Script(found)
    for key, value in settings:
        if key.isupper():  # a line of the environment file
            unquoted = value.strip("\"'")
            script.command(["export", f"{key}={unquoted}"])
        elif key == "Environment":
            script.command(["export", *words.unexpanded(_without_specifiers(value))])
        elif key == "WorkingDirectory":
            script.folder = _without_specifiers(value).lstrip("-")
        elif key == "EnvironmentFile":
            file = _without_specifiers(value).lstrip("-")
            found.warnings.append(f"{file} was not read. Paste its lines in with the unit, if it sets anything.")
    for key, value in settings:  # after all the others, wherever it stands
        if key == "ExecStart":
            _exec_start(_without_specifiers(value.lstrip("-+!@:")), script)


def _exec_start(line: str, script: Script) -> None:
    if shell := THROUGH_A_SHELL.fullmatch(line):
        script.statement(shell["script"].replace("$$", "$").replace('\\"', '"'), "sh")
    else:
        script.statement(line, "systemd")


def _without_specifiers(value: str) -> str:
    def meaning(specifier: re.Match[str]) -> str:
        if specifier[0] == "%%":
            return "%"
        if specifier[0] == "%h":
            return "~"
        return unknown(specifier[0]) if specifier[1].isalpha() else specifier[0]

    return re.sub(r"%(.)", meaning, value)


def _presets(text: str, found: Found) -> None:
    sections = _sections(text)
    shared = sections.pop("*")
    for name, own in sections.items():
        launch = Launch([], name=name, loading={"load": "on_demand"}, aliases=[name])
        for key, value in (*shared.items(), *own.items()):
            if key.startswith("LLAMA_ARG_"):
                launch.env[key] = value
            elif key not in ROUTER_ONLY:
                launch.words.append(f"--{key.lstrip('-')}={value}")
            elif key == "load-on-startup":
                launch.loading = {} if is_true(value) else {"load": "on_demand"}
            elif key != "version":
                found.warnings.append(f"{name}: the router's {key} could not be carried over.")
        launch.aliases += listed(own.get("alias", ""))
        named = {flags.lookup(key).name for key in (*shared, *own)} | set(launch.env)
        names_a_model = named & {"model", "hf-repo", "LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO"}
        if "/" in name and not names_a_model:  # the section is named for its repository
            launch.words.append(f"--hf-repo={name}")
        found.launches.append(launch)


def _sections(text: str) -> dict[str, dict[str, str]]:
    """What stands before the first one belongs to `*`, which all share."""
    sections: dict[str, dict[str, str]] = {"*": {}}
    current = sections["*"]
    for line in map(str.strip, text.splitlines()):
        if header := re.match(r"\[([^\]]+)\]", line):
            current = sections.setdefault(header[1].strip(), {})
        elif setting := PRESET_SETTING.fullmatch(line):
            quoted = re.fullmatch(r'"([^"]*)"', setting["value"])
            current[setting["key"]] = quoted[1] if quoted else setting["value"]
    return sections
