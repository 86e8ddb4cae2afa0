"""Which pins hold: the lock file's, unless the host has moved past them."""

from llamarig.config.lock import Locked
from llamarig.config.services import Service
from llamarig.decisions.engines import Choice
from llamarig.host.records.facts import Facts
from llamarig.host.records.pins import Pins


def reconciled(locked: dict[str, Locked], facts: Facts) -> dict[str, Locked]:
    serving = {name: Locked(each.current.number, each.current.spec.pins) for name, each in facts.state.services.items()}
    ahead = {
        name: now for name, now in serving.items() if name not in locked or now.generation > locked[name].generation
    }
    return locked | ahead


def known(service: Service, choice: Choice, locked: dict[str, Locked], of_jobs: list[Pins]) -> Pins:
    """The service's own pins first. Then its neighbours', to share their files, and those of unfinished jobs."""
    own = [locked[service.name].pins] if service.name in locked else []
    sources = [*own, *(each.pins for each in locked.values()), *of_jobs]
    engine = next((pins.engine for pins in sources if pins.engine and pins.engine.wanted == choice.wanted), None)
    models = {}
    for part, ref in service.models.items():
        if pin := next(
            (pins.models[part] for pins in sources if part in pins.models and pins.models[part].wanted == str(ref)),
            None,
        ):
            models[part] = pin
    return Pins(engine, models)
