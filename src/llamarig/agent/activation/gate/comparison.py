"""The stricter gate for updates: the new generation beside the one that it replaces."""

import contextlib

from llamarig.agent.activation.gate import abilities, acceleration, answers, everyday, speed
from llamarig.agent.activation.gate.verdict import Wrong
from llamarig.agent.runtimes.api import Api
from llamarig.agent.store.rig import Rig
from llamarig.protocol import shortcomings
from llamarig.protocol.state import Figures

MAX_ACCEPTANCE_DROP = 0.2


def measure(rig: Rig, api: Api, insists: bool = False) -> Figures:
    """With `insists`, it raises Unclear where the machine is too busy for a figure of speed."""
    figures = Figures()
    figures.slots, figures.slot_context = slots(api)
    checks = {
        "known answer": lambda: answers.check(api),
        **abilities.required(api),
        **abilities.optional(api, figures.slot_context),
        **everyday.checks_for(api, figures.slot_context),
    }
    for name, check in checks.items():
        figures.checks[name] = False
        with contextlib.suppress(Wrong):
            check()
            figures.checks[name] = True
    with contextlib.suppress(Wrong):
        if api.spec.gate.drafts != "no":
            figures.draft_acceptance = acceleration.acceptance(api)
        figures.tokens_per_second = speed.of_the_old(rig, api, insists)
    return figures


def compare(api: Api, old: Figures, new: Figures, remedy: str) -> None:
    """In all but speed. Raises Wrong at the first loss. `remedy` is for a loss that has none of its own."""
    optional = abilities.optional(api, old.slot_context)
    passed_before = {name: check for name, check in optional.items() if old.checks.get(name)}
    for name, check in (abilities.required(api) | passed_before).items():
        new.checks[name] = False
        check()
        new.checks[name] = True
    if shortcomings.has_lost_context(old.slot_context, new.slot_context):
        raise Wrong(f"each slot has {new.slot_context} tokens of context, down from {old.slot_context}", remedy)
    lost = (old.draft_acceptance or 0) - (new.draft_acceptance or 0)
    if lost > MAX_ACCEPTANCE_DROP:
        raise Wrong(f"its draft acceptance fell by {lost * 100:.0f} points", remedy)


def slots(api: Api) -> tuple[int | None, int | None]:
    """How many there are, and the context of each."""
    properties = api.properties()
    return properties.get("total_slots"), properties.get("default_generation_settings", "n_ctx")
