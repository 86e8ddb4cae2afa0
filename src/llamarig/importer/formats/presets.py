"""The INI file of llama-server's router, and the command that starts the router."""

import dataclasses
import re

from llamarig.config import flags
from llamarig.config.validation import listed
from llamarig.importer import arguments, routers
from llamarig.importer.llama_server import SOURCES
from llamarig.importer.records import Found, Launch, is_true
from llamarig.importer.shell import pasted

SECTION = re.compile(r"(?m)^[ \t]*\[(?P<name>[^\]\s\"'][^\]\n]*)\][ \t]*(?:[;#].*)?$")
SETTING = re.compile(r"(?P<key>[\w.-]+)\s*=\s*(?P<value>.*?)(?:\s+[;#].*)?")
OF_A_UNIT = ("Unit", "Service", "Install", "Container")
STARTS_ANOTHER_FILE = re.compile(
    rf"#!|(services|apiVersion|version):|(export|cd|exec|sudo|docker|podman) |\S*{pasted.SERVER_NAME}"
)
SHARED = "*"

Settings = dict[str, tuple[str, str]]  # by the flag's own name: its key as written, and its value


@dataclasses.dataclass
class Section:
    name: str
    lines: list[str] = dataclasses.field(default_factory=list)  # with its header

    @property
    def is_a_preset(self) -> bool:
        keys = [setting["key"] for setting in map(SETTING.fullmatch, map(str.strip, self.lines)) if setting]
        has_flags = any(flags.lookup(_flag(key)).kind != "unknown" or key == "load-on-startup" for key in keys)
        is_a_repository = "gguf" in self.name.lower()
        return bool(self.name) and self.name not in OF_A_UNIT and (has_flags or is_a_repository)


def split(text: str) -> tuple[list[Section], str]:
    """The presets, and the rest of the text."""
    parts = [Section("")]
    for line in text.splitlines():
        if header := SECTION.fullmatch(line):
            parts.append(Section(header["name"].strip()))
        elif parts[-1].name and STARTS_ANOTHER_FILE.match(line):
            parts.append(Section(""))
        parts[-1].lines.append(line)
    if re.search(r"(?m)^apiVersion:", text) or not any(part.is_a_preset for part in parts):
        return [], text
    before = Section(SHARED, parts[0].lines)
    if all(SETTING.fullmatch(line.strip()) or line.strip()[:1] in "#;" for line in before.lines):
        parts[0] = before
    rest = [line for part in parts if not part.is_a_preset for line in part.lines]
    rest = [line for line in rest if not re.match(r"version *= *\d|;(?!;)", line)]
    return [part for part in parts if part.is_a_preset], "\n".join(rest) + "\n"


def read(sections: list[Section], found: Found) -> None:
    """After all else, when the router's command is known. As in the server, that wins over a model's own values."""
    router = next((launch for launch in found.launches if routers.is_a_router(launch)), Launch([]))
    found.launches = [launch for launch in found.launches if launch is not router]
    commanded = routers.flags_for_every_model(router, found)
    by_name: dict[str, Settings] = {}
    for section in sections:
        by_name.setdefault(section.name, {}).update(_settings(section, found))
    shared = by_name.pop(SHARED, {})
    for name, own in by_name.items():
        launch = routers.model_of(router, name)
        _apply(shared | own, commanded, launch)
        if not (shared | own).keys() & set(SOURCES["model"]):
            launch.words += _model_by_its_name(name, router)
        found.launches.append(launch)


def _flag(key: str) -> str:
    return arguments.flag_of(key) or key


def _settings(section: Section, found: Found) -> Settings:
    settings = {}
    for line in map(str.strip, section.lines):
        if setting := SETTING.fullmatch(line):
            key = _flag(setting["key"]).lstrip("-")
            quoted = re.fullmatch(r'"([^"]*)"', setting["value"])
            settings[flags.lookup(key).name] = (key, quoted[1] if quoted else setting["value"])
        elif line[:1] not in "#;[" and not pasted.is_prose(line):
            found.warnings.append(f"{section.name}: a line that begins with {line.split()[0][:20]!r} was left out.")
    return settings


def _apply(settings: Settings, commanded: dict[str, list[str]], launch: Launch) -> None:
    for name, (key, value) in settings.items():
        if name == "load-on-startup":
            launch.loading = {} if is_true(value) and not launch.share else launch.loading
        elif name in ("stop-timeout", "dedup-cache-models"):
            launch.left_out.append(f"the router's {name}")
        elif name not in (*commanded, "version", "host", "port"):  # the router chooses the last two
            launch.words.append(f"--{key}={value}")
    launch.words += [word for words in commanded.values() for word in words]
    launch.aliases += listed(settings.get("alias", ("", ""))[1])


def _model_by_its_name(name: str, router: Launch) -> list[str]:
    """A section may be named for a repository, or for a file in the router's folder."""
    if "/" in name:
        return ["--hf-repo", name]
    folder = routers.settings(router).get("models-dir")
    return ["--model", f"{folder}/{name.removesuffix('.gguf')}.gguf"] if folder else []
