"""Which environment variables and arguments are secrets. These stay out of units, Compose files and reports."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

MASK = "[secret]"
NAME = re.compile(
    r"""PASSWORD | PASSWD | PASSPHRASE | SECRET | CREDENTIAL | (API|ACCESS|AUTH|PRIVATE)_?(KEY|TOKEN)
    | TOKEN($|_)
    | (^|_)(KEYS?|PASS|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|DSN|WEBHOOK)($|_)
    | (_PWD|KEY)$""",
    re.IGNORECASE | re.VERBOSE,
)
# A URL with a password, or a token of the Hub, OpenAI or GitHub.
VALUE = re.compile(r"://[^/\s:]*:[^/\s]+@|^(hf_|sk-|ghp_|github_pat_)[\w-]{16,}$")
API_KEY = re.compile("API_?KEY")  # in the name of a variable
# Narrower than NAME, since a match gets an entry of the inventory refused.
FLAG = re.compile(r"--?(.*[-_.])?(api[-_]?keys?|(access|secret)[-_]key|token|password|passwd|secret)", re.IGNORECASE)
# Not secrets: what a shell is to expand, as under `sh -c`, or a model's token, as in --eos-token '</s>'.
NO_SECRET = re.compile(r"""["']?[$<\[-].*|\d{1,6}|true|false|""")


def is_secret(name: str, value: str) -> bool:
    return bool(NAME.search(name) or VALUE.search(value))


def only(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if is_secret(name, value)}


def without(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not is_secret(name, value)}


def in_arguments(words: Iterable[str]) -> list[str]:
    """Returns the secrets on a command line."""
    split = [part for word in words for part in ([word] if word.startswith("-") else word.split() or [""])]
    suspects = [value for before, value in word_pairs(split) if FLAG.fullmatch(before) or VALUE.search(value)]
    return [value for value in suspects if not NO_SECRET.fullmatch(value)]


def word_pairs(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs each word with the one before it, taking --flag=value as two. A secret may look like a flag itself."""
    return itertools.pairwise(
        ["", *(part for word in words for part in word.split("=", 1 if word.startswith("-") else 0))]
    )


def masked(text: str, values: Iterable[str]) -> str:
    for value in filter(None, values):
        text = text.replace(value, MASK)
    return text
