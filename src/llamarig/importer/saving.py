"""Writes imported roles into a project, and makes services of them."""

import re
from pathlib import Path

import yaml

from llamarig import importer
from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import entries, yamlfile
from llamarig.config.catalogue import Catalogue
from llamarig.config.project import Project
from llamarig.config.roles import SERVICE_NAME, Role
from llamarig.config.services import Host
from llamarig.config.validation import validate
from llamarig.importer.found import Imported

FIRST_PORT = 8080


def read(data: bytes, source: str, root: Path | None, name: str) -> Imported:
    imported = importer.read(yamlfile.decode(data, source), source, Catalogue(root).engines)
    if name:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise InputError(f"'{name}' cannot be a role's name.", "Give --name only letters, digits and . _ -")
        if len(imported.roles) > 1:
            raise InputError(
                f"{source} has {len(imported.roles)} launch commands, and --name can name only one role.",
                "Leave --name out, or import one command at a time.",
            )
        if imported.roles:
            (former,) = imported.roles
            imported.roles = {name: imported.roles[former]}
            imported.aliases = {name: imported.aliases[former]}
    for called, role in imported.roles.items():
        validate(Role, yamlfile.parse(_text(role), f"{source}, as the role {called}"), called)
    return imported


def write(project: Project, imported: Imported, host: str, force: bool) -> list[str]:
    """Returns what it did. All is checked before anything is written."""
    known = project.catalogue.role_files
    texts = {name: _text(role) for name, role in imported.roles.items()}
    for name, text in texts.items():
        if name in known and files.read(known[name]) != text and not force:
            raise InputError(
                f"There is a role {name} already, in {known[name]}.",
                "Choose another --name, or replace it with --force.",
            )
    done = []
    if host:
        for each in project.hosts(host):
            done += _add_services(project, each, imported)
    for name, text in texts.items():
        is_the_projects = name in known and known[name].is_relative_to(project.root / "roles")
        file = known[name] if is_the_projects else project.root / f"roles/{name}.yml"
        files.write_atomic(file, text, 0o644)
        done.append(f"wrote {file}")
    return done


def _add_services(project: Project, host: Host, imported: Imported) -> list[str]:
    """Each is named as clients knew its model, where a service can have that name."""
    taken = {service.port for service in host.services.values()}
    services: dict[str, dict[str, object]] = {}
    done = []
    for role_name, role in imported.roles.items():
        alias = imported.aliases.get(role_name, "")
        name = alias if re.fullmatch(SERVICE_NAME, alias) and alias not in services else role_name
        if name in host.services:
            done.append(f"{host.name} has a service {name} already, which is left as it is")
            continue
        port = role.get("port", FIRST_PORT)
        while port in taken:
            port += 1
        taken.add(port)
        services[name] = {"role": role_name, "port": port}
    if services:
        file = entries.add_services(project, host.name, services)
        done += [f"added {name} to {host.name}, on port {entry['port']}, in {file}" for name, entry in services.items()]
    return done


def _text(role: object) -> str:
    return yaml.safe_dump(role, sort_keys=False, allow_unicode=True, width=1000)
