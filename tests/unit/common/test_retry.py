"""How long llamarig waits for a web server, on a clock that only its sleeping moves."""

import email.utils
import time

import pytest

from llamarig.common import retry
from llamarig.common.retry import Backoff, TransientError


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(retry.time, "sleep", slept.append)
    monkeypatch.setattr(retry.time, "monotonic", lambda: sum(slept))
    return slept


def until_it_gives_up(waiting, trouble):
    with pytest.raises(TransientError) as raised:
        for _ in range(1000):
            waiting.wait(trouble)
    return str(raised.value)


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "25"}, 25),
        (503, {"Retry-After": " 7 "}, 7),
        (429, {"RateLimit": '"resolvers";r=0;t=55'}, 55),
        (429, {"RateLimit": '"resolvers";r=2990;t=300'}, 0),
        (503, {"RateLimit": '"resolvers";r=2999;t=55'}, 0),
        (429, {"Retry-After": "soon"}, 0),
        (429, {"Retry-After": "-5"}, 0),
        (429, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        (511, {}, 0),
        (200, {"Content-Type": "Text/HTML; charset=utf-8"}, 0),
    ],
)
def test_what_a_server_asks_for(status, headers, seconds):
    with pytest.raises(TransientError) as raised:
        retry.raise_if_transient("the Hub", status, headers)
    assert raised.value.retry_after == seconds


def test_it_may_name_a_time_of_day():
    with pytest.raises(TransientError) as raised:
        retry.raise_if_transient("the Hub", 429, {"Retry-After": email.utils.formatdate(time.time() + 600)})
    assert 500 < raised.value.retry_after <= 600


def test_pauses_grow_and_the_last_try_is_at_the_limit(pauses):
    said = until_it_gives_up(Backoff(900, 900, lambda _: None), TransientError("the Hub answers 503"))
    assert pauses[:7] == [0.5, 1, 2, 4, 8, 15, 15] and sum(pauses) == 900
    assert said == "the Hub answers 503, and nothing has come for 15 min"


def test_a_server_that_asks_for_a_wait_gets_it_and_the_longer_limit(pauses):
    shown = []
    until_it_gives_up(Backoff(30, 900, shown.append), TransientError("the Hub answers 429", 300))
    assert pauses == [300] * 3 and shown[0] == "waiting 5 min, as the Hub answers 429; it tries for up to 15 min"


def test_progress_renews_it_and_a_hiccup_is_not_shown(pauses):
    shown = []
    waiting = Backoff(2, 2, shown.append)
    for _ in range(10):
        waiting.wait(TransientError("the connection ended early"))
        waiting.reset()
    assert pauses == [0.5] * 10 and shown == []
