"""deploy --replace: services take over from servers that the user started."""

import shlex

from llamarig.common import files
from llamarig.common.errors import InputError, RigError
from llamarig.connections import sudo
from llamarig.connections.session import Session
from llamarig.planning import takeover
from llamarig.planning.plan import Plan
from llamarig.protocol.foreign import ForeignLaunch, Replacement, sudoers_file
from llamarig.workflows.deploy import foreign, provisioning

# sudo skips a file with a dot in its name, so a rule that it could not read never counts.
INSTALL_RULES = 'umask 227; cat > "$1.new" && visudo -cqf "$1.new" && exec mv -f "$1.new" "$1"; rm -f "$1.new"; exit 1'


def find(session: Session, names: list[str]) -> list[ForeignLaunch]:
    """Returns the named servers that are not replaced yet. Later plans count their ports and memory as free."""
    if not names:
        return []
    replaced = [old for old in foreign.find_by_name(session, names) if not takeover.is_retired(old)]
    for old in replaced:
        takeover.require_restartable(old, session.facts.user)
    session.replaced = [old.server for old in replaced]
    return replaced


def check(session: Session, replaced: list[ForeignLaunch], plan: Plan) -> list[str]:
    """Raises for what cannot work, and returns warnings. It changes nothing."""
    if not replaced:
        return []
    _keys_to_adopt(session, replaced, plan)
    return takeover.check(replaced, plan, session.probed)


def prepare(session: Session, names: list[str], plan: Plan) -> list[Replacement]:
    """Prepares the takeover just before the activation. It checks again, since a build may have taken an hour."""
    replaced = find(session, names)
    if not replaced:
        return []
    keys = _keys_to_adopt(session, replaced, plan)
    for warning in takeover.check(replaced, plan, session.probed):
        session.say.warn(warning)
    _install_sudo_rules(session, replaced)
    if keys:
        session.ask.add_api_keys(keys)
        session.say.changed("add the old server's key to the host's")
    return takeover.pair(replaced, plan)


def print_result(session: Session, names: list[str], replacements: list[Replacement]) -> None:
    if names and not replacements:
        session.say.ok(f"{', '.join(names)} is stopped and disabled")
    for replacement in replacements:
        session.say.changed(replacement.old.server.stop_step)
        if command := _restore_command(replacement.old):
            session.say.note(f"To go back to it, `stop` what has its port, and on the host: {command}")


def _keys_to_adopt(session: Session, replaced: list[ForeignLaunch], plan: Plan) -> list[str]:
    """Returns the old keys to add to the host's. Those open all its servers, so one that would open more is refused."""
    wanted = {}  # by service
    for old in replaced:
        if (spec := takeover.service_on_port(old.server, plan)) and spec.keyed:
            wanted[spec.name] = takeover.missing_keys(old, spec)
    keys = [key for missing in wanted.values() for key in missing]
    if not keys or session.ask.has_api_keys(keys):
        return []
    models = {name for name, service in session.host.services.items() if service.kind.serves_a_model}
    models |= {name for name, record in session.records().items() if record.current.spec.keyed}
    others = [name for name in sorted(models) if set(wanted.get(name, ())) != set(keys)]
    if not others:
        return keys
    if plan.scope.force:
        session.say.warn("The old server's key is not taken over, so its clients need the host's.")
        return []
    raise InputError(
        f"Clients would lose their key. It is not added by itself, since it would open {', '.join(others)} too.",
        f"To allow that: `key add --direct --stdin --host {session.host.name}`. "
        "For one service alone, give it LLAMA_API_KEY under `env`. To drop the key, add --force.",
    )


def _install_sudo_rules(session: Session, replaced: list[ForeignLaunch]) -> None:
    """Lets the host bring the old server back by itself, with nobody there to type a password."""
    if not (rules := session.ask.missing_sudo_rules(replaced)):
        return
    root = provisioning.find_sudo(session)
    if isinstance(root, sudo.NoSudo):
        raise RigError(f"Only root may stop {replaced[0].server}. {root.cause}", takeover.BY_HAND)
    file = sudoers_file(session.facts.uid)
    result = root.run(session.link, ["sh", "-c", INSTALL_RULES, "sh", file], rules)
    if not result.ok or session.ask.missing_sudo_rules(replaced):
        root.run(session.link, ["rm", "-f", file])
        raise RigError(
            f"sudo does not take the rules in {file}, so the host could not bring the old server back.",
            takeover.BY_HAND,
            files.last_lines(result.output, 10),
        )
    session.say.note(f"Until the takeover ends, {file} lets the host start and stop the old server by itself.")


def _restore_command(old: ForeignLaunch) -> str:
    supervisor = old.server.supervisor
    if not supervisor:
        return ""
    name = shlex.quote(supervisor.name)
    if supervisor.kind == "container":
        return f"docker update --restart {old.startup.policy or 'no'} {name} && docker start {name}"
    manager = "systemctl --user" if supervisor.kind == "user unit" else "sudo systemctl"
    return f"{manager} enable --now {name}" if old.startup.policy else f"{manager} start {name}"
