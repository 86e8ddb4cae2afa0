"""Writes imported roles into a project, and makes services of them."""

import re
from pathlib import Path
from typing import Any

import yaml

from llamarig import importer
from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import entries, yamlfile
from llamarig.config.catalogue import Catalogue
from llamarig.config.project import Project
from llamarig.config.roles import Role
from llamarig.config.services import Host
from llamarig.config.validation import validate
from llamarig.importer import services
from llamarig.importer.records import Imported

FIRST_PORT = 8080


def read(data: bytes, source: str, root: Path | None, name: str) -> Imported:
    return checked(importer.read(yamlfile.decode(data, source), source, Catalogue(root).engines), source, name)


def checked(imported: Imported, source: str, name: str) -> Imported:
    """With its one role under that name, if one is given."""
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
            imported.launches = {name: imported.launches[former]}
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
    shares = host.named_ports
    new: dict[str, dict[str, object]] = {}
    done = []
    for name, entry in services.entries_for(imported).items():
        if name in host.services:
            done.append(f"{host.name} has a service {name} already, which is left as it is")
            continue
        role, share = imported.roles[entry["role"]], entry.get("share", "")
        _require_the_same_load(host, share, role)
        port = role.get("port", FIRST_PORT)
        while port in shares and not (share and shares[port] == share):
            port += 1
        shares[port] = share
        new[name] = {"role": entry["role"], "port": port} | entry
    if new:
        file = entries.add_services(project, host.name, new)
        done += [f"added {name} to {host.name}, on port {entry['port']}, in {file}" for name, entry in new.items()]
    return done


def _require_the_same_load(host: Host, share: str, role: dict[str, object]) -> None:
    for service in host.services.values():
        if share and service.share == share and bool(service.demand) != ("load" in role):
            raise InputError(
                f"{service.name} on {host.name} has the share {share} already, with another `load`.",
                "Give it another share, and import again.",
            )


def advice(project: Project, imported: Imported, host: str) -> list[str]:
    """What is left for the user to do."""
    found = []
    if any("load" in role for role in imported.roles.values()) and not project.gateways:
        found.append("A gateway is needed to load models on demand. Give a host `rig_gateway: {port: 8000}`.")
    if not host and any(len(entry) > 1 for entry in services.entries_for(imported).values()):
        found.append("Shares and aliases belong to services. Import again with --host to keep them.")
    return found


class _Verbatim(str):
    """A variable's value whose braces are not to be taken for Jinja."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(_Verbatim, lambda dumper, text: dumper.represent_scalar(yamlfile.UNSAFE_TAG, str(text)))


def _text(role: dict[str, Any]) -> str:
    if "env" in role:
        env = {name: _Verbatim(value) if re.search(r"\{[{%]", value) else value for name, value in role["env"].items()}
        role = role | {"env": env}
    return yaml.dump(role, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
