"""init: a new project folder, and the roles that would suit a machine."""

import dataclasses
import json
from pathlib import Path

from llamarig.common import files
from llamarig.common.errors import InputError, NoSuchRepository, RigError
from llamarig.config import merging, schema
from llamarig.config.ansible import sources
from llamarig.config.roles import Entry
from llamarig.config.services import Host
from llamarig.connections.session import Session
from llamarig.planning.fit import sizing
from llamarig.planning.service import known_bad
from llamarig.protocol.reports.setup import Proposal, Proposals
from llamarig.workflows.deploy import gather
from llamarig.workflows.deploy.gather import LookUp
from llamarig.workflows.measure import fit

EMPTY_INVENTORY = """\
# yaml-language-server: $schema=../schema/inventory.json
# A host is reached as `ssh NAME` reaches it. `llamarig init --host NAME` adds one, and proposes roles for it.
all:
  hosts:
"""
DEMO_HOST = """\
    local:
      ansible_connection: local
      rig_runtime: process
      rig_services:
        smollm2: {role: smollm2-135m, port: 18080}
"""
TASKS = """\
from llamarig.tasks import collection

# Write tasks of your own here, and list them, as in `collection(nightly)`.
namespace = collection()
"""


def create(root: Path, with_demo: bool) -> list[str]:
    """Writes a project's files, and returns what it did. Only schemas are replaced, to follow llamarig's version."""
    existing = sources.existing_for_init(root)
    root = existing.root if existing else root
    wanted = {}
    for name, content in schema.schemas().items():
        current = files.read(root / f"schema/{name}.json")
        if not current or schema.DIALECT["$comment"] in current:
            wanted[f"schema/{name}.json"] = json.dumps(content, indent=1) + "\n"
    if not existing or files.read(root / "inventory/hosts.yml") == EMPTY_INVENTORY:
        wanted["inventory/hosts.yml"] = EMPTY_INVENTORY + DEMO_HOST if with_demo else EMPTY_INVENTORY
    if not (root / "tasks.py").exists():
        wanted["tasks.py"] = TASKS
    messages = []
    if existing and not existing.is_default:
        messages.append(f"kept your inventory in {root}: {', '.join(existing.names)}")
    for name, text in wanted.items():
        if files.read(root / name) != text:
            files.write_atomic(root / name, text, 0o644)
            messages.append(f"wrote {name}")
    if "llamarig" not in files.read(root / "tasks.py"):
        messages.append(f"kept your tasks.py; for `invoke`, add this to it:\n{TASKS}")
    return messages


def proposals(session: Session) -> Proposals:
    """Returns which roles fit the host. Each role is planned as the host's only service."""
    catalogue, host, facts = session.lab.project.catalogue, session.host, session.facts
    roles = {}
    for name, file in catalogue.role_files.items():
        role = catalogue.role(name, str(file))
        layers = [(role, file.parent), (Entry(port=role.port or 8080), file.parent)]
        try:
            session.host = Host(host.name, host.variables, {name: merging.merge(name, name, layers, catalogue.resolve)})
            verdict = _verdict(session, name)
        except RigError as error:
            is_certain = isinstance(error, InputError) and not isinstance(error, NoSuchRepository)
            verdict = Proposal(False if is_certain else None, error.cause)
        finally:
            session.host = host
        roles[name] = dataclasses.replace(verdict, description=role.description or "")
    return Proposals(facts.cpu, facts.cores, facts.total_mib, facts.nvidia.gpus, facts.amd, roles)


def _verdict(session: Session, name: str) -> Proposal:
    service = session.host.services[name]
    planned = gather.plan_service(session, service, LookUp.NOTHING)
    if planned.spec.backend == "cpu" and planned.args.get("n-gpu-layers", "0") != "0":
        return Proposal(False, "It is meant for a GPU.")
    known_bad.check(planned, {}, session.probed)
    wanted = {name: gather.plan_service(session, service, LookUp.MODELS)}
    wanted, budget = sizing.fit_services(wanted, [name], gather.sizes_for(session, wanted), session.probed)
    if name not in budget.subjects:
        return Proposal(None, "It is not a llama-server.")
    known_bad.check(wanted[name], budget.subjects[name].headers, session.probed)
    figures = fit.figures(budget, name)
    return Proposal(figures.fits, figures.advice or "; ".join(figures.unknown))
