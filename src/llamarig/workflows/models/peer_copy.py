"""Finds another host of the lab that has a model, or is fetching it, so that it crosses the internet once."""

import contextlib
import ipaddress
import socket
import time
from collections.abc import Iterator

from llamarig.common import commands, files
from llamarig.common.background import Background
from llamarig.common.errors import RigError
from llamarig.config.project import Project
from llamarig.config.services import Host
from llamarig.connections import contact, remote
from llamarig.connections.contact import Contact
from llamarig.connections.session import Session
from llamarig.protocol.jobs import Download, Job, Loan
from llamarig.protocol.pins import ModelPin

LOGIN_SECONDS = 10
TURN_SECONDS = 60


class Lenders:
    """The hosts that may have what these jobs download. They are only read, so a task of their own may be running."""

    def __init__(self, session: Session, jobs: list[Job]) -> None:
        self._session = session
        self._candidates = {job.id: _candidates(session, job.work.pin) for job in jobs if _could_borrow(session, job)}
        hosts = {host.name: host for found in self._candidates.values() for host in found}
        self._logins = {name: Background(_log_in, host) for name, host in hosts.items()}
        self._deadline = time.monotonic() + LOGIN_SECONDS

    def close(self) -> None:
        for login in self._logins.values():
            if login.ends_within(0) and (found := login.result()):
                found.close()

    @contextlib.contextmanager
    def loan_for(self, job: Job) -> Iterator[Loan | None]:
        """Start the job within it: hosts take turns, so that each finds the download of the one before."""
        contacts = {host: found for host in self._names(job) if (found := self._contact(host))}
        if not contacts:
            yield None
            return
        with _turn_for(job.work.pin):
            loans = (self._ask(name, found, job.work.pin) for name, found in contacts.items())
            yield next((loan for loan in loans if loan), None)

    def _names(self, job: Job) -> list[str]:
        return [host.name for host in self._candidates.get(job.id, [])]

    def _contact(self, name: str) -> Contact | None:
        login = self._logins[name]
        return login.result() if login.ends_within(max(0, self._deadline - time.monotonic())) else None

    def _ask(self, name: str, lender: Contact, pin: ModelPin) -> Loan | None:
        if not lender.agent:
            return None
        own_address = self._session.lab.project.variables(name).rig_address or lender.link.address
        # A borrower that is this machine has no other address here, and reaches the lender as we do.
        addresses = [_resolved(self._session.address), _resolved(own_address)]
        near = next((each for each in addresses if not _is_loopback(each)), addresses[0])
        with contextlib.suppress(RigError):
            return remote.operations(lender.agent).lend(name, pin, near)
        return None


def _could_borrow(session: Session, job: Job) -> bool:
    if not isinstance(job.work, Download) or job.work.pin.is_sent or not session.host.variables.rig_lending:
        return False
    is_running = any(each.id == job.id and each.running for each in session.facts.jobs)
    return not is_running and not session.facts.has(job.work.pin)


def _candidates(session: Session, pin: ModelPin) -> list[Host]:
    """Those that run the model, and then those that name its repository."""
    project = session.lab.project
    found = []
    for name in project.hosts_in_use:
        with contextlib.suppress(RigError):  # it is reported when that host's turn comes
            host = project.host(name)
            repos = [ref.repo.lower() for service in host.services.values() for ref in service.models.values()]
            may_have_it = _runs(project, name, pin) or pin.repo.lower() in repos
            if may_have_it and host.variables.rig_lending and name != session.host.name:
                found.append(host)
    return sorted(found, key=lambda host: not _runs(project, host.name, pin))


def _runs(project: Project, host: str, pin: ModelPin) -> bool:
    locked = project.lock.services(host).values()
    return any(each.content == pin.content for service in locked for each in service.pins.models.values())


class _NobodyToAsk:
    """The task is about another host, so this one gets no question for a password or about its key."""

    def warn(self, text: str) -> None:
        pass

    def confirm(self, question: str) -> bool:
        return False

    def secret(self, question: str) -> str | None:
        return None


def _log_in(host: Host) -> Contact | None:
    with contextlib.suppress(RigError):
        return contact.make(host, _NobodyToAsk())
    return None


@contextlib.contextmanager
def _turn_for(pin: ModelPin) -> Iterator[None]:
    """Among all tasks on this machine. One that is suspended, or a cache that cannot be written, holds nobody up."""
    lock = files.cache_folder() / "downloads" / f"{pin.content}.lock"
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            commands.wait_until(lambda: held.enter_context(files.locked(lock, wait=False)), TURN_SECONDS, every=0.1)
        yield


def _resolved(name: str) -> str:
    """Here, since the lender may not know the name. Behind a jump host, it may be alone in knowing it."""
    with contextlib.suppress(OSError):
        return socket.gethostbyname(name)
    return name


def _is_loopback(address: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return False
