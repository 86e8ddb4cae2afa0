"""Decides whether a newly started server passes the gate."""

from llamarig.agent.activation.gate import answers, capabilities, common_requests, loading, placement, speculation
from llamarig.agent.activation.gate.comparison import Comparer, Criteria
from llamarig.agent.activation.gate.verdict import CheckFailed, NoAnswer, Rejected, Unclear, run_check
from llamarig.agent.jobs.context import Context
from llamarig.agent.runtimes.activity import HostActivity
from llamarig.agent.runtimes.api import Api
from llamarig.agent.runtimes.base import Runtime
from llamarig.common import evidence
from llamarig.protocol import shortcomings
from llamarig.protocol.jobs import Comparison
from llamarig.protocol.spec import Kind, Spec
from llamarig.protocol.state import Figures


def admit(
    context: Context, runtime: Runtime, gate: Comparison, criteria: Criteria | None = None, is_new: bool = False
) -> None:
    """Starts the server, and raises Rejected unless it passes. Fills in `gate.new` either way.

    With `criteria`, it is compared with what served before. A large image may crash it, so it gets one only if
    `is_new`: a server that has served before must be able to start again.
    """
    spec = runtime.spec
    figures = Figures()
    gate.new = figures
    context.phase(f"loading {spec.name}")
    start = loading.start(runtime)
    figures.load_seconds = start.seconds
    context.phase(f"checking {spec.name}")
    api = runtime.api()
    other_models = HostActivity(runtime.rig, exclude=spec.name) if criteria and criteria.strict else None
    try:
        if api.accepts_any_key():
            raise CheckFailed("it takes requests without its API key", shortcomings.OPEN_REMEDY)
        if spec.backend != "cpu":
            context.status.warnings += _check_placement(spec, start, figures)
        run_check(figures, capabilities.KNOWN_ANSWER, lambda: answers.check(api))
        figures.slots, figures.slot_context = api.slots_and_context()
        context.status.warnings += common_requests.check(api, figures, gate.old)
        context.status.warnings += speculation.check_drafts(api, figures)
        figures.ram_mib = start.process.memory_mib()  # before the comparison fills its cache-ram
        if criteria:
            context.phase(f"comparing {spec.name} with what served before")
            comparer = Comparer(runtime, start.process, criteria, figures)
            comparer.run()
            context.status.warnings += [f"{spec.name}: {warning}" for warning in comparer.warnings]
        if is_new:
            context.status.warnings += common_requests.check_photo(api, start.process, figures, gate.old)
        if is_new and figures.gpu_mib and spec.kind is Kind.MODEL and spec.gate.asks_a_question:
            _measure_after_use(api, start, figures)
        if not start.process.alive:
            raise CheckFailed("it exited")
    except CheckFailed as error:
        cause = start.diagnose(error)
        if isinstance(cause, NoAnswer) and other_models and (busy := other_models.busy()):
            raise Unclear(f"{spec.name} failed its gate: {cause}. But {', '.join(busy)} had work meanwhile.") from None
        raise Rejected(spec, cause, "\n".join(map(evidence.redact, start.log().splitlines()))) from None


def _check_placement(spec: Spec, start: loading.StartedServer, figures: Figures) -> list[str]:
    log = start.log()
    observed = placement.observe(spec, start.process, log)
    figures.gpu_mib = {card: mib for card, mib in observed.mib.items() if card and mib}
    return placement.check(spec, observed, log)


def _measure_after_use(api: Api, start: loading.StartedServer, figures: Figures) -> None:
    """Records the GPU memory that a server adds, and keeps, with its first full batch and its first large image."""
    # Any other kind of model has had a long input already.
    if not api.spec.gate.generates_text or common_requests.send_full_batch(api, start.process, figures.slot_context):
        now = placement.observe(api.spec, start.process, start.log()).mib
        figures.add_first_use({card: max(0, now[card] - mib) for card, mib in figures.gpu_mib.items() if card in now})
