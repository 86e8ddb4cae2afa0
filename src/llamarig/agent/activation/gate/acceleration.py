"""Proves that a server uses its drafter. It answers correctly without, only slowly."""

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.verdict import Wrong
from llamarig.agent.runtimes.api import Api
from llamarig.protocol.state import Figures

REPETITIVE = "Repeat this line ten times: " + "The quick brown fox jumps over the lazy dog by the river bank. " * 12


def check_drafts(api: Api, figures: Figures) -> list[str]:
    """Returns warnings."""
    if api.spec.gate.drafts == "no":
        return []
    figures.draft_acceptance = acceptance(api)
    if figures.draft_acceptance is not None:
        return []
    if api.spec.gate.drafts == "must":
        raise Wrong(
            "it was asked to draft and drafted nothing", "Check spec-type, and that the drafter suits the model."
        )
    return [f"{api.spec.name}: n-gram speculation drafted nothing on a repetitive prompt."]


def acceptance(api: Api) -> float | None:
    reply = answers.ask(api, REPETITIVE, {"max_tokens": 96, "ignore_eos": True})
    drafted = reply.get("timings", "draft_n")
    accepted = reply.get("timings", "draft_n_accepted") or 0
    return float(accepted / drafted) if drafted else None
