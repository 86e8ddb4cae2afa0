"""A key's limits, as they are typed."""

import pytest

from llamarig.common.errors import InputError
from llamarig.workflows.gateway import keys


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        ((None, None, None), {}),
        (("a, b/c:1,", "2", "2999-1-31"), {"models": ["a", "b/c:1"], "requests": 2, "last_day": "2999-01-31"}),
        (("all", "any", "never"), {"models": [], "requests": 0, "last_day": ""}),
    ],
)
def test_what_was_asked(typed, given):
    assert keys.parse_limits(*typed).specified == given


@pytest.mark.parametrize(
    "typed",
    [
        ("", None, None),
        *((None, count, None) for count in ("0", "-1", "1.5", "two", "9" * 30)),
        *((None, None, day) for day in ("", "31.01.2999", "2999-02-30", "2001-01-01", "9999-12-31")),
    ],
)
def test_a_limit_that_could_be_taken_for_none_is_refused(typed):
    with pytest.raises(InputError):
        keys.parse_limits(*typed)
