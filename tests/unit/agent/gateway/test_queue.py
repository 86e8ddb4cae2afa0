"""Whose turn it is, on which replica, by slots and by tokens. The clock is the test's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.clock import Clock
from llamarig.agent.gateway import token_budget
from llamarig.agent.gateway.queue import Offer, Queue, Ticket
from llamarig.agent.gateway.token_budget import Claim
from llamarig.protocol.gateway import SharedContext
from llamarig.protocol.spec import Launch, Spec
from llamarig.protocol.state import Figures, Generation

A, B = Offer("a", "a", slots=1), Offer("b", "b", slots=1)
SHARED = Offer("a", "a", 4, SharedContext(1600))  # each request takes 100 more, for its template


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def queue(clock):
    return Queue(clock)


def add(queue, person="ann", **fields):
    queue.add(ticket := Ticket(person, "chat", **fields))
    return ticket


def serve(queue, offers, **fields):
    """Adds a request, and lets in those whose turn it is."""
    ticket = add(queue, **fields)
    queue.assign("chat", offers)
    return ticket


@pytest.mark.parametrize(
    ("arrivals", "order"),
    [("aaab", "abaa"), ("aaabbb", "ababab"), ("abc", "abc"), ("aaaabc", "abcaaa"), ("baa", "baa")],
)
def test_people_take_turns(queue, arrivals, order):
    for person in arrivals:
        add(queue, person)
    served = ""
    for _ in arrivals:
        (ticket,) = queue.assign("chat", [A])
        served += ticket.person
        queue.remove(ticket)
    assert served == order


def test_one_who_comes_late_saves_up_no_turns(queue):
    for _ in range(5):
        queue.remove(serve(queue, [A]))
    waiting = [add(queue, person) for person in ("ann", "bob", "bob", "ann")]
    assert queue.waiting["chat"] == waiting


def test_one_that_could_not_connect_keeps_its_place(queue):
    first, second = serve(queue, [A]), add(queue)
    queue.remove(first)
    queue.add(first)
    assert queue.waiting["chat"] == [first, second]


@pytest.mark.parametrize(
    ("slots", "kinds", "taken"),
    [(2, "SSS", "SS"), (1, "SSlll", "Sll"), (1, "llS", "llS"), (None, "SSSSS", "SSSSS")],
    ids=["slots", "light ones pass", "and take no slot", "unknown"],
)
def test_how_many_a_replica_takes(queue, slots, kinds, taken):
    for kind in kinds:
        add(queue, takes_a_slot=kind == "S")
    assigned = queue.assign("chat", [Offer("a", "a", slots)])
    assert "".join("S" if ticket.takes_a_slot else "l" for ticket in assigned) == taken


@pytest.mark.parametrize(
    ("conversation", "size", "seconds"),
    [(None, 80_000, 0.25), (2, 80_000, 0.25), (1, 80_000, 10.25), (1, 10**7, 30)],
    ids=["a person", "another conversation", "its own", "a huge one"],
)
def test_how_long_a_request_waits_for_the_replica_that_has_its_prompt(queue, clock, conversation, size, seconds):
    assert serve(queue, [A], conversation=1).offer == A
    ticket = add(queue, conversation=conversation, size=size)
    clock.now += seconds - 0.01
    assert not queue.assign("chat", [A, B])
    clock.now += 0.02
    assert queue.assign("chat", [A, B]) == [ticket] and ticket.offer == B


def test_nobody_waits_for_a_replica_that_does_not_serve_and_one_who_does_wait_holds_up_nobody(queue):
    serve(queue, [A])
    assert not serve(queue, [A, B]).offer and serve(queue, [A, B], person="bob").offer == B
    assert queue.assign("chat", [Offer("c", "c", 1)])


@pytest.mark.parametrize(
    ("together", "context", "fit"),
    [
        ([Claim(9999)], SharedContext(1600), True),  # alone, the server decides
        ([Claim(600, 100), Claim(600, 100)], SharedContext(1600), True),
        ([Claim(600, 100), Claim(600, 101)], SharedContext(1600), False),
        ([Claim(10, 10), Claim(300, 100, answers=3)], SharedContext(1600), False),
        ([Claim(10, 10), Claim(10, 10, takes_all=True)], SharedContext(1600), False),
        ([Claim(10), Claim(10)], SharedContext(10**6), False),  # either may grow without end
        ([Claim(10), Claim(10)], SharedContext(1600, usual_answer=400), True),
        ([Claim(600), Claim(10, 20)], SharedContext(1600), True),  # the short one ends long before the context is full
        ([Claim(600), Claim(10, 100)], SharedContext(1600), False),
        ([Claim(600, events=200, began=0), Claim(10, 20)], SharedContext(1600), True),
        ([Claim(600, events=300, began=0), Claim(10, 20)], SharedContext(1600), False),
        ([Claim(600, began=0.9), Claim(10, 20)], SharedContext(1600), True),  # by the clock, where it is no stream
        ([Claim(600, began=0), Claim(10, 20)], SharedContext(1600), False),
    ],
)
def test_which_requests_fit_together(together, context, fit):
    assert token_budget.fit(together, context, now=1) is fit


def test_short_ones_pass_one_that_waits_for_tokens_but_never_delay_it(queue):
    running, held_up = (serve(queue, [SHARED], claim=Claim(size, 100)) for size in (600, 900))
    passing = [serve(queue, [SHARED], claim=Claim(100, 100)) for _ in range(2)]
    assert held_up.lacks_tokens and [bool(each.offer) for each in passing] == [True, False]
    queue.remove(running)
    assert queue.assign("chat", [SHARED]) == [held_up]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 1400), st.integers(1, 200)), min_size=1, max_size=12))
def test_each_request_is_served_and_the_context_never_overflows(requests):
    queue = Queue(Clock())
    for person, prompt, limit in requests:
        add(queue, person, claim=Claim(prompt, limit))
    for _ in requests:
        queue.assign("chat", [SHARED])
        running = queue.running["chat"]
        assert 1 <= len(running) <= 4 and sum(each.claim.prompt + each.claim.max_tokens for each in running) <= 1600
        queue.remove(running[0])
    assert not queue.waiting["chat"]


@pytest.mark.parametrize(
    ("flags", "slots", "shared"),
    [
        ("", 4, SharedContext(4096)),
        ("--n-predict 500", 4, SharedContext(4096, 500)),
        ("--n-predict -1", 4, SharedContext(4096)),
        ("--parallel 8 --kv-unified", 8, SharedContext(4096, 512)),
        ("--kv-unified-per-slot 4096 --ctx-size 10000", 4, SharedContext(10000, 4096)),
        ("--parallel 4", 4, None),
        ("", 1, None),  # an older build
    ],
)
def test_what_a_servers_slots_share(flags, slots, shared):
    spec = Spec("chat", "", 0, Launch("process", ["llama-server", *flags.split()]))
    assert Generation(1, 0, "", "", spec, Figures(slots=slots, slot_context=4096)).shared_context == shared
