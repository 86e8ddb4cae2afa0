"""A host's inventory entry and facts, from which every decision about it starts."""

import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llamarig.config.engines import Engine
from llamarig.config.lock import HostRecord, Locked
from llamarig.config.services import Host, Service
from llamarig.protocol.facts import Facts
from llamarig.protocol.foreign import ForeignServer
from llamarig.protocol.names import Names
from llamarig.protocol.spec import Spec

T = TypeVar("T")


@dataclass(frozen=True)
class Checkout:
    """This copy of the project, and what its lock file knows of the host."""

    name: str = ""  # user@machine:folder
    locked: dict[str, Locked] = field(default_factory=dict)
    host_record: HostRecord = field(default_factory=HostRecord)
    takes_over: bool = False  # --take-over: this inventory counts, whoever deployed the services


@dataclass(frozen=True)
class ProbedHost:
    host: Host
    facts: Facts
    engines: dict[str, Engine]  # the whole catalogue
    compose_template: str
    toolkit_errors: dict[str, str] = field(default_factory=dict)  # by root: nvcc's error, or '' if it compiled
    checkout: Checkout = field(default_factory=Checkout)
    replaced: list[ForeignServer] = field(default_factory=list)  # the foreign servers that are to be stopped
    lab_has_a_gateway: bool = False
    _results: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def cached(self, function: Callable[["ProbedHost"], T]) -> T:
        """Returns what the function makes of this host. It is called once, however many services ask."""
        if function not in self._results:
            self._results[function] = function(self)
        return typing.cast(T, self._results[function])

    @property
    def names(self) -> Names:
        return Names(self.facts.root)

    def unchanged(self, service: Service) -> Spec | None:
        """Returns the deployed spec, if the service's inputs have not changed since it was deployed."""
        serving = self.facts.state.serving(service.name)
        return serving if serving and serving.inputs == service.inputs else None

    def on_host(self, path: str) -> str:
        """Expands a leading ~/ to the home folder on the host."""
        return self.facts.home + path[1:] if path.startswith("~/") else path

    def under_root(self, path: str) -> str:
        return f"{self.facts.root}/{path}"
