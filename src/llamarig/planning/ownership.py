"""Which of a host's services this checkout may change or remove. Silence is no order to delete."""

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
    of_the_host = host.variables.model_dump(include=HOST_KEYS, exclude_defaults=True)
    return Source(inputs.digest(entry, of_the_host), checkout.name, host.name)


def knows(name: str, record: Record, host: Host, checkout: Checkout) -> bool:
    """Whether this checkout has seen what the service was last deployed from."""
    return checkout.takes_over or has_deployed(name, record, host, checkout) or _says_the_same(name, record, host)


def has_deployed(name: str, record: Record, host: Host, checkout: Checkout) -> bool:
    """Itself, or in a checkout whose lock file it has."""
    if record.source:
        is_ours = (record.source.checkout, record.source.host) == (checkout.name, host.name)
        return is_ours or checkout.seen.sources.get(name) == record.source.salted
    deploys = [generation.number for generation in record.generations if generation.reason == "deploy"]
    return name in checkout.locked and checkout.locked[name].generation >= max(deploys, default=0)


def strangers(probed: ProbedHost) -> dict[str, str]:
    """The services that it does not know as they are, each with who deployed it."""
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


def left_alone(name: str, who: str) -> str:
    return f"{name} is left alone: {who} deployed it, and this checkout does not know of it. {ADVICE}"


def dropped(probed: ProbedHost) -> list[str]:
    unknown = strangers(probed)
    return [name for name in probed.facts.state.services if name not in probed.host.names and name not in unknown]


def refusals(probed: ProbedHost, only: str) -> list[RigError]:
    """Why a deploy of that service, or of all, must not begin."""
    found: list[RigError] = []
    if encrypted := newly_encrypted(probed.host, probed.checkout):
        found.append(encrypted)
    for name in dropped(probed):
        if only in ("", name) and (doubt := _doubt_of_removal(name, probed)):
            found.append(doubt)
    for name, who in strangers(probed).items():
        if only in ("", name) and name in probed.host.names:
            found.append(
                RigError(f"{who} has deployed {name} from an inventory that this checkout has not seen.", ADVICE)
            )
    return found


def newly_encrypted(host: Host, checkout: Checkout) -> InputError | None:
    files = [file for file in host.coverage.encrypted if file in checkout.seen.files]
    if not files or checkout.takes_over:
        return None
    return InputError(
        f"{files[0]} held settings of {host.name} and is now encrypted.",
        f"{OPEN_THE_VAULT} If it has none any more, deploy once with --take-over.",
    )


def former_root(probed: ProbedHost) -> str:
    """The rig_root that this host had before the inventory changed it, if that still has its services."""
    host, checkout = probed.host, probed.checkout
    ports = {service.port for service in host.services.values()}
    for root, state in probed.facts.other_rigs.items():
        records = state.services
        ours = all(has_deployed(name, record, host, checkout) for name, record in records.items())
        # A copy of the project that is to be a second lab has the same lock file, but ports of its own.
        itself = all(record.source and record.source.checkout == checkout.name for record in records.values())
        in_the_way = any(record.current.spec.port in ports for record in records.values())
        if ours and state.watchdog.host in ("", host.name) and (itself or in_the_way):
            return root
    return ""


def move_step(former: str, root: str) -> str:
    return f"move from {former} to {root}, with the models, keys, history and usage"


def predecessors(probed: ProbedHost) -> dict[str, str]:
    """The new names of dropped services, each with the former one."""
    records = probed.facts.state.services
    found: dict[str, str] = {}
    new = [service for name, service in probed.host.services.items() if name not in records]
    for is_alike in (_has_the_entry_of, _has_the_port_and_model_of):
        for service in new:
            former = [name for name in dropped(probed) if name not in found.values()]
            alike = [name for name in former if is_alike(service, records[name], probed)]
            if alike and service.name not in found:
                found[service.name] = alike[0]
    return found


def records_by_new_name(probed: ProbedHost) -> dict[str, Record]:
    """The host's records, and those that a service which is not deployed yet will carry on."""
    records = probed.facts.state.services
    inherited = {}
    for name, former in predecessors(probed).items():
        service = probed.host.services[name]
        record = records[former]
        held = record.held_inputs == dataclasses.replace(service, name=former).inputs
        inherited[name] = dataclasses.replace(record, held_inputs=service.inputs if held else "")
    return probed.facts.state.restored | inherited | records


def _says_the_same(name: str, record: Record, host: Host) -> bool:
    if name not in host.names:
        return False
    if record.source and migrations.has_comparable_source(record):
        return record.source.digest == source(name, host, Checkout()).digest
    service = host.services.get(name)
    if not service:  # the gateway, whose spec does not say what its entry was
        return True
    spec = record.current.spec
    return service.inputs in (spec.inputs, record.held_inputs) and host.gives_access_as(spec)


def _doubt_of_removal(name: str, probed: ProbedHost) -> InputError | None:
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
    if host.coverage.encrypted and not checkout.seen.files:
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
