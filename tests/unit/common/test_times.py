"""What the operating tasks make of their words."""

import pytest

from llamarig.common import times
from llamarig.common.errors import InputError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("3h", 10800), ("90m", 5400), ("1h30m", 5400), (" 1.5 H ", 5400), ("20min", 1200), ("2d", 172800)],
)
def test_a_length_of_time(text, seconds):
    assert times.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "3", "0h", "-1h", "h", "1h30", "1,5h", "3 months", "400d", "9" * 400 + "d"])
def test_what_is_no_length_of_time_is_refused(text):
    with pytest.raises(InputError, match="not a length of time"):
        times.parse_duration(text)
