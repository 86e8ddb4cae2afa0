"""Tracks the lab's replicas, and decides which model takes a request and whether that may wait. No I/O."""

from collections.abc import Callable

from llamarig.agent.gateway import refusals
from llamarig.agent.gateway.keys import Person
from llamarig.agent.gateway.refusals import Refusal, Refused
from llamarig.agent.gateway.replicas import Host, LiveReplica
from llamarig.protocol.gateway import Registry, Settings
from llamarig.protocol.service_state import STATES, rank


class Router:
    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self.settings = settings
        self.clock = clock
        self.names: dict[str, str] = {}  # maps each name and alias to its model
        self.hosts: dict[str, Host] = {}
        self.replicas: dict[str, LiveReplica] = {}  # by ID
        self.models: dict[str, list[LiveReplica]] = {}

    def update(self, registry: Registry) -> None:
        """Applies the registry's routes. A host or replica that remains keeps its state."""
        self.settings = registry.settings or self.settings
        self.names = registry.names()
        self.hosts = {name: self.hosts.get(name) or Host(name, self.clock) for name in registry.hosts}
        for name, host in self.hosts.items():
            host.should_report = bool(registry.tokens.get(name))
        previous, self.replicas, self.models = self.replicas, {}, {}
        for name, registered in registry.registered():
            replica = previous.get(registered.id_on(name)) or LiveReplica(self.hosts[name], registered)
            replica.registered = registered
            replica.refresh()
            self.replicas[replica.id] = replica
            self.models.setdefault(replica.name, []).append(replica)

    def on_host(self, host: str) -> list[LiveReplica]:
        return [replica for replica in self.replicas.values() if replica.host.name == host]

    def model_for(self, person: Person, name: str) -> str:
        """Returns the model for a request's model name, which may be empty. Raises Refused."""
        if model := self.names.get(name):
            if not person.may_use(model, self.names):
                raise Refused(refusals.NOT_ALLOWED)
            return model
        default = self.names.get(self.settings.default_model)
        if default and person.may_use(default, self.names):
            return default
        if name or (self.settings.default_model and not default):
            raise Refused(refusals.UNKNOWN_MODEL)
        allowed = [model for model in self.models if person.may_use(model, self.names)]
        for candidates in ([model for model in allowed if self._status(model)], allowed):
            if len(candidates) == 1:
                return candidates[0]
        raise Refused(refusals.MISSING_MODEL)

    def list_models(self, person: Person) -> dict[str, object]:
        """Returns the entries of /v1/models, by name. The context is that of a model's smallest slot."""
        entries: dict[str, object] = {}
        for name, model in sorted(self.names.items()):
            if person.may_use(model, self.names) and (status := self._status(model)):
                contexts = [replica.latest.context for replica in self.models[model] if replica.state != "stopped"]
                meta = {"n_ctx": min(filter(None, contexts))} if any(contexts) else {}
                fixed = {"object": "model", "created": 0, "owned_by": "llamarig"}
                entries[name] = {"id": name, **fixed, "status": status, "meta": meta}
        return entries

    def refusal_for(self, model: str, is_read_only: bool, down_for: float | None) -> Refusal | None:
        """Returns the refusal, if any, for a request whose model is not serving, about to load, or being changed.

        `down_for` is None for a new request, which is refused if the model has been down for longer than `wait`.
        """
        if model not in self.models:
            return refusals.UNKNOWN_MODEL
        refusal, recovering = None, []
        for replica in self.models[model]:
            state, report = replica.state, replica.host.report_on(model)
            if state != "unreachable" and report and report.refusal:
                refusal = refusal or refusals.unavailable(report.refusal, report.retry_after)
            elif state == "unreachable" and replica.is_off:
                message = f"{model} is on {replica.host.name}, which is off or cannot be reached."
                refusal = refusal or refusals.unavailable(message, retry_after=30)
            elif replica.loads_on_request and is_read_only:
                return refusals.NOT_LOADED
            elif state != "stopped":
                recovering.append(replica)
        if not recovering:
            return refusal or refusals.STOPPED
        seconds = min(replica.seconds_down for replica in recovering) if down_for is None else down_for
        return (refusal or refusals.DOWN) if seconds > self.settings.wait else None

    def _status(self, model: str) -> dict[str, object] | None:
        """Returns the model's status as llama-server's own router words it, or None if it is stopped everywhere."""
        listed_as = STATES[min((replica.state for replica in self.models[model]), key=rank)].listed_as
        if listed_as == "failed":
            return {"value": "unloaded", "failed": True}
        return {"value": listed_as} if listed_as else None
