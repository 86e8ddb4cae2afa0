"""Decides which services this checkout may change or remove. Being unlisted is not enough to remove one."""

import dataclasses

from llamarig.common.errors import InputError, RigError
from llamarig.config import inputs
from llamarig.config.services import Host, Service
from llamarig.planning.probed import Checkout, ProbedHost
from llamarig.protocol import migrations
from llamarig.protocol.spec import Kind
from llamarig.protocol.state import Record, Source

ADVICE = (
    "If this checkout is behind, pull its inventory and llamarig.lock. If it is another project, give it a rig_root "
    "of its own. If this inventory is to count all the same, add --take-over."
)
OPEN_THE_VAULT = (
    "llamarig could not open it: it needs `ansible-vault`, and the right password by vault_password_file or "
    "ask_vault_pass in ansible.cfg."
)
HOST_KEYS = {
    *("rig_runtime", "rig_backend", "rig_alerts", "rig_metrics"),
    *("rig_min_available_mib", "rig_min_free_disk_mib", "rig_power_limit"),
}


def source(name: str, host: Host, checkout: Checkout) -> Source:
    """Returns the record of what this inventory says about a service or the gateway, and about its host."""
    entry: object = host.variables.rig_gateway
    if service := host.services.get(name):
        checks = [service.health, service.gate, service.own_check]
        entry = [service.inputs, checks, service.aliases, service.demand, host.bind, host.keyed]
    host_settings = host.variables.model_dump(include=HOST_KEYS, exclude_defaults=True)
    return Source(inputs.digest(entry, host_settings), checkout.name, host.name)


def knows(name: str, record: Record, host: Host, checkout: Checkout) -> bool:
    """Returns whether this checkout has seen the inventory that the service was last deployed from."""
    return checkout.takes_over or has_deployed(name, record, host, checkout) or _matches_inventory(name, record, host)


def has_deployed(name: str, record: Record, host: Host, checkout: Checkout) -> bool:
    """Returns whether the service was deployed by this checkout, or by one whose lock file it has."""
    if record.source:
        is_ours = (record.source.checkout, record.source.host) == (checkout.name, host.name)
        return is_ours or checkout.host_record.sources.get(name) == record.source.salted
    deploys = [generation.number for generation in record.generations if generation.reason == "deploy"]
    return name in checkout.locked and checkout.locked[name].generation >= max(deploys, default=0)


def unknown_services(probed: ProbedHost) -> dict[str, str]:
    """Returns the services whose current version this checkout does not know, each with who deployed it."""
    return {
        name: deployer(record)
        for name, record in probed.facts.state.services.items()
        if not knows(name, record, probed.host, probed.checkout)
    }


def deployer(record: Record) -> str:
    if record.source:
        return record.source.checkout
    deployers = [generation.by for generation in record.generations if generation.reason == "deploy"]
    return deployers[-1] if deployers else "someone unknown"


def left_alone(name: str, owner: str) -> str:
    return f"{name} is left alone: {owner} deployed it, and this checkout does not know of it. {ADVICE}"


def dropped(probed: ProbedHost) -> list[str]:
    """Returns the deployed services that this checkout knows, and that its inventory no longer lists."""
    unknown = unknown_services(probed)
    return [name for name in probed.facts.state.services if name not in probed.host.names and name not in unknown]


def refusals(probed: ProbedHost, only: str) -> list[RigError]:
    """Returns the errors that keep a deploy of that service, or of all, from beginning."""
    errors: list[RigError] = []
    if encrypted := newly_encrypted(probed.host, probed.checkout):
        errors.append(encrypted)
    for name in dropped(probed):
        if only in ("", name) and (error := _removal_error(name, probed)):
            errors.append(error)
    for name, owner in unknown_services(probed).items():
        if only in ("", name) and name in probed.host.names:
            errors.append(
                RigError(f"{owner} has deployed {name} from an inventory that this checkout has not seen.", ADVICE)
            )
    return errors


def newly_encrypted(host: Host, checkout: Checkout) -> InputError | None:
    files = [file for file in host.coverage.encrypted if file in checkout.host_record.files]
    if not files or checkout.takes_over:
        return None
    return InputError(
        f"{files[0]} held settings of {host.name} and is now encrypted.",
        f"{OPEN_THE_VAULT} If it has none any more, deploy once with --take-over.",
    )


