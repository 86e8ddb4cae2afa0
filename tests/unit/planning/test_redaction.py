"""What is taken out of a report that is to be made public."""

import pytest

from harness.situations import facts, situation
from llamarig.planning import redaction


@pytest.mark.parametrize(
    "entry",
    [
        "{engine: {image: vllm/vllm-openai}, command: serve --auth=sesame}",
        "{args: --judge-webhook sesame}",
        "{env: {PGPASSWORD: sesame}}",
    ],
)
def test_what_counts_as_a_secret(tmp_path, entry):
    known = redaction.secrets_of(situation(tmp_path, entry, facts()))
    assert redaction.redact({"a": [1, None, "it is sesame"]}, known) == {"a": [1, None, "it is [secret]"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://token@git.lan/fork#main", "https://[secret]@git.lan/fork#main"),
        ("https://nas/b.zip?sig=1&x=2 failed", "https://nas/b.zip?[secret] failed"),
        (f"Bearer hf_{'a' * 30}", "Bearer [secret]"),
        ("ghcr.io/o/i@sha256:12 in llamarig-0a1b2c-a-long-name-of-a-service", None),
        ("Go on? Yes", None),
    ],
)
def test_what_only_looks_like_one(text, expected):
    assert redaction.redact(text, []) == (expected or text)
