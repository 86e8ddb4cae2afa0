"""The steps that bring a host to what its inventory says. An empty plan means that there is nothing to do."""

from dataclasses import dataclass, field

from llamarig.planning import differences, ownership, supervision
from llamarig.planning.probed import ProbedHost
from llamarig.planning.provision.host import steps_for
from llamarig.planning.provision.step import Step
from llamarig.planning.service import access
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import Facts
from llamarig.protocol.jobs import Job
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.service_state import NEED_A_START
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Record


@dataclass(frozen=True)
class Scope:
    only: str = ""  # one service's name
    force: bool = False
    updating: bool = False
    strict: bool = True  # whether a missing file or a taken port is an error, and not only a warning
    starts: bool = True  # false where it only builds and downloads, which a taken port does not hinder
    compare: bool = False  # whether changed services must pass the gate for updates
    replace: list[str] = field(default_factory=list)  # foreign servers, as the user named them

    def covers(self, name: str) -> bool:
        return self.only in ("", name)

    def holds(self, record: Record, inputs: str) -> bool:
        """Returns whether a rollback keeps the service from being deployed with these inputs."""
        is_held = bool(record.held_inputs) and record.held_inputs == inputs
        return is_held and not (self.force or self.updating)


@dataclass
class Plan:
    services: dict[str, PlannedService]
    scope: Scope
    provision: list[Step] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    start: dict[str, str] = field(default_factory=dict)  # each with the reason
    park: list[str] = field(default_factory=list)  # changed, and to stay stopped
    check: list[str] = field(default_factory=list)  # the parked alternatives that meet the gate now
    evicted: list[str] = field(default_factory=list)  # unchanged, but restarted to make room for that check
    stop: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    adjust: list[str] = field(default_factory=list)  # changed in ways that need no restart
    held: list[str] = field(default_factory=list)  # kept as a rollback left them
    release: list[str] = field(default_factory=list)  # no longer held
    renamed: dict[str, str] = field(default_factory=dict)  # each with its former name
    supervisor: str = ""  # set if the watchdog must be started, or given new settings
    warnings: list[str] = field(default_factory=list)
    deferred: list[str] = field(default_factory=list)  # the services of `start` that wait for a pause to end

    @property
    def changing(self) -> list[PlannedService]:
        return [self.services[name] for name in (*self.start, *self.park)]

    @property
    def activates(self) -> bool:
        return bool(self.start or self.park or self.stop or self.remove)

    @property
    def is_empty(self) -> bool:
        return not self.steps(optional=False)

    def steps(self, optional: bool = True) -> list[str]:
        titles = [step.title for step in self.provision if optional or not step.optional]
        titles += [job.title for job in self.jobs]
        if self.supervisor:
            titles.append(f"run the watchdog, under {self.supervisor}")
        return [*titles, *self.activation_steps(), *self.record_steps()]

    def activation_steps(self) -> list[str]:
        titles = [f"remove {name}" for name in self.remove if name not in self.renamed.values()]
        titles += [f"rename {former} to {name}" for name, former in self.renamed.items()]
        titles += [f"stop {name}, as an alternative runs in its place" for name in self.stop]
        titles += [f"{self._start_title(name)}: {reason}" for name, reason in self.start.items()]
        titles += [f"restart {name}, to check an alternative in its place" for name in self.evicted]
        return titles + [f"{self._park_title(name)}, and leave it stopped" for name in self.park]

    def _start_title(self, name: str) -> str:
        if name in self.deferred:
            return f"make {name} ready, to start when the pause ends"
        return f"check {name}, to load it on demand" if self.services[name].spec.demand else f"start {name}"

    def _park_title(self, name: str) -> str:
        return f"check that {name} answers" if name in self.check else f"make {name} ready"

    def record_steps(self) -> list[str]:
        return [
            f"update the record of {name}, with no restart" for name in dict.fromkeys((*self.adjust, *self.release))
        ]


def compare(services: dict[str, PlannedService], probed: ProbedHost, scope: Scope) -> Plan:
    """Compares the planned services with the host as it is, and returns the plan."""
    plan = Plan(dict(services), scope)
    records = ownership.records_by_new_name(probed)
    waiting = waiting_alternatives(probed)
    for name in services:
        _apply_hold(plan, name, records.get(name), probed)
        _choose_action(plan, name, records.get(name), name in waiting, probed)
    plan.renamed = {name: former for name, former in ownership.predecessors(probed).items() if name in services}
    plan.remove = [name for name in ownership.dropped(probed) if scope.covers(name) or name in plan.renamed.values()]
    if probed.facts.state.pause:
        plan.deferred = [name for name in plan.start if name != GATEWAY]
    else:
        _check_alternatives(plan, probed.facts.state.services)
    jobs_by_id = {job.id: job for planned in plan.services.values() for job in planned.jobs}
    plan.jobs = list(jobs_by_id.values())
    plan.provision = steps_for(plan.services.values(), probed)
    plan.supervisor = _supervisor_to_set(plan, probed)
    return plan