def former_root(probed: ProbedHost) -> str:
    """Returns the rig_root that the host had before the inventory changed it, if that still has its services."""
    host, checkout = probed.host, probed.checkout
    ports = {service.port for service in host.services.values()}
    for root, state in probed.facts.other_rigs.items():
        records = state.services
        is_known = all(has_deployed(name, record, host, checkout) for name, record in records.items())
        # A copy of the project that is to be a second lab has the same lock file, but ports of its own.
        same_checkout = all(record.source and record.source.checkout == checkout.name for record in records.values())
        ports_clash = any(record.current.spec.port in ports for record in records.values())
        if is_known and state.watchdog.host in ("", host.name) and (same_checkout or ports_clash):
            return root
    return ""


def move_step(former: str, root: str) -> str:
    return f"move from {former} to {root}, with the models, keys, history and usage"


def predecessors(probed: ProbedHost) -> dict[str, str]:
    """Finds the services that were renamed. Returns each new name with the dropped service's name."""
    records = probed.facts.state.services
    renamed: dict[str, str] = {}
    new = [service for name, service in probed.host.services.items() if name not in records]
    for is_alike in (_has_the_entry_of, _has_the_port_and_model_of):
        for service in new:
            former = [name for name in dropped(probed) if name not in renamed.values()]
            alike = [name for name in former if is_alike(service, records[name], probed)]
            if alike and service.name not in renamed:
                renamed[service.name] = alike[0]
    return renamed


def records_by_new_name(probed: ProbedHost) -> dict[str, Record]:
    """Returns the host's records, with those that a service which is not deployed yet will inherit."""
    records = probed.facts.state.services
    inherited = {}
    for name, former in predecessors(probed).items():
        service = probed.host.services[name]
        record = records[former]
        held = record.held_inputs == dataclasses.replace(service, name=former).inputs
        inherited[name] = dataclasses.replace(record, held_inputs=service.inputs if held else "")
    return probed.facts.state.restored | inherited | records


def _matches_inventory(name: str, record: Record, host: Host) -> bool:
    if name not in host.names:
        return False
    if record.source and migrations.has_comparable_source(record):
        return record.source.digest == source(name, host, Checkout()).digest
    service = host.services.get(name)
    if not service:  # the gateway, whose spec does not say what its entry was
        return True
    spec = record.current.spec
    return service.inputs in (spec.inputs, record.held_inputs) and host.has_same_access(spec)


def _removal_error(name: str, probed: ProbedHost) -> InputError | None:
    host, checkout = probed.host, probed.checkout
    kind = probed.facts.state.services[name].kind
    if checkout.takes_over or kind is Kind.RPC_WORKER:
        return None
    by_hand = f"To remove it: destroy --host {host.name} --service {name}"
    if difference := host.coverage.other_inventory:
        remedy = f"Name the right one with --inventory, or add --take-over if this one is to count. {by_hand}"
        return InputError(f"{name} is not in this inventory, and {difference}.", remedy)
    if where := host.coverage.unread.get(name):
        cause = f"{where}: {name} is not under rig_services, so it would be removed."
        return InputError(cause, f"Check the spelling and the indentation there. {by_hand}")
    if host.coverage.encrypted and not checkout.host_record.files:
        cause = f"{name} may be listed in {host.coverage.encrypted[0]}, which is encrypted."
        return InputError(cause, f"{OPEN_THE_VAULT} {by_hand}")
    if not host.coverage.lists_services and kind is not Kind.GATEWAY:
        cause = f"{host.name} runs {name}, and its inventory entry has no rig_services."
        return InputError(cause, "Check that key's spelling. To remove every service, write `rig_services: {}`.")
    return None


def _has_the_entry_of(service: Service, record: Record, _: ProbedHost) -> bool:
    spec = record.current.spec
    return dataclasses.replace(service, name=spec.name).inputs in (spec.inputs, record.held_inputs)


def _has_the_port_and_model_of(service: Service, record: Record, probed: ProbedHost) -> bool:
    spec = record.current.spec
    model = service.models.get("model")
    served = [*spec.launch.stamps, *(pin.wanted for pin in spec.pins.models.values())]
    return service.port in (spec.port, 0) and probed.on_host(str(model)) in served
