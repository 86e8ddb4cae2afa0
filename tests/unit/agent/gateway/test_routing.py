"""Who may do what at the gateway, and when a replica gets requests. The clock is the test's."""

import datetime

import pytest

from harness.clock import Clock
from harness.scripted_gateway import service_report
from llamarig.agent.gateway import refusals
from llamarig.agent.gateway.keys import Keys, Person, Quota
from llamarig.agent.gateway.refusals import Refused
from llamarig.agent.gateway.replicas import Check
from llamarig.agent.gateway.routing import Router
from llamarig.protocol.access import Keyring, Limits, sha256
from llamarig.protocol.gateway import Registry, Replica, Settings
from llamarig.protocol.uplink import Report

SETTINGS = Settings("", 0, 32, wait=120)
CHECKS = {"passes": Check(), "refused": Check("refused"), "unreachable": Check("times out", is_unreachable=True)}


def outcome(action):
    try:
        return action()
    except Refused as error:
        return error.refusal


@pytest.mark.parametrize(
    ("offered", "today", "expected"),
    [
        (["sesame"], "2027-01-31", "ann"),
        (["wrong", "sesame"], "2027-01-31", "ann"),
        (["sesame"], "2027-02-01", refusals.EXPIRED_KEY),
        (["", ""], "2027-01-01", refusals.INVALID_KEY),
        (["revoked"], "2027-01-01", refusals.INVALID_KEY),
        ([sha256("sesame")], "2027-01-01", refusals.INVALID_KEY),
        (["host's token", "inspector's"], "2027-01-01", refusals.INVALID_KEY),
        (["\udcff"], "2027-01-01", refusals.INVALID_KEY),
    ],
)
def test_whose_key_it_is(offered, today, expected):
    people = Keyring().with_key("ann", sha256("sesame"), Limits(last_day="2027-01-31"))
    people = people.with_key("bob", sha256("revoked"), Limits()).with_revoked(["bob"]).with_key("lost", "", Limits())
    keys = Keys(lambda: datetime.date.fromisoformat(today))
    keys.update(Registry(people=people, tokens={"a": "host's token"}, inspector="inspector's"))
    assert outcome(lambda: keys.person(offered).name) == expected


def test_no_token_is_nobodys():
    keys = Keys()
    keys.update(Registry())
    assert not keys.is_inspector("") and not keys.host("")


@pytest.mark.parametrize(
    ("own_limit", "others", "admitted", "refusal"),
    [
        (0, 0, 4, refusals.TOO_MANY_CONNECTIONS),
        (0, 4, 2, refusals.TOO_MANY_CONNECTIONS),
        (3, 0, 3, refusals.TOO_MANY_FOR_KEY),
    ],
)
def test_how_many_of_eight_requests_one_person_may_have(own_limit, others, admitted, refusal):
    keys, ann = Keys(), Person("ann", Limits(requests=own_limit))
    for _ in range(others):
        keys.begin_request(Person("bob", Limits()), 8)
    assert [outcome(lambda: keys.begin_request(ann, 8)) for _ in range(admitted + 1)] == [*[None] * admitted, refusal]
    keys.end_request(ann)
    keys.begin_request(ann, 8)


def test_one_large_body_may_take_it_all_and_grow_but_leaves_no_room_for_a_second():
    memory = Quota()
    assert memory.take("ann", 10, 6) and memory.take("ann", 10, 8, replacing=6)
    assert not memory.take("ann", 10, 1) and not memory.take("bob", 10, 3) and memory.take("bob", 10, 2)


def lab_with(*replicas, reports=True, **settings):
    lab = Router(SETTINGS, Clock())
    lab.update(
        Registry(Settings("", 0, 32, 120, **settings), {"a": list(replicas)}, tokens={"a": "x"} if reports else {})
    )
    return lab


@pytest.mark.parametrize(
    ("allowed", "default", "name", "expected"),
    [
        ([], "", "mini", "small"),
        ([], "", "", refusals.MISSING_MODEL),
        ([], "", "nope", refusals.UNKNOWN_MODEL),
        ([], "mini", "nope", "small"),
        ([], "gone", "", refusals.UNKNOWN_MODEL),
        (["mini"], "", "small", "small"),
        (["mini"], "small", "big", refusals.NOT_ALLOWED),
        (["mini"], "big", "", "small"),
        (["mini"], "big", "nope", refusals.UNKNOWN_MODEL),
        (["gone"], "", "big", refusals.NOT_ALLOWED),
    ],
)
def test_which_model_a_key_gets(allowed, default, name, expected):
    lab = lab_with(Replica("big", "", 1), Replica("small", "", 2, aliases=["mini"]), default_model=default)
    assert outcome(lambda: lab.model_for(Person("ann", Limits(allowed)), name)) == expected


def after(history, reports=True):
    """Each step is what the host says, the outcome of a check, or the seconds that pass."""
    lab = lab_with(Replica("chat", "", 1), reports=reports)
    (replica,) = lab.replicas.values()
    for stamp, step in enumerate(history.split()):
        if step in CHECKS:
            replica.record_check(CHECKS[step])
        elif step.isdigit():
            lab.clock.now += int(step)
        else:
            replica.host.receive(Report("boot", stamp, {"chat": service_report(step)}, is_poll=True))
            replica.refresh()
    return lab, replica


@pytest.mark.parametrize(
    ("history", "state"),
    [
        ("healthy passes", "healthy"),
        ("healthy refused", "unreachable"),
        ("healthy passes changing healthy", "loading"),  # that check was of the server before
        ("loading-on-request healthy", "loading"),
        ("passes", "loading"),  # its host gets a moment to object
        ("passes 3", "healthy"),
        ("failing 29 passes", "failing"),
        ("failing 20 passes 11", "healthy"),
        ("changing passes 3000", "changing"),  # a server in its gate, on a host that can no longer be heard
        ("changing 6 unreachable", "unreachable"),
        ("stopped 6 unreachable", "stopped"),
        ("unknown passes 3", "healthy"),
    ],
)
def test_a_replicas_state(history, state):
    assert after(history)[1].state == state


@pytest.mark.parametrize(
    ("history", "reports", "message"),
    [
        ("healthy passes 9999 healthy refused", True, None),  # it has just crashed, after a long life
        ("healthy passes 9999 failing", True, None),
        ("failing 20 healthy passes 9999 failing", True, None),
        ("changing 999 failing", True, None),
        ("healthy refused 121 healthy", True, "not answering"),
        ("failing 25 loading 25 failing 25 loading 25 failing 25", True, "not answering"),
        ("healthy passes 6 refused", True, None),  # its machine is on
        ("healthy unreachable 6 healthy", True, None),  # a firewall
        ("healthy passes 2 unreachable", True, None),
        ("healthy passes 6 unreachable", True, "chat is on a, which is off"),
        ("idle 6 unreachable", True, "chat is on a, which is off"),
        ("passes 60 unreachable", False, None),
        ("passes 60 unreachable 5", False, "chat is on a, which is off"),
    ],
)
def test_whether_a_request_that_has_just_come_waits(history, reports, message):
    refusal = after(history, reports)[0].refusal_for("chat", is_read_only=False, down_for=None)
    assert message in refusal.message if message else not refusal
