"""The interchangeable ways to keep a server running."""

from llamarig.host.rig import Rig
from llamarig.host.runtimes.base import Runtime
from llamarig.host.runtimes.compose import Compose
from llamarig.host.runtimes.process import Detached
from llamarig.host.runtimes.systemd import Systemd
from llamarig.protocol.spec import Spec

_RUNTIMES: dict[str, type[Runtime]] = {"systemd": Systemd, "compose": Compose, "process": Detached}


def of(rig: Rig, spec: Spec) -> Runtime:
    return _RUNTIMES[spec.launch.runtime](rig, spec)
