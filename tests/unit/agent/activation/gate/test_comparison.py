"""The arithmetic and the rules by which two builds are compared."""

import dataclasses
import hashlib
import math
import struct
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamarig.agent.activation import bisection
from llamarig.agent.activation.gate import common_requests, divergence, memory, reference, sample, speculation
from llamarig.agent.activation.gate.outputs import Outputs, Reader
from llamarig.agent.activation.gate.verdict import WrongOutput
from llamarig.agent.on_demand.eviction import Room
from llamarig.agent.on_demand.residency import Need
from llamarig.agent.runtimes.api import LlamaApi, Reply
from llamarig.agent.store.rig import Rig
from llamarig.protocol.spec import Launch, Spec
from llamarig.protocol.state import Figures, Generation


def spec(*flags, model="/m/a-Q8_0.gguf"):
    return Spec("chat", "::1", 1, Launch("process", ["llama-server", "--model", model, *flags]))


def likely(**probabilities):
    return {token: math.log(value) for token, value in probabilities.items()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (likely(a=0.5, b=0.25), likely(a=0.5, b=0.25), 0),
        (likely(a=0.5, b=0.25), likely(a=0.25, b=0.5), 0.25 * math.log(2)),
        (likely(a=0.5, b=0.25), likely(a=0.25, b=0.25), 0.25 * math.log(2)),
        (likely(a=0.9, b=0.01), likely(a=0.9, c=0.011), 0),  # the last of the list has changed places
        (likely(a=0.9), likely(b=0.9, c=0.01), 0.9 * math.log(90) + 0.1 * math.log(0.1 / 0.99)),
        (likely(a=0.5), {}, 0.5 * math.log(0.5 / 1e-6) + 0.5 * math.log(0.5)),  # NaN
    ],
)
def test_the_divergence_at_one_place(old, new, expected):
    assert divergence.kl(old, new) == pytest.approx(expected, abs=1e-9)


STEPS = [*range(32, 257, 32), *range(257, 281), *range(288, 8193, 104), *range(8193, 8217)]
USUAL, OTHER = likely(a=0.5, b=0.25), likely(a=0.25, b=0.5)


def outputs(is_other=lambda step: False, second_slot=USUAL, other=OTHER):
    text = {str(step): other if is_other(step) else USUAL for step in STEPS}
    slots = [dict.fromkeys(map(str, range(20)), each) for each in (USUAL, second_slot, USUAL, USUAL)]
    return Outputs("v", STEPS, text, dict.fromkeys(text, "a"), slots)


@pytest.mark.parametrize(
    ("new", "worst"),
    [
        (outputs(lambda step: step > 6500), "at depth"),
        (outputs(lambda step: 256 < step < 281 or step > 8192), "one by one"),
        (outputs(lambda step: step < 257 or 280 < step < 8193), "in batches"),
        (outputs(second_slot=OTHER), "in several slots"),
    ],
)
def test_a_fault_in_one_way_of_reading_is_not_drowned_by_the_others(new, worst):
    figures = divergence.between(outputs(), new)
    assert max(figures, key=figures.get) == worst and figures[worst] == pytest.approx(0.25 * math.log(2))


def test_the_text_becomes_less_or_more_likely():
    worse = outputs(lambda step: True)
    assert divergence.likelihood_gain(outputs(), worse) == pytest.approx(-0.5)
    assert divergence.likelihood_gain(worse, outputs()) == pytest.approx(1)
    assert divergence.likelihood_gain(outputs(), outputs(lambda step: step == 32)) is None


def test_another_vocabulary_has_no_figure():
    assert divergence.between(outputs(), dataclasses.replace(outputs(), vocabulary="w")) == {}


def test_the_text_never_changes():
    """Hosts keep what their first build made of it."""
    assert hashlib.sha256(sample.text(100_000).encode()).hexdigest()[:12] == "6c4a6dfc20d4"


