"""The interchangeable ways to keep a server running."""

from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.runtimes.compose import Compose
from llamarig.agent.runtimes.process import Detached
from llamarig.agent.runtimes.systemd import Systemd
from llamarig.agent.store.rig import Rig
from llamarig.protocol.spec import Spec

_RUNTIMES: dict[str, type[Runtime]] = {"systemd": Systemd, "compose": Compose, "process": Detached}


def runtime_for(rig: Rig, spec: Spec) -> Runtime:
    return _RUNTIMES[spec.launch.runtime](rig, spec)
