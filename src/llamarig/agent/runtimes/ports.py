"""Checks that a service's port is free, and says who holds it if it is not."""

from llamarig.agent import runtimes
from llamarig.agent.runtimes import salvage
from llamarig.agent.runtimes.foreign import discovery, supervisors
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import sockets
from llamarig.agent.system.processes import Process
from llamarig.common import commands, files
from llamarig.common.errors import RigError
from llamarig.protocol.spec import TRYOUT_PREFIX, Spec
from llamarig.protocol.state import Wanted


def require_free(rig: Rig, spec: Spec) -> None:
    """Raises if the port is held. The answers of whatever holds it would pass for those of the new server."""
    if not commands.wait_until(lambda: not sockets.is_listening(spec.port, spec.bind), 2):
        raise held_error(rig, spec.name, spec.port)


def check_idle(rig: Rig, spec: Spec) -> RigError | None:
    """Returns an error if an unloaded model's port is held, unless by a service that would make way for it."""

    def would_make_way() -> bool:
        state = rig.state()
        on_demand = [state.services[name].current.spec for name in state.names(Wanted.ON_DEMAND)]
        return files.is_locked(rig.activation_lock) or any(
            other.port == spec.port and runtimes.runtime_for(rig, other).presence().process for other in on_demand
        )

    # The port is checked twice, since such a service may just have been unloaded.
    is_held = sockets.is_listening(spec.port, spec.bind) and not would_make_way()
    return held_error(rig, spec.name, spec.port) if is_held and sockets.is_listening(spec.port, spec.bind) else None


def held_error(rig: Rig, name: str, port: int) -> RigError:
    """Returns the error that names the holder: a service of llamarig's, a foreign server, or any other program."""
    held_by = f"Port {port} of {name} is held by"
    for service in salvage.on_port(port):
        if service.name.startswith(TRYOUT_PREFIX):
            return RigError(f"{held_by} a model that `try` serves.", "End that, or run `cancel`.")
        if (service.name, service.root) != (name, str(rig.root)):
            return RigError(
                f"{held_by} {service.name}, which llamarig runs under the rig_root {service.root}.",
                "Choose another port. Or give the host that rig_root, and run "
                f"`destroy --service {service.name} --take-over`.",
            )
    if foreign := discovery.holder_of(port):
        return RigError(f"{held_by} {foreign}.", f"{foreign.takeover_hint} Or choose another port.")
    holder = "another program"
    if owner := Process.find(sockets.owner(port)):
        supervisor = supervisors.supervisor_of(owner)
        holder = f"{owner.program} (PID {owner.pid})" + (f" of {supervisor}" if supervisor else "")
    return RigError(f"{held_by} {holder}.", "Choose another port, or end that program.")
