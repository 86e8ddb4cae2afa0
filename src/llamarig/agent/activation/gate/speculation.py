"""Checks that a server uses its drafter, and that drafting changes its speed but not its answers."""

import statistics

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.outputs import Reader
from llamarig.agent.activation.gate.verdict import CheckFailed, WrongOutput
from llamarig.agent.runtimes.api import Api
from llamarig.protocol.state import Figures

ANSWER_TOKENS = 32
PASSAGE_TOKENS, REPEATED_TOKENS = 96, 32
NOISE_FACTOR = 3  # times gate.max_divergence, as one close call weighs more in a short answer
REPETITIVE = "Repeat this line ten times: " + "The quick brown fox jumps over the lazy dog by the river bank. " * 12


def check_drafts(api: Api, figures: Figures) -> list[str]:
    """Records the draft acceptance, and returns warnings. Raises CheckFailed if a server that must draft does not."""
    if api.spec.gate.drafts == "no":
        return []
    figures.draft_acceptance = acceptance(api)
    if figures.draft_acceptance is not None:
        return []
    if api.spec.gate.drafts == "must":
        raise CheckFailed(
            "it was asked to draft and drafted nothing", "Check spec-type, and that the drafter suits the model."
        )
    return [f"{api.spec.name}: n-gram speculation drafted nothing on a repetitive prompt."]


def acceptance(api: Api) -> float | None:
    """Returns the share of drafted tokens that are accepted on a repetitive prompt, or None if none were drafted."""
    reply = answers.ask(api, REPETITIVE, {"max_tokens": 96, "ignore_eos": True})
    drafted = reply.get("timings", "draft_n")
    accepted = reply.get("timings", "draft_n_accepted") or 0
    return float(accepted / drafted) if drafted else None


def check_answer(reader: Reader) -> None:
    """Checks that each token generated with drafts is the most likely one without drafts, or a close second.

    A request for one token drafts nothing. The second prompt repeats itself, so that n-gram speculation drafts too.
    """
    passage = reader.tokens[:PASSAGE_TOKENS]
    shortfalls = []
    for prompt in (passage, passage + passage[1:REPEATED_TOKENS]):
        answer = reader.complete(prompt, n_predict=ANSWER_TOKENS, return_tokens=True).get("tokens") or []
        for index, token in enumerate(answer):
            if logprobs := reader.next_token(prompt + answer[:index]):
                shortfalls.append(max(logprobs.values()) - logprobs.get(str(token), min(logprobs.values())))
    if shortfalls and statistics.fmean(shortfalls) > NOISE_FACTOR * reader.api.spec.gate.max_divergence:
        differing = sum(map(bool, shortfalls))
        raise WrongOutput(
            f"with drafts, {differing} of {len(shortfalls)} tokens are not those that it chooses without",
            "Try another build or drafter, or turn speculation off.",
        )
