"""Foreign servers: the llama-servers on a host that llamarig did not start."""

from dataclasses import dataclass, field
from typing import Literal

from llamarig.common import wire

LLAMA_SERVE = "llama serve"  # the server in upstream's single binary, as a `program`
SERVE_COMMANDS = ("serve", "server")  # that binary takes either
USUAL_PORTS = (8080, 9931)  # of a server that names none: in images and older builds, and in today's mainline


@dataclass(frozen=True)
class Supervisor:
    """The unit or container that starts a foreign server at boot, and again when it ends."""

    kind: Literal["unit", "user unit", "container"]
    name: str
    owner: str = ""  # of a user unit

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


@dataclass(frozen=True)
class ForeignServer:
    """A foreign server, described without secrets. If it has no process, it is a unit that a boot would start."""

    program: str = "llama-server"
    supervisor: Supervisor | None = field(default=None, metadata=wire.stored_as("keeper"))
    bind: str = ""
    port: int = 0  # on the host; 0 where it is not known
    pids: list[int] = field(default_factory=list)  # its own, and then its descendants'
    user: str = ""
    memory_mib: int = 0
    is_hidden: bool = False  # only root may read how it was started

    def __str__(self) -> str:
        if self.supervisor and not self.pids:
            return f"{self.program} of {self.supervisor}"
        if self.supervisor:
            return f"{self.program} (PID {self.pids[0]}) of {self.supervisor}"
        return f"{self.program} (PID {self.pids[0]}) of the user {self.user}"

    @property
    def handle(self) -> str:
        """The name or PID that `deploy --replace` takes for this server."""
        return self.supervisor.name if self.supervisor else str(self.pids[0])

    @property
    def port_conflict(self) -> str:
        return f"Port {self.port} is held by {self}."

    @property
    def takeover_hint(self) -> str:
        return f"To take over from it: `deploy --replace {self.handle}`."

    @property
    def stop_step(self) -> str:
        """The text of the plan's step that stops this server."""
        return f"stop and disable {self.supervisor}" if self.supervisor else f"stop {self}"

    def holds(self, port: int) -> bool:
        return bool(self.pids) and self.port == port


@dataclass(frozen=True)
class Startup:
    """What happens to a foreign server's supervisor at a boot, and at a stop."""

    policy: str = ""  # `enabled`, or a container's restart policy; nothing where no boot starts it
    linked_file: str = ""  # of a unit that lies outside systemd's folders
    starters: list[str] = field(default_factory=list)  # what would start it though it is disabled
    is_transient: bool = False  # a stop deletes it


@dataclass(frozen=True)
class Container:
    name: str
    short_id: str
    image: str  # with its digest, where it came from a registry
    mounts: dict[str, str] = field(default_factory=dict)  # inside -> on the host
    published: dict[str, int] = field(default_factory=dict)  # the inner port -> the host's
    gpus: list[int] | None = None


@dataclass(frozen=True)
class ForeignLaunch:
    """How a foreign server was started. It holds secrets."""

    server: ForeignServer
    startup: Startup = field(default_factory=Startup)
    identity: str = ""  # of its process
    argv: list[str] = field(default_factory=list, repr=False)  # the first is its binary's whole path
    env: dict[str, str] = field(default_factory=dict, repr=False)  # only the variables that may affect a server
    keys: list[str] = field(default_factory=list, repr=False)
    folder: str = ""
    prefix: str = ""  # --api-prefix
    tls: bool = False
    container: Container | None = None
    is_contained: bool = False  # its paths are not the host's
    has_new_binary: bool = False  # the file was replaced after its start
    lost_files: list[str] = field(default_factory=list)  # it was started with them, and they are no longer there
    further_settings: list[str] = field(default_factory=list)  # of its unit or container, by name
    model_file: str = ""  # as the server reports it, if it has loaded no other file
    commit: str = ""  # of its build, as the server reports it


@dataclass(frozen=True)
class Replacement:
    old: ForeignLaunch
    successor: str = ""  # the service that takes its place, and must be as good


@dataclass(frozen=True)
class GitCheckout:
    folder: str
    url: str
    commit: str
    is_built_from: bool  # the server says so; else it is only what is checked out now


def sudoers_file(uid: int) -> str:
    """Returns the path of the sudo rules for a takeover. The name sorts last, since sudo's last matching rule wins."""
    return f"/etc/sudoers.d/zz-llamarig-replace-{uid}"
