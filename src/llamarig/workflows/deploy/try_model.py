"""try: serves one model in the memory that is free, for as long as the controller runs."""

import contextlib
import dataclasses
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from llamarig.common import files
from llamarig.common.errors import InputError, RigError
from llamarig.config import editing, entries
from llamarig.config.project import Project
from llamarig.config.services import Host, Service
from llamarig.connections.lab import Lab
from llamarig.connections.session import Session
from llamarig.planning import adhoc_model
from llamarig.planning.plan import Scope
from llamarig.protocol import service_control
from llamarig.protocol.facts import Facts
from llamarig.protocol.jobs import SERVING, HubAccess, Job, JobStatus, Tryout
from llamarig.protocol.pins import Pins
from llamarig.protocol.reports.gateway import Endpoint
from llamarig.protocol.spec import TRYOUT_PREFIX, Spec
from llamarig.workflows import jobs
from llamarig.workflows.deploy import apply, deploy, gather, resolve
from llamarig.workflows.deploy.gather import LookUp
from llamarig.workflows.models import adhoc

LATEST = "latest"  # as --ref: the head of the ref that the engine names


@dataclass(frozen=True)
class TryOptions:
    model: str  # as it was typed
    args: str = ""
    engine: str = ""
    keep: str = ""
    force: bool = False
    ref: str = ""  # of the engine


class TryoutSession(Session):
    """A session that, after `use_adhoc_host`, sees the host as one with no services and only its free memory."""

    _is_adhoc = False

    def use_adhoc_host(self, host: Host) -> None:
        self.host, self._is_adhoc = host, True
        self.forget_facts()

    def _probe(self) -> Facts:
        facts = super()._probe()
        self.ask.cancel_jobs_on_close()
        return adhoc_model.with_free_memory_only(facts) if self._is_adhoc else facts


@dataclass(frozen=True)
class RunningTryout:
    endpoint: Endpoint
    session: Session
    job: Job

    def wait(self) -> None:
        """Blocks until the server ends, and then raises with the cause."""
        while True:
            jobs.require(self.session.ask.follow([self.job.id], seconds=1)[self.job.id])


@contextlib.contextmanager
def serving(lab: Lab, host: Host, options: TryOptions) -> Iterator[RunningTryout]:
    project = lab.project
    entry = adhoc.entry_for(options.model, options.args, options.engine, project, host)
    if options.keep:
        _require_free_name(options.keep, entry, project, host)
    session = TryoutSession(lab, host, claim=True)
    with session:
        _require_ready_host(session)
        entry["port"] = adhoc_model.port_for(host, session.facts)
        service = adhoc_model.as_temporary(
            adhoc.service_for(f"{TRYOUT_PREFIX}{entry['port']}", entry, project, host), host
        )
        session.use_adhoc_host(adhoc_model.host_of(service, host))
        pinned = {service.name: _pins_at(session, service, options.ref)} if options.ref else {}
        plan = apply.prepare(session, gather.plan_host(session, Scope(force=options.force, starts=False), pinned))
        spec = adhoc_model.without_restarts(plan.services[service.name].spec)
        job = Job.create(Tryout(spec), f"try {options.model}", spec.name)
        status = _start(session, job)
        with session.without_claim():
            if options.keep:
                _keep(session, options.keep, entry, options.ref)
            deploy.print_access_hints(session, spec)
            yield RunningTryout(_endpoint(session, spec, status), session, job)


def _pins_at(session: Session, service: Service, ref: str) -> Pins:
    """Returns the pins with the engine at `ref`, instead of the engine that the host's services have."""
    request = gather.request_for(session, service, LookUp.MODELS)
    choice = request.choice
    if not choice.wanted or (choice.source == "archive" and ref != LATEST):
        raise InputError(f"The engine {choice.name} has no other versions to choose with --ref.", "Leave --ref out.")
    engine = resolve.engine(session, choice, "" if ref == LATEST else ref, must_be_current=True)
    if not engine:
        raise RigError(
            f"The host cannot look up {choice.wanted}.", "Run `try` without --ref once, which provisions it."
        )
    return dataclasses.replace(request.pins, engine=engine)


def _require_ready_host(session: Session) -> None:
    service_control.refuse_while_paused(session.facts.state)
    if fault := session.facts.state_fault:
        raise RigError(fault, "Run `deploy`, which mends it.")
    session.ask.repair_state()  # with no state file, the running server would be taken for a lost service


def _start(session: Session, job: Job) -> JobStatus:
    session.ask.submit(job, HubAccess())
    while True:
        status = jobs.require(session.ask.follow([job.id], jobs.POLL_SECONDS)[job.id])
        if status.phase == SERVING:
            break
        session.say.progress(job.title, status)
    for warning in status.warnings:
        session.say.warn(warning)
    return status


def _endpoint(session: Session, spec: Spec, status: JobStatus) -> Endpoint:
    figures = status.gates[spec.name].new
    key = session.key_command if spec.keyed else "none"
    return Endpoint(session.url(spec), spec.name, figures.slot_context if figures else None, key, task=spec.gate.kind)


def _require_free_name(name: str, entry: dict[str, Any], project: Project, host: Host) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise InputError(f"'{name}' cannot be a role's name.", "Give --keep only letters, digits and . _ -")
    if name in host.names or ("role" not in entry and name in project.catalogue.role_files):
        raise InputError(f"There is a role or a service {name} already.", "Give --keep another name.")
    adhoc.service_for(name, entry, project, host)
    project.require_writable()


def _keep(session: Session, name: str, entry: dict[str, Any], ref: str) -> None:
    """Saves the model as a role and a service. If a role was tried, the service names it instead of copying it."""
    project = session.lab.project
    if "role" not in entry:
        role = {key: value for key, value in entry.items() if key != "port"}
        if role["model"].startswith("./"):  # the path is relative to the role's folder
            role["model"] = f".{role['model']}"
        file = project.root / f"roles/{name}.yml"
        files.write_atomic(file, yaml.safe_dump(role, sort_keys=False, allow_unicode=True), 0o644)
        session.say.changed(f"write {file}")
        entry = {"role": name, "port": entry["port"]}
    try:
        inventory = entries.add_services(project, session.host.name, {name: entry})
    except InputError as error:  # the model is served all the same
        session.say.warn(f"{error} Under rig_services: `{name}: {editing.flow(entry)}`")
        return
    task = "deploy"
    if ref:  # `deploy` would take the engine that the host's services have
        task = shlex.join(["rebuild", "--service", name, *(["--ref", ref] if ref != LATEST else [])])
    session.say.changed(f"add {name} to {inventory}. Once this has ended, `{task}` keeps it running")
