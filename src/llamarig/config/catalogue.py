"""Finds a project's roles, engines and Compose template, which override the bundled ones."""

import functools
import re
from pathlib import Path
from typing import Any

from llamarig.common.errors import InputError, suggest
from llamarig.common.files import read
from llamarig.config import environment, yamlfile
from llamarig.config.engines import SOURCES, Engine
from llamarig.config.roles import Role
from llamarig.config.validation import validate

_PACKAGE = Path(__file__).resolve().parent.parent
# In a checkout, the bundled folders are the repository's own.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent
SUFFIXES = (".yml", ".yaml")
GALAXY_KEYS = {"roles", "collections"}


class Catalogue:
    def __init__(self, root: Path | None) -> None:
        self._roots = [BUNDLED, root] if root else [BUNDLED]  # the last one wins
        self._roles: dict[str, Role] = {}
        self._environments: dict[str, Any] = {}

    @functools.cached_property
    def role_files(self) -> dict[str, Path]:
        return self._files("roles")

    @functools.cached_property
    def engines(self) -> dict[str, Engine]:
        files = self._files("roles/engines")
        return {name: validate(Engine, self._load(file), self._display_path(file)) for name, file in files.items()}

    @functools.cached_property
    def compose_template(self) -> str:
        """The template in use. A compose.yml with none of these placeholders is another stack's, and is ignored."""
        files = [root / "compose/compose.yml" for root in self._roots]
        texts = [file.read_text(encoding="utf-8") for file in files if file.is_file()]
        return [text for text in texts if re.search(r"\$\{?(container|image|command)\b", text)][-1]

    def role(self, name: str, where: str) -> Role:
        """Returns the role, without the values of `env` that need a host's variables."""
        if name not in self.role_files:
            raise InputError(f"{where}: there is no role '{name}'.", suggest(name, self.role_files))
        if name not in self._roles:
            file = self.role_files[name]
            tree = self._load(file)
            if isinstance(tree, dict) and "env" in tree:
                self._environments[name] = tree["env"]
                tree["env"] = environment.for_any_host(tree["env"])
            self._roles[name] = validate(Role, tree, self._display_path(file))
        return self._roles[name]

    def environment(self, role: str, where: str) -> Any:
        """Returns the role's `env` as it is written, before templates are expanded."""
        self.role(role, where)
        return self._environments.get(role)

    def resolve(self, engine: Engine, where: str, visited: tuple[str, ...] = ()) -> tuple[str, Engine]:
        """Returns the name to show for the engine, and the engine with its base merged in."""
        overrides = {key: value for key, value in engine.set_fields().items() if key != "base"}
        sources = [source for source in SOURCES if source in overrides]
        if len(sources) > 1 or not (sources or engine.base or engine.images):
            raise InputError(f"{where}: an engine needs exactly one source.", f"Give one of: {', '.join(SOURCES)}.")
        if not engine.base:
            return engine.source or "image", engine
        if engine.base not in self.engines or engine.base in visited:
            remedy = suggest(engine.base, self.engines.keys() - set(visited))
            raise InputError(f"{where}: there is no engine '{engine.base}'.", remedy)
        _, base = self.resolve(self.engines[engine.base], where, (*visited, engine.base))
        if sources:  # a source of its own replaces all of the base's
            base = base.model_copy(update={**dict.fromkeys((*SOURCES, "ref"), ""), "images": []})
        return engine.base, base.model_copy(update=overrides | {"cmake": base.cmake | engine.cmake})

    def _files(self, folder: str) -> dict[str, Path]:
        by_name: dict[str, Path] = {}
        for root in self._roots:
            files = [file for file in sorted((root / folder).glob("[!.]*")) if file.suffix in SUFFIXES]
            if root != BUNDLED:
                files = [file for file in files if not _is_ansible_file(file)]
            by_name |= {file.stem: _only_one([other for other in files if other.stem == file.stem]) for file in files}
        return by_name

    def _load(self, file: Path) -> object:
        return yamlfile.load(file, self._display_path(file))

    def _display_path(self, file: Path) -> str:
        return str(file.relative_to(self._roots[-1]) if file.is_relative_to(self._roots[-1]) else file)


def _is_ansible_file(file: Path) -> bool:
    """Returns whether the file holds Galaxy's requirements, a playbook or a list of tasks."""
    is_likely = file.stem == "requirements" or re.search(r"(?m)^(- |\[|roles:|collections:)", read(file))
    if not is_likely:  # parsing every role would slow every task down
        return False
    try:
        content = yamlfile.load(file)
    except InputError:  # the error is reported when that role is used
        content = None
    if not content:
        return file.stem == "requirements"
    return isinstance(content, list) or (isinstance(content, dict) and content.keys() <= GALAXY_KEYS)


def _only_one(files: list[Path]) -> Path:
    if len(files) > 1:
        raise InputError(f"Both {files[0]} and {files[1].name} exist.", "Keep one of them.")
    return files[0]
