"""Writes imported roles into a project, and makes services of them."""

import itertools
import re
from pathlib import Path

import yaml

from llamarig import importer
from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import entries, yamlfile
from llamarig.config.catalogue import Catalogue
from llamarig.config.project import Project
from llamarig.config.roles import Role
from llamarig.config.validation import validate
from llamarig.importer.found import Imported

FIRST_PORT = 8080


def read(data: bytes, source: str, root: Path | None, name: str) -> Imported:
    imported = importer.read(yamlfile.decode(data, source), source, Catalogue(root).engines)
    if name:
        if len(imported.roles) > 1 or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise InputError(
                f"'{name}' cannot name {len(imported.roles)} roles.",
                "--name takes letters, digits and . _ - for one role.",
            )
        imported.roles = dict(zip([name], imported.roles.values(), strict=False))
        imported.aliases = dict(zip([name], imported.aliases.values(), strict=False))
    for called, role in imported.roles.items():
        validate(Role, yamlfile.parse(_text(role), f"{source}, as the role {called}"), called)
    return imported


def write(project: Project, imported: Imported, host: str, force: bool) -> list[str]:
    """Returns what it did. All is checked before anything is written."""
    known, texts = project.catalogue.role_files, {name: _text(role) for name, role in imported.roles.items()}
    for name in (name for name in texts if name in known and files.read(known[name]) != texts[name] and not force):
        raise InputError(
            f"There is a role {name} already, in {known[name]}.", "Choose another --name, or replace it with --force."
        )
    done = []
    for each in project.hosts(host) if host else ():
        taken, services = {service.port for service in each.services.values()}, {}
        for name, role in imported.roles.items():
            alias = imported.aliases.get(name, "")
            service = (
                alias
                if re.fullmatch(r"[A-Za-z0-9][\w./:@+-]{0,127}", alias, re.ASCII) and alias not in services
                else name
            )
            if service in each.services:
                done.append(f"{each.name} has a service {service} already, which is left as it is")
                continue
            port = next(port for port in itertools.count(role.get("port", FIRST_PORT)) if port not in taken)
            services[service] = {"role": name, "port": port}
            taken.add(port)
        if services:
            file = entries.add_services(project, each.name, services)
            done += [
                f"added {name} to {each.name}, on port {entry['port']}, in {file}" for name, entry in services.items()
            ]
    for name, text in texts.items():
        own = name in known and known[name].is_relative_to(project.root / "roles")
        file = known[name] if own else project.root / f"roles/{name}.yml"
        files.write_atomic(file, text, 0o644)
        done.append(f"wrote {file}")
    return done


def _text(role: object) -> str:
    return yaml.safe_dump(role, sort_keys=False, allow_unicode=True, width=1000)