class Counting(LlamaApi):
    """A server that takes a second for each hundred tokens that it reads."""

    now = held = 0

    def request(self, path, body=None, timeout=3):
        if path == "/tokenize":
            return Reply(200, {"tokens": list(range(len(body["content"]) // 4))})
        assert len(body["prompt"]) > self.held, "a recurrent model would have to read it all again"
        self.now += (len(body["prompt"]) - self.held) / 100
        self.held = len(body["prompt"])
        return Reply(200, {"completion_probabilities": [{"top_logprobs": [{"id": 1, "logprob": -0.1}]}]})


@pytest.mark.parametrize(
    ("context", "seconds", "most_seconds", "depth"),
    [(512, 60, 150, 280), (4096, 1, 150, 3864), (65536, 60, 150, 8216), (65536, 200, 500, 20504), (65536, 1, 20, 2072)],
    ids=["a small context", "as far as there is room", "at least 8,192", "as far as the time allows", "the budget"],
)
def test_how_deep_it_reads(monkeypatch, context, seconds, most_seconds, depth):
    api = Counting(spec(), "")
    monkeypatch.setattr("llamarig.agent.activation.gate.outputs.time", SimpleNamespace(monotonic=lambda: api.now))
    reader = Reader(api, 1, context)
    reader.read_for(seconds, most_seconds)
    assert reader.outputs.depth == depth and reader.outputs.steps[-2] == depth - 1


def test_answers_in_the_wrong_order_are_sorted_out():
    class Reversing(Counting):
        def request(self, path, body=None, timeout=3):
            if path == "/tokenize":
                return super().request(path, body)
            listed = [[{"top_logprobs": [{"id": prompt[1], "logprob": -0.1}]}] for prompt in body["prompt"]]
            answers = zip(map(len, body["prompt"]), listed, strict=True)
            return Reply(200, [{"tokens_evaluated": n, "completion_probabilities": each} for n, each in answers][::-1])

    reader = Reader(Reversing(spec(), ""), 3, 4096)
    reader.read_in_slots()
    assert [list(slot["16"]) for slot in reader.outputs.slots] == [["212"], ["424"], ["636"]]


@pytest.mark.parametrize(("second", "passes"), [(0.49, True), (0.1, False)])
def test_drafts_may_change_only_a_close_call(second, passes):
    reader = SimpleNamespace(
        api=SimpleNamespace(spec=spec()),
        tokens=list(range(200)),
        complete=lambda *_, **__: Reply(200, {"tokens": [1, 1, 1, 2] * 8}),
        next_token=lambda _: {"1": math.log(0.5), "2": math.log(second)},
    )
    if passes:
        speculation.check_answer(reader)
    else:
        with pytest.raises(WrongOutput, match="16 of 64 tokens"):
            speculation.check_answer(reader)


@pytest.mark.parametrize(
    ("new", "same"),
    [
        (spec("--ubatch-size", "4"), True),
        (spec("--cache-type-k", "f16"), True),
        (spec("--cache-type-v", "q4_0"), False),
        (spec(model="/m/a-Q4_0.gguf"), False),
    ],
)
def test_what_is_expected_to_diverge(new, same):
    assert reference.should_compute_the_same(spec(), new) is same


@pytest.mark.parametrize(
    ("flags", "is_far", "passed", "stays"),
    [
        ([], False, {}, True),
        ([], True, {reference.SAME_AS_FIRST: True}, True),
        ([], True, {}, False),
        (["-x"], False, {}, False),
    ],
    ids=["close to it", "held to it before", "the user has chosen other numbers", "other flags"],
)
def test_which_build_is_the_first(tmp_path, flags, is_far, passed, stays):
    (rig := Rig(str(tmp_path), "")).create()
    reference.for_generation(rig, Generation(1, 0, "me", "deploy", dataclasses.replace(spec(), engine="a")), outputs())
    later = Generation(2, 0, "me", "rebuild", dataclasses.replace(spec(*flags), engine="b"), Figures(checks=passed))
    assert reference.for_generation(rig, later, outputs(lambda step: is_far)).build == ("a" if stays else "b")


def need(name, mib):
    return Need(name, 1, mib={"GPU 0": mib}, spare_mib={"GPU 0": 100})


@pytest.mark.parametrize(
    ("free", "running", "loadable", "losers"),
    [
        (5000, [], [[need("a", 4000)]], None),
        (3900, [], [[need("a", 4000)]], ["a"]),
        (3000, [], [[need("a", 4000)]], None),  # it did not fit before either
        (3900, [], [[need("a", 2000)], [need("a", 2000), need("b", 2000)]], ["a", "b"]),
        (50, [need("a", 4000)], [], ["a"]),
        (150, [need("a", 4000)], [], None),
        (50, [Need("on the CPU", 1, mib={"RAM": 100})], [[]], None),
    ],
)
def test_whose_room_500_mib_more_take(free, running, loadable, losers):
    loss = memory.lost_room(Room(free={"GPU 0": free}), {"GPU 0": 500}, running, loadable)
    assert loss == (losers and ("GPU 0", losers))


def test_the_photo_has_twelve_megapixels():
    assert math.prod(struct.unpack(">II", common_requests.red_png(*common_requests.PHOTO)[16:24])) > 12e6


@given(first_bad=st.integers(0, 64), broken=st.sets(st.integers(0, 63), max_size=20))
def test_64_commits_take_at_most_7_builds_that_compile(first_bad, broken):
    truth = ["does not compile" if at in broken else "passes" if at < first_bad else "fails" for at in range(64)]
    known = [None] * 64
    for _ in range(64):
        if (at := bisection.next_to_try(known)) is not None:
            known[at] = truth[at]
    assert bisection.bounds(known) == bisection.bounds(truth)
    assert known.count("passes") + known.count("fails") <= 7
