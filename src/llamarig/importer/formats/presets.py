"""Reads the INI file of llama-server's router, together with the command that starts the router."""

import dataclasses
import re

from llamarig.config import flags
from llamarig.config.validation import split_commas
from llamarig.importer import arguments, routers
from llamarig.importer.llama_server import SOURCE_FLAGS
from llamarig.importer.records import Launch, ParsedInput, is_true
from llamarig.importer.shell import pasted

SECTION = re.compile(r"(?m)^[ \t]*\[(?P<name>[^\]\s\"'][^\]\n]*)\][ \t]*(?:[;#].*)?$")
SETTING = re.compile(r"(?P<key>[\w.-]+)\s*=\s*(?P<value>.*?)(?:\s+[;#].*)?")
UNIT_SECTIONS = ("Unit", "Service", "Install", "Container")
STARTS_ANOTHER_FILE = re.compile(
    rf"#!|(services|apiVersion|version):|(export|cd|exec|sudo|docker|podman) |\S*{pasted.SERVER_NAME}"
)
SHARED = "*"

Settings = dict[str, tuple[str, str]]  # the flag's canonical name -> its key as written, and its value


@dataclasses.dataclass
class Section:
    name: str
    lines: list[str] = dataclasses.field(default_factory=list)  # with its header

    @property
    def is_a_preset(self) -> bool:
        keys = [setting["key"] for setting in map(SETTING.fullmatch, map(str.strip, self.lines)) if setting]
        has_flags = any(flags.lookup(_flag(key)).kind != "unknown" or key == "load-on-startup" for key in keys)
        is_a_repository = "gguf" in self.name.lower()
        return bool(self.name) and self.name not in UNIT_SECTIONS and (has_flags or is_a_repository)


def split(text: str) -> tuple[list[Section], str]:
    """Splits the text into the preset sections and everything else."""
    parts = [Section("")]
    for line in text.splitlines():
        if header := SECTION.fullmatch(line):
            parts.append(Section(header["name"].strip()))
        elif parts[-1].name and STARTS_ANOTHER_FILE.match(line):
            parts.append(Section(""))
        parts[-1].lines.append(line)
    if re.search(r"(?m)^apiVersion:", text) or not any(part.is_a_preset for part in parts):
        return [], text
    preamble = Section(SHARED, parts[0].lines)
    if all(SETTING.fullmatch(line.strip()) or line.strip()[:1] in "#;" for line in preamble.lines):
        parts[0] = preamble
    rest = [line for part in parts if not part.is_a_preset for line in part.lines]
    rest = [line for line in rest if not re.match(r"version *= *\d|;(?!;)", line)]
    return [part for part in parts if part.is_a_preset], "\n".join(rest) + "\n"


def read(sections: list[Section], parsed: ParsedInput) -> None:
    """Replaces the router's launch with one for each preset. Call it last, when the router's command is known.

    As in the server, the router's flags override a preset's values.
    """
    router = next((launch for launch in parsed.launches if routers.is_a_router(launch)), Launch([]))
    parsed.launches = [launch for launch in parsed.launches if launch is not router]
    router_flags = routers.inherited_flags(router, parsed)
    by_name: dict[str, Settings] = {}
    for section in sections:
        by_name.setdefault(section.name, {}).update(_settings(section, parsed))
    shared = by_name.pop(SHARED, {})
    for name, preset in by_name.items():
        launch = routers.model_launch(router, name)
        _apply(shared | preset, router_flags, launch)
        if not (shared | preset).keys() & set(SOURCE_FLAGS["model"]):
            launch.words += _model_from_section_name(name, router)
        parsed.launches.append(launch)


def _flag(key: str) -> str:
    return arguments.flag_of(key) or key


def _settings(section: Section, parsed: ParsedInput) -> Settings:
    settings = {}
    for line in map(str.strip, section.lines):
        if setting := SETTING.fullmatch(line):
            key = _flag(setting["key"]).lstrip("-")
            quoted = re.fullmatch(r'"([^"]*)"', setting["value"])
            settings[flags.lookup(key).name] = (key, quoted[1] if quoted else setting["value"])
        elif line[:1] not in "#;[" and not pasted.is_prose(line):
            parsed.warnings.append(f"{section.name}: a line that begins with {line.split()[0][:20]!r} was left out.")
    return settings


def _apply(settings: Settings, router_flags: dict[str, list[str]], launch: Launch) -> None:
    """Applies a preset's settings and the router's flags to the launch."""
    for name, (key, value) in settings.items():
        if name == "load-on-startup":
            launch.load_keys = {} if is_true(value) and not launch.share else launch.load_keys
        elif name in ("stop-timeout", "dedup-cache-models"):
            launch.left_out.append(f"the router's {name}")
        elif name not in (*router_flags, "version", "host", "port"):  # the router chooses the last two
            launch.words.append(f"--{key}={value}")
    launch.words += [word for words in router_flags.values() for word in words]
    launch.aliases += split_commas(settings.get("alias", ("", ""))[1])


def _model_from_section_name(name: str, router: Launch) -> list[str]:
    """Returns the model's flags for a section that is named after a repository, or after a file in --models-dir."""
    if "/" in name:
        return ["--hf-repo", name]
    folder = routers.settings(router).get("models-dir")
    return ["--model", f"{folder}/{name.removesuffix('.gguf')}.gguf"] if folder else []
