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
from llamarig.protocol.jobs import Download, Job, PeerOffer
from llamarig.protocol.pins import ModelPin

LOGIN_SECONDS = 10
LOCK_SECONDS = 60


class Peers:
    """The hosts that may have what these jobs download. They are only read, so another task may be running on them."""

    def __init__(self, session: Session, jobs: list[Job]) -> None:
        self._session = session
        self._candidates = {job.id: _candidates(session, job.work.pin) for job in jobs if _can_copy(session, job)}
        hosts = {host.name: host for peers in self._candidates.values() for host in peers}
        self._logins = {name: Background(_log_in, host) for name, host in hosts.items()}
        self._deadline = time.monotonic() + LOGIN_SECONDS

    def close(self) -> None:
        for login in self._logins.values():
            if login.ends_within(0) and (peer := login.result()):
                peer.close()

    @contextlib.contextmanager
    def offer_for(self, job: Job) -> Iterator[PeerOffer | None]:
        """Yields a peer's offer, if any. Start the job inside: hosts take turns, so each finds the earlier download."""
        contacts = {host: peer for host in self._names(job) if (peer := self._contact(host))}
        if not contacts:
            yield None
            return
        with _download_lock(job.work.pin):
            offers = (self._request_offer(name, peer, job.work.pin) for name, peer in contacts.items())
            yield next((offer for offer in offers if offer), None)

    def _names(self, job: Job) -> list[str]:
        return [host.name for host in self._candidates.get(job.id, [])]

    def _contact(self, name: str) -> Contact | None:
        login = self._logins[name]
        return login.result() if login.ends_within(max(0, self._deadline - time.monotonic())) else None

    def _request_offer(self, name: str, peer: Contact, pin: ModelPin) -> PeerOffer | None:
        if not peer.agent:
            return None
        peer_address = self._session.lab.project.variables(name).rig_address or peer.link.address
        # If the receiver is this machine, it has no other address here, and reaches the peer as we do.
        addresses = [_resolved(self._session.address), _resolved(peer_address)]
        near_address = next((address for address in addresses if not _is_loopback(address)), addresses[0])
        with contextlib.suppress(RigError):
            return remote.operations(peer.agent).offer_model(name, pin, near_address)
        return None


def _can_copy(session: Session, job: Job) -> bool:
    if not isinstance(job.work, Download) or job.work.pin.is_sent or not session.host.variables.rig_lending:
        return False
    is_running = any(other.id == job.id and other.running for other in session.facts.jobs)
    return not is_running and not session.facts.has(job.work.pin)


def _candidates(session: Session, pin: ModelPin) -> list[Host]:
    """Returns the hosts that run the model, and then those that name its repository."""
    project = session.lab.project
    hosts = []
    for name in project.hosts_in_use:
        with contextlib.suppress(RigError):  # a task on that host reports the error
            host = project.host(name)
            repos = [ref.repo.lower() for service in host.services.values() for ref in service.models.values()]
            may_have_it = _runs(project, name, pin) or pin.repo.lower() in repos
            if may_have_it and host.variables.rig_lending and name != session.host.name:
                hosts.append(host)
    return sorted(hosts, key=lambda host: not _runs(project, host.name, pin))


def _runs(project: Project, host: str, pin: ModelPin) -> bool:
    locked = project.lock.services(host).values()
    return any(model.content == pin.content for service in locked for model in service.pins.models.values())


class _SilentPrompter:
    """Answers no to every prompt. The task is about another host, so a peer gets no password or host key prompt."""

    def warn(self, text: str) -> None:
        pass

    def confirm(self, question: str) -> bool:
        return False

    def secret(self, question: str) -> str | None:
        return None


def _log_in(host: Host) -> Contact | None:
    with contextlib.suppress(RigError):
        return contact.connect(host, _SilentPrompter())
    return None


@contextlib.contextmanager
def _download_lock(pin: ModelPin) -> Iterator[None]:
    """Locks a model among all tasks on this machine. A suspended task or an unwritable cache blocks nobody for long."""
    lock = files.cache_folder() / "downloads" / f"{pin.content}.lock"
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            commands.wait_until(lambda: stack.enter_context(files.locked(lock, wait=False)), LOCK_SECONDS, every=0.1)
        yield


def _resolved(name: str) -> str:
    """Resolves a host name here, since the peer may not know it. Behind a jump host, only the peer may know it."""
    with contextlib.suppress(OSError):
        return socket.gethostbyname(name)
    return name


def _is_loopback(address: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return False
