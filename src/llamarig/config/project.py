"""A project folder, and its hosts with their services worked out."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path

from llamarig.common import files
from llamarig.common.errors import InputError, suggest
from llamarig.config import coverage, environment, merging, yamlfile
from llamarig.config.ansible import settings, sources
from llamarig.config.ansible.vault import Vault
from llamarig.config.catalogue import Catalogue
from llamarig.config.host_variables import HostVariables
from llamarig.config.hosts import Variables
from llamarig.config.inventory import Inventory
from llamarig.config.lock import Lock
from llamarig.config.roles import Entry, Role
from llamarig.config.services import Host, Service, worker_name
from llamarig.config.validation import validate
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.spec import Gate


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        if not (inventory_sources := sources.find(root)):
            raise _no_inventory(root)
        self.settings = settings.Settings(root)
        self.inventory = Inventory(inventory_sources, Vault(root, self.settings))
        self.catalogue = Catalogue(root)
        self.lock = Lock(root / "llamarig.lock")
        self.is_lenient = False  # if set, entries that cannot be read are left out of a host
        self._hosts: dict[str, Host] = {}
        self._variables: dict[str, HostVariables] = {}

    @staticmethod
    def find(start: Path) -> "Project":
        if not (root := sources.find_root(start)):
            raise _no_inventory(start)
        return Project(root)

    def require_writable(self) -> None:
        try:
            files.require_writable(self.root)
        except OSError as error:
            raise InputError(
                f"llamarig cannot write to the project {self.root}: {error.strerror}. No host was changed.",
                "Make it writable, or work in a copy of it.",
            ) from None

    def hosts(self, pattern: str) -> list[Host]:
        return [self.host(name) for name in self.host_names(pattern)]

    def host_names(self, pattern: str) -> list[str]:
        """Returns the names of the pattern's hosts, without other tools' hosts unless they are named."""
        listed = self.inventory.select(pattern)
        named = {name.strip() for name in pattern.split(",")}
        selected = [name for name in listed if name in named or self._variables_of(name).is_in_use]
        found = self.inventory.sources
        is_shared = not found.is_default or (found.root / settings.FILE).exists()
        if is_shared and selected:
            return selected
        if not found.is_default and "all" in named and len(listed) > 1:
            raise InputError(
                f"No host in {', '.join(found.names)} has rig_services yet.",
                "Name a host or a group. `init --host NAME` proposes services for one.",
            )
        # In an inventory of llamarig's own, a host without services is still waiting for them.
        return [name for name in listed if name in selected or self._variables_of(name).can_be_reached] or listed

    @property
    def hosts_in_use(self) -> list[str]:
        return [name for name in self.inventory.hosts if self._variables_of(name).is_in_use]

    def host(self, name: str) -> Host:
        if name not in self._hosts:
            reader = self._variables_of(name)
            variables = reader.checked
            services = self._own_services(name)
            with reader.reading("rig_rpc"):
                services |= self._workers_on(name)
            covered = coverage.of_host(name, self.inventory, reader.expanded, self.lock.host_record(name))
            host = Host(name, variables, services, covered, reader.passwords, reader.unreadable)
            with reader.reading("rig_services"):
                host.check_ports()
                host.check_shares()
            self._hosts[name] = host
        return self._hosts[name]

    @property
    def departed(self) -> list[str]:
        """The hosts that were deployed, and have left the inventory without being destroyed."""
        return [name for name in self.former_hosts if not self.lock.host_record(name).destroyed]

    @property
    def former_hosts(self) -> list[str]:
        """The hosts in the lock file that this inventory does not list, and that are not another inventory's."""
        unlisted = [name for name in self.lock.hosts if name not in self.inventory.hosts]
        return [
            name
            for name in unlisted
            if not coverage.is_of_another_inventory(self.inventory, self.lock.host_record(name))
        ]

    def new_host(self, name: str, login: dict[str, str]) -> Host:
        """Returns a host as it will be reached once the inventory lists it with these login variables."""
        reader = self._variables_of(name)
        return Host(name, reader.as_new(login), {}, passwords=reader.passwords)

    def departed_host(self, name: str) -> Host:
        reader = self._variables_of(name)
        return Host(name, reader.as_locked(), {}, passwords=reader.passwords)

    def variables(self, name: str) -> Variables:
        """Returns a host's variables. Another tool's host has none until a task goes there, so none can be wrong."""
        reader = self._variables_of(name)
        return reader.checked if reader.is_in_use or name in self._hosts else Variables()

    def service(self, host: str, name: str, where: str, entry: Entry, secret_names: Iterable[str] = ()) -> Service:
        """Returns the service that an entry makes of its role, with the role's `env` expanded for that host."""
        layers: list[tuple[Role, Path]] = [(entry, self.root)]
        secret = set(secret_names)
        if entry.role:
            role_env = self.catalogue.environment(entry.role, where)
            env = environment.expand(role_env, "env", self._variables_of(host).templates, overridden=entry.env)
            layers.insert(0, (self._role_with(env, entry.role, where), self.catalogue.role_files[entry.role].parent))
            secret |= environment.secret_names(env)
        service = merging.merge(name, where, layers, self.catalogue.resolve)
        return dataclasses.replace(service, secret_names=frozenset(secret))

    @functools.cached_property
    def gateways(self) -> list[str]:
        return [name for name in self.inventory.hosts if self._variables_of(name).has_gateway]

    @property
    def gateways_in_use(self) -> list[str]:
        """Returns the gateways, with any that the inventory has dropped and that no deploy has removed yet."""
        deployed = [name for name in self.inventory.hosts if GATEWAY in self.lock.services(name)]
        return [
            *self.gateways,
            *(name for name in deployed if name not in self.gateways and not self.lock.host_record(name).destroyed),
        ]

    def _variables_of(self, name: str) -> HostVariables:
        if name not in self._variables:
            self._variables[name] = HostVariables(name, self.inventory, self.lock, self.settings, self.is_lenient)
        return self._variables[name]

    def _own_services(self, name: str) -> dict[str, Service]:
        reader = self._variables_of(name)
        services = {}
        for key, written in (reader.expanded.get("rig_services") or {}).items():  # these keys know their lines
            entry = reader.checked.rig_services[key]
            where = yamlfile.where(key)
            with reader.reading(str(key)):
                service = self.service(name, str(key), where, entry, environment.secret_names(written.get("env")))
                workers = {worker: self._endpoint(worker, name, service) for worker in entry.rpc or ()}
                services[str(key)] = dataclasses.replace(service, rpc=workers)
        return services

    def _role_with(self, env: object, name: str, where: str) -> Role:
        checked = validate(Role, {"env": env}, f"the role {name}").env
        return self.catalogue.role(name, where).model_copy(update={"env": checked})

    def _rpc_clients(self, worker: str) -> list[tuple[str, str]]:
        """Returns each host and service that uses this RPC host. Each gets a worker of its own, on the next port."""
        clients = []
        for host in self.inventory.hosts:
            for name, entry in self.variables(host).rig_services.items():
                if entry.rpc and worker in entry.rpc:
                    clients.append((host, str(name)))
        return clients

    def _endpoint(self, worker: str, host: str, service: Service) -> str:
        others = set(self.inventory.hosts) - {host}
        if worker not in others:
            raise InputError(
                f"{service.where}: the RPC worker '{worker}' is not another host.", suggest(worker, others)
            )
        rpc = self.variables(worker).rig_rpc
        if not rpc or rpc.bind == "0.0.0.0" or ":" in rpc.bind:
            raise InputError(
                f"{service.where}: {worker} has no address for RPC, which has no authentication.",
                "Give it `rig_rpc: {bind: ADDRESS}`, with one IPv4 address on a network that you trust.",
            )
        return f"{rpc.bind}:{rpc.port + self._rpc_clients(worker).index((host, service.name))}"

    def _workers_on(self, name: str) -> dict[str, Service]:
        if not self.variables(name).rig_rpc:
            return {}
        workers = {}
        for host, client in self._rpc_clients(name):
            if not (main := self._own_services(host).get(client)):
                raise self._variables_of(host).unreadable[client]
            worker = Service(
                name=worker_name(host, client),
                port=int(main.rpc[name].rpartition(":")[2]),
                engines=main.engines,
                where=main.where,
                args={flag: value for flag, value in main.args.items() if flag.startswith("cache-type")},
                gate=Gate("port"),
                lent_to=(host, client),
            )
            workers[worker.name] = worker
        return workers


def _no_inventory(start: Path) -> InputError:
    return InputError(
        f"There is no inventory/hosts.yml in {start} or above it, and no inventory of Ansible's.",
        "Run `llamarig init` to make one here, or name yours with --inventory.",
    )
