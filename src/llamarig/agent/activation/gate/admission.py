"""Decides whether a newly started server may stay."""

from llamarig.agent.activation.gate import acceleration, answers, comparison, everyday, loading, placement, speed
from llamarig.agent.activation.gate.verdict import NoAnswer, Rejected, Unclear, Wrong
from llamarig.agent.jobs.context import Context
from llamarig.agent.runtimes.activity import Activity
from llamarig.agent.runtimes.base import Runtime
from llamarig.protocol import shortcomings
from llamarig.protocol.jobs import Comparison
from llamarig.protocol.spec import Spec
from llamarig.protocol.state import Figures

NOT_COMPARED = "speed was not compared, as one generation was too busy or not running."


def baseline(runtime: Runtime, insists: bool) -> Figures | None:
    """What the server about to be replaced can do. None if it is not answering."""
    api = runtime.api()
    return comparison.measure(runtime.rig, api, insists) if api.health().ok else None


def admit(context: Context, runtime: Runtime, gate: Comparison, on_loss: str = "", insists: bool = False) -> None:
    """Starts the server, and raises Rejected unless it passes. Fills in `gate.new` either way.

    `on_loss` is the remedy for one that falls short of `gate.old`. With `insists`, speeds must be compared.
    """
    spec = runtime.spec
    figures = Figures()
    gate.new = figures
    context.phase(f"loading {spec.name}")
    start = loading.start(runtime)
    figures.load_seconds = start.seconds
    context.phase(f"checking {spec.name}")
    api = runtime.api()
    neighbours = Activity(runtime.rig, but=spec.name) if insists else None
    try:
        if api.is_open():
            raise Wrong("it takes requests without its API key", shortcomings.OPEN_REMEDY)
        if spec.backend != "cpu":
            context.status.warnings += _check_placement(spec, start, figures)
        figures.checks["known answer"] = False
        answers.check(api)
        figures.checks["known answer"] = True
        figures.slots, figures.slot_context = comparison.slots(api)
        context.status.warnings += everyday.check(api, figures, gate.old)
        context.status.warnings += acceleration.check_drafts(api, figures)
        if gate.old:
            context.phase(f"comparing {spec.name} with what served before")
            comparison.compare(api, gate.old, figures, on_loss)
            if spec.gate.generates_text and not speed.compare(
                runtime.rig, api, start.process, gate.old, figures, insists
            ):
                context.status.warnings.append(f"{spec.name}: {NOT_COMPARED}")
        figures.ram_mib = start.process.memory_mib()
        if not start.process.alive:
            raise Wrong("it exited")
    except Wrong as wrong:
        blamed = start.blame(wrong)
        if isinstance(blamed, NoAnswer) and neighbours and (busy := neighbours.busy()):
            raise Unclear(f"{spec.name} failed its gate: {blamed}. But {', '.join(busy)} had work meanwhile.") from None
        raise Rejected(spec, blamed, start.log()) from None


def _check_placement(spec: Spec, start: loading.Start, figures: Figures) -> list[str]:
    log = start.log()
    found = placement.look(spec, start.process, log)
    figures.gpu_mib = {card: mib for card, mib in found.mib.items() if card and mib}
    return placement.check(spec, found, log)
