"""Which answers count as nonsense."""

import pytest

from llamarig.agent.activation.gate.answers import is_degenerate


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Paris.", False), ("", True), ("/" * 40, True), ("Paris " * 30, True), ("\u5df4\u9ece", False)],
)
def test_degenerate_answers(text, expected):
    assert is_degenerate(text) == expected
