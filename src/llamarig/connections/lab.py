"""What the sessions of one task share: the project, who is asking, and what has been looked up."""

import collections
import contextlib
import getpass
import importlib
import socket
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from llamarig.common.background import Background
from llamarig.common.errors import InputError, RigError, Unreachable, suggest
from llamarig.config.project import Project
from llamarig.config.services import Host
from llamarig.connections import contact
from llamarig.connections.contact import Contact
from llamarig.connections.link import Prompter
from llamarig.connections.lookups import Lookups, Memo
from llamarig.connections.sudo import NoSudo, Sudo

if TYPE_CHECKING:  # these are loaded while the hosts start their agents
    from llamarig.protocol.gateway import Inspection
    from llamarig.protocol.jobs import JobStatus
    from llamarig.protocol.operations import Operations

MAX_PARALLEL = 32  # hosts
SLOW_LOGIN_SECONDS = 1
# The other tasks use the host's own records, and must work even if the project's files are damaged.
READS_PINS = ("plan", "doctor", "fit", "init", "provision", "deploy", "page", "rebuild", "refresh", "tune")
# These take no service's entry from the inventory, so a missing secret or a refused flag does not block them.
USES_ONLY_HOST_RECORDS = (
    *("status", "why", "logs", "history", "usage", "connect", "alert", "key", "backup", "restore"),
    *("start", "stop", "restart", "pause", "switch", "cancel", "rollback", "prune", "destroy"),
)
WRITES_TO_PROJECT = ("deploy", "page", "rebuild", "refresh", "bench", "tune")


class Reporter(Prompter, Protocol):
    def ok(self, step: str) -> None: ...

    def changed(self, step: str) -> None: ...

    def failed(self, error: RigError) -> None: ...

    def note(self, text: str) -> None: ...

    def progress(self, title: str, status: "JobStatus") -> None: ...

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None: ...


class Lab:
    def __init__(
        self,
        project: Project,
        reporter: Callable[[str], Reporter],
        task: str,
        offline: bool = False,
        takes_over: bool = False,
    ) -> None:
        if project.lock.damage and task in READS_PINS:
            raise project.lock.damage
        if task in WRITES_TO_PROJECT:
            project.require_writable()
        project.is_lenient = task in USES_ONLY_HOST_RECORDS
        self.project = project
        self.reporter = reporter  # returns the reporter of a host
        self.task = task
        self.offline = offline
        self.takes_over = takes_over  # whether this inventory overrides what another checkout deployed
        self.user = f"{getpass.getuser()}@{socket.gethostname()}"
        self.lookups = Lookups()
        self.sudo = Memo[str, Sudo | NoSudo]()  # by host
        self._inspections: Memo[str, Inspection | RigError] = Memo()  # by the gateway's host
        # By model: held while one of its replicas changes.
        self.replica_locks: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
        # By host: held while its gateway is upgraded.
        self.gateway_locks: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
        self._early_contacts: dict[str, Background[Contact]] = {}

    def connect_early(self, hosts: list[Host]) -> None:
        """Begins to log in, so that the hosts start their agents while the controller loads the task's code."""
        if not all(host.is_local for host in hosts):
            importlib.import_module("llamarig.connections.ssh")  # first, or it would compete with that code
        for host in hosts[:MAX_PARALLEL]:
            self._early_contacts[host.name] = Background(contact.connect, host, self.reporter(host.name))

    def contact(self, host: Host) -> Contact:
        """Returns a connection to the host: the one that was begun early, or a new one."""
        early = self._early_contacts.pop(host.name, None)
        if self.task == "status" and not host.is_local and host.name not in self.project.gateways:
            early = early or Background(contact.connect, host, self.reporter(host.name))
            if not early.ends_within(SLOW_LOGIN_SECONDS):
                self._raise_if_off(host.name, early)
        return early.result() if early else contact.connect(host, self.reporter(host.name))

    def inspection(self, gateway: str, connected: "Operations | None" = None) -> "Inspection | RigError":
        """Returns what that host's gateway says of its routes. It is asked once in a task.

        `connected` is that host's agent, where the caller has a session there already.
        """
        from llamarig.connections import remote
        from llamarig.protocol.gateway import Inspection

        def ask() -> Inspection | RigError:
            try:
                if connected:
                    return connected.inspect_gateway()
                with contextlib.closing(contact.connect(self.project.host(gateway), self.reporter(gateway))) as opened:
                    return remote.operations(opened.agent).inspect_gateway() if opened.agent else Inspection()
            except RigError as error:
                return error

        return self._inspections.get(gateway, ask)

    def _raise_if_off(self, host: str, login: Background[Contact]) -> None:
        """Raises if a gateway says that the host is off before the login ends. That spares the wait for SSH to fail."""
        for gateway in self.project.gateways:
            inspecting = Background(self.inspection, gateway)
            while not (inspecting.ends_within(0.05) or login.ends_within(0)):
                pass
            if login.ends_within(0):
                return
            if not isinstance(inspection := inspecting.result(), RigError) and host in inspection.hosts_off:
                raise Unreachable(
                    f"{host} is off or cut off: it does not answer the gateway on {gateway}, nor SSH within a second.",
                    "Check that it is up.",
                )

    def select(self, pattern: str, service: str = "") -> list[Host]:
        """Returns the hosts that match. With a service, only those that have it, or had it at their last deploy."""
        if pattern in self.project.departed and self.task not in READS_PINS:
            return [self.project.departed_host(pattern)]
        hosts = self.project.hosts(pattern)
        if not service:
            return hosts
        if with_service := [host for host in hosts if service in host.names]:
            return with_service
        if locked := [host for host in hosts if service in self.project.lock.services(host.name)]:
            return locked
        if self.takes_over:
            return hosts
        names = {name for host in hosts for name in host.names}
        raise InputError(f"{pattern} has no service '{service}'.", suggest(service, names))
