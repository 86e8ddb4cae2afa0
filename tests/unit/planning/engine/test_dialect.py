"""A role's flags against a binary that refuses some spellings: the command line that it ends up with."""

import pytest

from llamarig.config import flags
from llamarig.planning.engine import dialect


class Binary:
    """Refuses a command line that has one of these runs of words."""

    def __init__(self, *refused):
        self.refused = refused
        self.tries = 0

    def accepts(self, words):
        self.tries += 1
        return not any(f" {run} " in f" {' '.join(words)} " for run in self.refused)


def negotiated(written, binary, optional=None):
    settings = dialect.settings(flags.parse(written), optional)
    newest = {setting.flag: setting.candidates[0] for setting in settings}
    spellings, culprit = dialect.negotiate(settings, newest, binary.accepts)
    return settings, spellings, culprit


@pytest.mark.parametrize(
    ("written", "refused", "expected"),
    [
        ("-c 512 -fa on", [], "--ctx-size 512 --flash-attn on"),
        ("-c 512 -fa on", ["--flash-attn on"], "--ctx-size 512 --flash-attn"),
        ("-fa off -c 512", ["--flash-attn"], "--no-flash-attn --ctx-size 512"),
        ("-fa off -c 512", ["--flash-attn", "--no-flash-attn"], "--ctx-size 512"),
        ("-ngl all -c 512 -fa auto", ["all", "auto"], "--n-gpu-layers 999 --ctx-size 512"),
        ("--no-mmap --mlock", [], "--load-mode mlock"),
        ("--mlock", [], "--load-mode mmap+mlock"),
        ("--mmap", [], "--load-mode mmap"),
        ("--no-mmap", [], "--load-mode none"),
        ("--direct-io", [], "--load-mode dio"),
        ("--no-direct-io", [], "--load-mode auto"),
        ("--no-mmap --mlock", ["--load-mode"], "--no-mmap --mlock"),
        ("--load-mode none", ["--load-mode"], "--no-mmap"),
        ("--load-mode mmap", ["--load-mode", "--mmap"], ""),
        ("--load-mode dio --mlock", [], "--load-mode dio --mlock"),
        ("--no-jinja", ["--no-jinja"], ""),
        ("--zork 3", ["--zork"], "-zork 3"),
        ("--draft-max 8", [], "--spec-draft-n-max 8"),
        ("--spec-type ngram-mod --draft-max 8", [], "--spec-type ngram-mod --spec-ngram-mod-n-max 8"),
        (
            "--spec-type ngram-mod,draft-mtp --draft-max 8",
            [],
            "--spec-type ngram-mod,draft-mtp --spec-draft-n-max 8",
        ),
        (
            "--spec-draft-n-max 8 --spec-type draft-mtp",
            ["draft-mtp", "--spec-draft-n-max"],
            "--spec-type mtp --draft-max 8",
        ),
        (
            "--spec-type ngram-mod:n_max=9,dflash:cross_ctx=4",
            [],
            "--spec-type ngram-mod,draft-dflash --spec-ngram-mod-n-max 9 --spec-dflash-cross-ctx 4",
        ),
        (
            "--spec-type ngram-mod,draft-mtp --spec-ngram-mod-n-max 9 --spec-draft-p-min 0.5",
            ["--spec-ngram-mod-n-max", "--draft-max", "--spec-draft-p-min", "--draft-p-min"],
            "--spec-type ngram-mod:n_max=9 --spec-type draft-mtp:p_min=0.5",
        ),
    ],
)
def test_the_spelling_that_it_takes(written, refused, expected):
    settings, spellings, culprit = negotiated(written, Binary(*refused))
    assert (" ".join(dialect.render(settings, spellings)), culprit) == (expected, None)


@pytest.mark.parametrize(
    ("written", "refused", "expected"),
    [
        ("-ctk q9_0 -c 512 -t 4", ["q9_0"], "cache-type-k"),
        ("-c 512 -ctk q9_0 -t 4", ["q9_0"], "cache-type-k"),
        ("-c 512 -t 4 -ctk q9_0", ["q9_0"], "cache-type-k"),
        ("-fa on -ctk q9_0 -ctv q9_0", ["--flash-attn on", "q9_0"], "cache-type-k"),
        ("-c 512 --jinja", ["--jinja"], "jinja"),
    ],
)
def test_the_first_setting_that_it_takes_in_no_spelling(written, refused, expected):
    assert negotiated(written, Binary(*refused))[2].flag == expected


def test_a_flag_that_llamarig_adds_is_dropped_and_never_overrides_the_users():
    optional = {"cache-ram": "1024", "ctx-size": "1"}
    settings, spellings, culprit = negotiated("-c 512", Binary("--cache-ram"), optional)
    assert (dialect.render(settings, spellings), culprit) == (["--ctx-size", "512"], None)
    assert dialect.translations(settings, spellings) == []


@pytest.mark.parametrize(("refused", "most"), [([], 1), (["--zork40"], 9), (["--zork0", "--zork63"], 17)])
def test_few_tries_are_needed_among_64_flags(refused, most):
    binary = Binary(*refused)
    assert negotiated(" ".join(f"--zork{number} 1" for number in range(64)), binary)[2] is None
    assert binary.tries <= most


@pytest.mark.parametrize(
    ("written", "refused", "expected"),
    [
        ("-c 512", [], []),
        ("--no-mmap", [], ["`--no-mmap` becomes `--load-mode none`"]),
        ("-fa auto", ["auto"], ["`--flash-attn auto` is this engine's default"]),
        (
            "--spec-type draft-mtp --spec-draft-p-min 0.5",
            ["--spec-draft-p-min", "--draft-p-min"],
            [
                "`--spec-type draft-mtp` becomes `--spec-type draft-mtp:p_min=0.5`",
                "`--spec-draft-p-min 0.5` goes inside --spec-type",
            ],
        ),
    ],
)
def test_what_the_user_is_told(written, refused, expected):
    settings, spellings, _ = negotiated(written, Binary(*refused))
    assert dialect.translations(settings, spellings) == expected


@pytest.mark.parametrize(
    ("written", "refuses", "expected"),
    [
        ("-fa on", [], "--flash-attn {}"),
        ("-fa on", ["--flash-attn on"], "--flash-attn"),
        ("-fa on", ["--flash-attn"], None),
        ("-fa on", ["--flash-attn$"], "--flash-attn {}"),
        ("--context-shift", ["--context-shift$"], "--context-shift on"),
        ("--spec-type ngram-mod,draft-mtp", ["draft-*"], "--spec-type ngram-mod,mtp"),
    ],
)
def test_what_an_engines_file_predicts(written, refuses, expected):
    (setting,) = dialect.settings(flags.parse(written))
    assert dialect.predict(setting, refuses) == expected
