"""An open link to one host, and its latest facts."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator

from llamarig.common.errors import InputError, RigError, suggest
from llamarig.config.hosts import DEFAULT_ROOT
from llamarig.config.services import Host
from llamarig.connections import bare, remote
from llamarig.connections.contact import Contact
from llamarig.connections.lab import Lab
from llamarig.connections.link import Link
from llamarig.planning import ownership, probe_request
from llamarig.planning.probed import Checkout, ProbedHost
from llamarig.protocol import migrations
from llamarig.protocol.facts import ANY_ADDRESS, Facts
from llamarig.protocol.foreign import ForeignServer
from llamarig.protocol.operations import Operations
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Record

EMERGENCIES = ("stop", "start", "restart", "pause", "rollback", "prune", "key", "cancel", "destroy")
MOVING = ("deploy", "page")  # after rig_root has changed, every other task goes to where the services still are


class Session:
    _contact: Contact

    def __init__(self, lab: Lab, host: Host, claim: bool = False) -> None:
        """Prepares a session. With a claim it may change the host, and no other controller may meanwhile."""
        self.lab = lab
        self.host = host
        self.say = lab.reporter(host.name)
        self._claim = f"{lab.user} is running `{lab.task}`" if claim else ""
        self._holds_claim = False
        self._facts: Facts | None = None  # None once an operation has changed them
        self.toolkit_errors: dict[str, str] = {}  # by root: nvcc's error, or ""
        self.new_root = ""  # the inventory's rig_root, where the services have yet to move there
        self.replaced: list[ForeignServer] = []  # by this task

    def __enter__(self) -> "Session":
        follows_services = not (self.new_root or (self._claim and self.lab.task in MOVING))
        probes_first = follows_services and self._locked_root not in ("", self.host.variables.rig_root)
        self._contact = self.lab.contact(self.host)
        try:
            if not self._contact.agent:
                self._facts = bare.facts(self.link, self.host.variables.rig_root)
                return self
            self._holds_claim = self.may_change and not probes_first  # a claim would make the new folder
            self._facts = self._probe()
            if follows_services and not self.records() and (former := ownership.former_root(self.probed)):
                self.new_root = self.facts.root
                variables = self.host.variables.model_copy(update={"rig_root": former})
                self.host = dataclasses.replace(self.host, variables=variables)
                self.reconnect()
            elif probes_first and self._claim:
                self._holds_claim = True
                self._facts = self._probe()
        except BaseException:
            self._contact.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._contact.close()

    def reconnect(self) -> None:
        """Logs in again, since only a new login sees a new group or a new Python."""
        self.__exit__()
        self.__enter__()

    @property
    def facts(self) -> Facts:
        """The host's facts. They are probed again once an operation has changed them."""
        if not self._facts:
            self._facts = self._probe()
        return self._facts

    def forget_facts(self) -> None:
        """Makes the next use of `facts` probe the host. Only a change from outside this session needs that."""
        self._facts = None

    @contextlib.contextmanager
    def without_claim(self) -> Iterator[None]:
        """Lets other tasks change the host during a long wait. The next use of `facts` takes the claim again."""
        self.ask.release_claim()
        self._holds_claim = False
        try:
            yield
        finally:
            self._holds_claim = True
            self.forget_facts()

    @property
    def may_change(self) -> bool:
        return bool(self._claim)

    @property
    def link(self) -> Link:
        return self._contact.link

    @property
    def ask(self) -> Operations:
        if not self._contact.agent:
            raise RigError(f"{self.host.name} has no python3.", "Run `provision` or `deploy`.")
        return remote.operations(self._contact.agent, self.forget_facts)

    @property
    def probed(self) -> ProbedHost:
        catalogue = self.lab.project.catalogue
        return ProbedHost(
            self.host,
            self.facts,
            catalogue.engines,
            catalogue.compose_template,
            self.toolkit_errors,
            self.checkout,
            self.replaced,
            bool(self.lab.project.gateways),
        )

    @property
    def checkout(self) -> Checkout:
        lab, lock = self.lab, self.lab.project.lock
        name = f"{lab.user}:{lab.project.root}"
        return Checkout(name, lock.services(self.host.name), lock.host_record(self.host.name), lab.takes_over)

    @property
    def address(self) -> str:
        return self.host.variables.rig_address or self.link.address

    @property
    def key_command(self) -> str:
        """Shell text that stands for the API key, so that the key itself is never printed."""
        read = ["head", "-n", "1", self.probed.names.key_file]
        destination = self.host.variables.ansible_host or self.host.name
        over_ssh = ["ssh", *self.host.ssh_options, destination, shlex.join(read)]
        return f"$({shlex.join(read if self.host.is_local else over_ssh)})"

    @property
    def _locked_root(self) -> str:
        """Returns the rig_root that it had when it was last deployed, if it was."""
        last_seen = self.lab.project.lock.host_record(self.host.name)
        return last_seen.connection_vars.get("rig_root", DEFAULT_ROOT) if last_seen.sources else ""

    def _probe(self) -> Facts:
        request = dataclasses.replace(
            probe_request.for_host(self.host),
            locked_root=self._locked_root,
            emergency=self.lab.task in EMERGENCIES,
            load=self.lab.task == "status",
        )
        facts = self.ask.probe(request, self._claim if self._holds_claim else "")
        if migrations.has_old_digests(facts.state):
            # Under each name that the host knows, so that a service which is being renamed keeps its hold.
            names = facts.state.services
            entries = [dataclasses.replace(entry, name=name) for entry in self.host.services.values() for name in names]
            new_by_old = {migrations.old_entry_digest(entry): entry.inputs for entry in entries}
            if migrations.replace_digests(facts.state, new_by_old) and self._holds_claim:
                self.ask.replace_digests(new_by_old)
        return facts

    def assume_moved(self) -> None:
        """Changes the facts, for a plan, to what they will be once a deploy has moved the host to its new rig_root."""
        if self.new_root:
            self.facts.state.mark_processes(self.facts.root)
            movable = self.facts.state.movable_engines()
            artefacts = [path for path in self.facts.artefacts if path.startswith("models/") or path in movable]
            self._facts = dataclasses.replace(self.facts, root=self.new_root, artefacts=artefacts, other_rigs={})

    def records(self, only: str = "") -> dict[str, Record]:
        """Returns the records of all deployed services, or of that one. Raises if it is not deployed."""
        records = self.facts.state.services
        if only and only not in records:
            if only in self.host.names:
                raise RigError(f"{only} is not deployed.", "Run `deploy`.")
            raise InputError(f"{self.host.name} has no service '{only}'.", suggest(only, records))
        return {only: records[only]} if only else records

    def url(self, spec: Spec) -> str:
        return spec.url_at(self.address if spec.bind in ANY_ADDRESS else spec.bind)
