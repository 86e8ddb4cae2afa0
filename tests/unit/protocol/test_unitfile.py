"""Users' text stays text."""

import codecs
import re

import yaml
from hypothesis import given
from hypothesis import strategies as st

from llamarig.planning.service import compose
from llamarig.protocol import unitfile
from llamarig.protocol.names import slug

TEXT = st.text(
    st.sampled_from("%$\"'\\ \n\t;#{}`hx") | st.characters(blacklist_characters="\0", blacklist_categories=["Cs"])
)


def as_systemd_reads(line):
    """By systemd.syntax(7) and systemd.service(5). tests/hosts checks the same against the real one."""
    assert "\n" not in line and not re.search("%", line.replace("%%", ""))
    words = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', line.replace("%%", "%"), re.ASCII)
    assert all(not set(bare) & set("\"'\\;") for _, bare in words)
    unescaped = [bare or codecs.escape_decode(quoted.encode())[0].decode() for quoted, bare in words]
    assert not any("$" in word.replace("$$", "") for word in unescaped)
    return [word.replace("$$", "$") for word in unescaped]


@given(st.lists(TEXT))
def test_a_units_command(arguments):
    assert as_systemd_reads(unitfile.command(["/bin/x", *arguments])) == ["/bin/x", *arguments]


@given(TEXT)
def test_a_compose_value(text):
    loaded = yaml.safe_load(f"key: {compose._yaml([text])}")["key"][0]
    assert "$" not in loaded.replace("$$", "") and loaded.replace("$$", "$") == text


@given(st.sets(st.text("aA./:-_", min_size=1, max_size=4), min_size=2, max_size=2))
def test_names_stay_apart_as_files(names):
    slugs = set(map(slug, names))
    assert len(slugs) == 2 and all(re.fullmatch(r"[a-z0-9][a-z0-9_-]*", each) for each in slugs)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_a_unit_is_read_back_as_it_was_written(words):
    assert unitfile.words(" ".join(map(unitfile.word, words))) == words
    variables = {f"V{at}": word for at, word in enumerate(words)}
    assert unitfile.variables(unitfile.environment_file(variables)) == variables
