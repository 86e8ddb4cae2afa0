"""What goes into the planning of one service, and what comes out."""

from dataclasses import dataclass, field

from llamarig.common.server_options import ServerOptions
from llamarig.config.flags import Args
from llamarig.config.services import Service
from llamarig.planning.engine import dialect, supply
from llamarig.planning.engine.selection import Choice
from llamarig.protocol.jobs import Job
from llamarig.protocol.pins import Pins
from llamarig.protocol.spec import Footprint, Spec


@dataclass(frozen=True)
class Request:
    """A service, and all that has been decided about it."""

    service: Service
    choice: Choice
    pins: Pins = field(default_factory=Pins)
    chosen: dict[str, str] = field(default_factory=dict)
    spellings: dict[str, str] | None = None  # set once they have been tried on the binary
    footprint: Footprint | None = None
    options: ServerOptions = field(default_factory=ServerOptions)  # looked up only for a service that changes


@dataclass(frozen=True)
class PlannedService:
    spec: Spec
    request: Request | None = None  # None for the gateway
    jobs: list[Job] = field(default_factory=list)
    supplied: supply.Supply = field(default_factory=lambda: supply.Supply(""))
    settings: list[dialect.Setting] = field(default_factory=list)
    paths: dict[str, str] = field(default_factory=dict)  # the model files, by part

    @property
    def args(self) -> Args:
        return {setting.flag: setting.value for setting in self.settings}

    @property
    def program(self) -> list[str]:
        """Returns the binary, with `serve` where it needs that."""
        return [self.supplied.binary, *self.spec.spellings.get(dialect.SUBCOMMAND, "").split()]

    @property
    def locks_memory(self) -> bool:
        return "mlock" in str(self.args.get("load-mode"))

    @property
    def unresolved(self) -> list[str]:
        """The engine and the models whose versions have not been looked up."""
        if not (request := self.request):
            return []
        names = []
        if request.choice.wanted and not request.pins.engine:
            names.append(request.choice.wanted)
        for part, ref in request.service.models.items():
            if ref.repo and part not in request.pins.models:
                names.append(str(ref))
        return names
