"""Decides whether foreign servers can be replaced, by which services, and what their clients would notice."""

from llamarig.common.errors import InputError, RigError
from llamarig.planning.plan import Plan
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service.server import LLAMA_KEY_VARIABLE
from llamarig.protocol.facts import ANY_ADDRESS
from llamarig.protocol.foreign import ForeignLaunch, ForeignServer, Replacement
from llamarig.protocol.service_state import is_well
from llamarig.protocol.spec import Kind, Spec

BY_HAND = "Stop it yourself, and deploy without --replace."


def is_retired(old: ForeignLaunch) -> bool:
    return not old.server.pids and not old.startup.policy


def require_restartable(old: ForeignLaunch, user: str) -> None:
    """Raises unless the user may stop the foreign server, and the host could start it again."""
    server, supervisor = old.server, old.server.supervisor
    is_other_users = supervisor.kind == "user unit" and supervisor.owner != user if supervisor else server.user != user
    if is_other_users:
        raise InputError(
            f"{server} is not {user}'s to stop.", f"Give the host `ansible_user: {server.user}`. Or: {BY_HAND}"
        )
    if server.is_hidden:
        raise RigError(f"{server} can be read and stopped only by root, and {user} has no sudo here.", BY_HAND)
    if old.startup.is_transient or (not supervisor and (old.is_contained or old.has_new_binary)):
        raise InputError(f"{server} could not be started again, should ours fail.", BY_HAND)
    if old.lost_files:
        raise InputError(
            f"{server} could not be started again, should ours fail: {old.lost_files[0]} is gone.",
            f"Put that back. Or: {BY_HAND}",
        )


def pair(replaced: list[ForeignLaunch], plan: Plan) -> list[Replacement]:
    """Pairs each foreign server with the model that takes its port, or with the only model if it is alone too."""
    models = [plan.services[name].spec for name in plan.start if plan.services[name].spec.kind.serves_a_model]
    measurable = [old for old in replaced if old.server.pids and old.server.port and old.server.program != "llama-swap"]
    replacements = []
    for old in replaced:
        successors = [
            spec.name for spec in models if spec.port == old.server.port or len(models) == len(measurable) == 1
        ]
        is_compared = successors and old in measurable and not plan.scope.force
        replacements.append(Replacement(old, successors[0] if is_compared else ""))
    return replacements


def service_on_port(server: ForeignServer, plan: Plan) -> Spec | None:
    """Returns the service that the server's clients reach from now on."""
    specs = [planned.spec for name, planned in plan.services.items() if name not in plan.park]
    return next((spec for spec in specs if spec.port == server.port), None)


def missing_keys(old: ForeignLaunch, new: Spec) -> list[str]:
    """Returns the old server's keys that the new service does not have itself."""
    launch = new.launch
    own_keys = "" if launch.key_env else launch.secret_env.get(LLAMA_KEY_VARIABLE, "")
    return [key for key in old.keys if key not in own_keys.split(",")]


def check(replaced: list[ForeignLaunch], plan: Plan, probed: ProbedHost) -> list[str]:
    """Raises where clients are certain to be locked out, unless that is forced. Returns warnings."""
    statuses = probed.facts.services
    serving = [name for name in plan.services if name in statuses and is_well(statuses[name].state, on_demand=False)]
    if not (plan.start or serving):
        raise InputError(
            f"No service of {probed.host.name} would serve in place of {replaced[0].server}.",
            f"`import --host {probed.host.name} --running` makes one. If it is there, and stopped, `start` it.",
        )
    warnings = []
    for replacement in pair(replaced, plan):
        old = replacement.old
        new = service_on_port(old.server, plan)
        if new and new.kind.serves_a_model and (error := _client_breakage(old, new)):
            if not plan.scope.force:
                raise InputError(error.cause, f"{error.remedy} If that is what you want, add --force.")
            warnings.append(error.cause)
        warnings += _warnings(replacement, new)
    return warnings


def _client_breakage(old: ForeignLaunch, new: Spec) -> InputError | None:
    """Returns why the old server's clients would not get in as before."""
    server = old.server
    if server.pids and new.demand:
        return InputError(
            f"{new.name} loads on demand, which only the gateway can ask for, so the clients of {server} would find "
            f"port {server.port} closed.",
            f"Take `load: on_demand` from {new.name}, or give that port to rig_gateway.",
        )
    if server.pids and not server.is_hidden and (old.tls, old.prefix) != (new.tls, new.prefix):
        return InputError(
            f"{server} and {new.name} differ in TLS or api-prefix, so the URL that its clients use would fail.",
            f"Give {new.name} the same ssl-cert-file, ssl-key-file and api-prefix under args.",
        )
    return lockout(old, new.name, new.bind, new.keyed)


def lockout(old: ForeignLaunch, name: str, bind: str, keyed: bool) -> InputError | None:
    """Returns why a service with this address and need for a key would change access for the old clients."""
    server = old.server
    if not server.pids or server.is_hidden:
        return None
    if keyed and not old.keys:
        bind_hint = "" if server.bind in ANY_ADDRESS else f" and `rig_bind: {server.bind}`"
        return InputError(
            f"{server} asks for no key, and {name} would, so its clients would be refused.",
            f"To keep them, give the host `rig_api_key: false`{bind_hint}.",
        )
    if bind not in (*ANY_ADDRESS, server.bind):
        return InputError(
            f"{server} listens on {server.bind}, and {name} would on {bind} alone.",
            f"Give the host `rig_bind: {server.bind}`.",
        )
    if old.keys and not keyed:
        return InputError(f"{server} asks for a key, and {name} would not.", "Give the host `rig_api_key: true`.")
    return None


def _warnings(replacement: Replacement, new: Spec | None) -> list[str]:
    old, server = replacement.old, replacement.old.server
    warnings = []
    if server.pids and not new:
        warnings.append(f"No service takes port {server.port} over from {server}, so its clients need another address.")
    if server.pids and new and new.kind is Kind.GATEWAY:
        warnings.append(f"The gateway takes the port of {server}. Its clients need a key: `key add NAME --stdin`.")
    if server.pids and not replacement.successor:
        warnings.append(f"Nothing is compared with {server}.")
    if old.startup.starters:
        warnings.append(f"{', '.join(old.startup.starters)} may start {server.handle} again. Remove that yourself.")
    if not server.supervisor:
        warnings.append(f"If cron or a script starts {server} again, remove that yourself.")
    return warnings