def _apply_hold(plan: Plan, name: str, record: Record | None, probed: ProbedHost) -> None:
    """Keeps a held service as it is, or releases it. `record` is its own, or the one that it will inherit."""
    wanted = plan.services[name].spec
    if record and plan.scope.holds(record, wanted.inputs):
        plan.held.append(name)
        held = access.carried_over(record.current.spec, wanted, probed)
        # Not every engine can be moved to a new rig_root, so it may have to be made again.
        jobs = [job for job in plan.services[name].jobs if getattr(job.work, "artefact", None) in held.artefacts]
        plan.services[name] = PlannedService(held, jobs=jobs)
    elif record and record.held_inputs and name in probed.facts.state.services:
        plan.release.append(name)


def _choose_action(plan: Plan, name: str, record: Record | None, waits: bool, probed: ProbedHost) -> None:
    planned = plan.services[name]
    deployed = probed.facts.state.services.get(name)
    was_stopped = bool(record and record.stopped)
    stays_stopped = waits or (was_stopped and not _no_longer_waits(planned.spec, probed))
    if waits and deployed and not deployed.stopped:
        plan.stop.append(name)
    reason = _restart_reason(planned, probed.facts, stays_stopped)
    if reason and stays_stopped:
        plan.park.append(name)
    elif reason:
        plan.start[name] = reason
    elif record and planned.spec != record.current.spec:
        plan.adjust.append(name)


def waiting_alternatives(probed: ProbedHost) -> set[str]:
    """Returns the services that wait in each share: all but the one that runs, or else all but the first."""
    services = probed.host.services.values()
    records = ownership.records_by_new_name(probed)
    waiting: set[str] = set()
    for share in {service.share for service in services if service.share and not service.demand}:
        members = [service.name for service in services if service.share == share]
        running = [name for name in members if name in records and not records[name].stopped]
        chosen = running[0] if running else members[0]
        waiting |= set(members) - {chosen}
    return waiting


def _restart_reason(planned: PlannedService, facts: Facts, stays_stopped: bool) -> str:
    spec = planned.spec
    old = facts.state.serving(spec.name)
    status = facts.services.get(spec.name)
    if not old or not status:
        return "it is new"
    if (old.launch, old.bind, old.port, old.load) != (spec.launch, spec.bind, spec.port, spec.load):
        return ", ".join(differences.between(old, spec)) or "its address changed"
    if stays_stopped or status.state == "paused":
        return ""
    if status.state in NEED_A_START:
        return f"it is {status.state}"
    if facts.state.trial and spec.name in facts.state.trial.names:
        return "an activation of it has not finished"
    if planned.jobs:
        return "its files are gone or cut short"
    if status.downloads_changed:
        return "its model's files have changed"
    if status.state == "idle" and not status.definition:  # its next load writes the definition
        return ""
    return "its unit or Compose file was edited on the host" if status.definition != spec.launch.definition else ""


def _check_alternatives(plan: Plan, records: dict[str, Record]) -> None:
    """Plans to gate each changed alternative in place of the running one. A fully stopped share has no room."""
    leaving = (*plan.start, *plan.stop, *plan.remove)
    staying = {
        name: record.current.spec for name, record in records.items() if not record.stopped and name not in leaving
    }
    running = {spec.share for spec in staying.values()} | {plan.services[name].spec.share for name in plan.start}
    parked = [plan.services[name].spec for name in plan.park]
    plan.check = [spec.name for spec in parked if spec.share in running - {""} and not spec.demand]
    shares = {plan.services[name].spec.share for name in plan.check}
    plan.evicted = [name for name, spec in staying.items() if spec.share in shares]


def _no_longer_waits(spec: Spec, probed: ProbedHost) -> bool:
    """Returns whether a stopped service was only waiting for an alternative, and no longer has to."""
    state = probed.facts.state
    if spec.demand:
        return spec.name in state.services and bool(state.running_in_place_of(spec.name))
    return _is_alone_in_share(spec.name, probed)


def _is_alone_in_share(name: str, probed: ProbedHost) -> bool:
    """Returns whether the alternative that ran in this service's place has left the inventory."""
    service = probed.host.services.get(name)
    state = probed.facts.state
    left = set(ownership.dropped(probed)) - set(ownership.predecessors(probed).values())
    gone = [state.services[other] for other in left if not state.services[other].stopped]
    return bool(service and service.share and any(record.current.spec.share == service.share for record in gone))


def _supervisor_to_set(plan: Plan, probed: ProbedHost) -> str:
    specs = {name: record.current.spec for name, record in probed.facts.state.services.items()}
    specs |= {name: planned.spec for name, planned in plan.services.items()}
    wanted = supervision.supervisor(specs.values(), probed.facts)
    return wanted if specs and not supervision.is_current(probed, wanted) else ""
