"""One task's visit to a project's hosts."""

import collections
import getpass
import socket
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from llamarig.common.errors import InputError, RigError, suggest
from llamarig.config.project import Project
from llamarig.config.services import Host
from llamarig.connections.reporter import Reporter
from llamarig.connections.session import Session

T = TypeVar("T")
Outcomes = dict[str, T | RigError]  # by host

MAX_PARALLEL = 32
# The other tasks go by the host's own records, and must work whatever has become of the project's files.
READS_PINS = ("plan", "doctor", "fit", "init", "provision", "deploy", "rebuild", "refresh", "tune")
WRITES_TO_PROJECT = ("deploy", "rebuild", "refresh", "bench", "tune")


class Lab:
    def __init__(self, project: Project, reporter: Callable[[str], Reporter], task: str, offline: bool = False) -> None:
        self.project, self.reporter, self.task, self.offline = project, reporter, task, offline
        self.takes_over = False  # whether this inventory counts, whoever deployed what is on a host
        self.user = f"{getpass.getuser()}@{socket.gethostname()}"
        self._known: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = collections.defaultdict(threading.Lock)
        if project.lock.damage and task in READS_PINS:
            raise project.lock.damage
        if task in WRITES_TO_PROJECT:
            project.require_writable()

    def select(self, pattern: str, service: str = "") -> list[Host]:
        """With a service, the hosts that have it, or that had it when they were last deployed."""
        if pattern in self.project.departed and self.task not in READS_PINS:
            return [self.project.departed_host(pattern)]
        hosts = self.project.hosts(pattern)
        if not service or (having := [host for host in hosts if service in host.names]):
            return having if service else hosts
        if locked := [host for host in hosts if service in self.project.lock.services(host.name)]:
            return locked
        if self.takes_over:
            return hosts
        known = {name for host in hosts for name in host.names}
        raise InputError(f"{pattern} has no service '{service}'.", suggest(service, known))

    def lock(self, key: Hashable) -> threading.Lock:
        return self._locks[key]

    def once(self, key: Hashable, find: Callable[[], T]) -> T:
        """So that a branch which moves during a task is the same commit for every host."""
        with self.lock(key):
            if key not in self._known:
                self._known[key] = find()
            found: T = self._known[key]
            return found

    def knows(self, key: Hashable) -> bool:
        return key in self._known

    def visit(
        self,
        hosts: Sequence[Host],
        work: Callable[[Session], T],
        claim: bool = False,
        in_turn: bool = False,
        quiet: bool = False,
    ) -> Outcomes[T]:
        """Side by side unless `in_turn`. A host that fails is reported, and does not stop the rest."""
        outcomes: Outcomes[T] = {}
        waiting, crashes = collections.deque(hosts), []

        def one(host: Host) -> T | RigError:
            try:
                with Session(self, host, claim) as session:
                    return work(session)
            except RigError as error:
                if not quiet:
                    self.reporter(host.name).failed(error)
                return error

        def take_turns() -> None:
            while True:
                try:
                    host = waiting.popleft()
                except IndexError:
                    return
                try:
                    outcomes[host.name] = one(host)
                except Exception as error:
                    crashes.append(error)

        # Daemons, so that no exit waits for them. The hosts' jobs go on without the controller.
        threads = [threading.Thread(target=take_turns, daemon=True) for _ in hosts[: 1 if in_turn else MAX_PARALLEL]]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if crashes:
            raise crashes[0]
        return {host.name: outcomes[host.name] for host in hosts}
