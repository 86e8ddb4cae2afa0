"""The database of requests, and the spool files that HAProxy left."""

import contextlib
import datetime
import sqlite3
import time

import pytest

from llamarig.agent.maintenance import backups
from llamarig.agent.store.rig import Rig
from llamarig.agent.usage import database, queries
from llamarig.common import times
from llamarig.common.errors import InputError, RigError
from llamarig.protocol.names import GATEWAY_FOLDER, USAGE_DATABASE

NOON = datetime.datetime.combine(datetime.date.today(), datetime.time(12)).timestamp() - 3 * times.DAY


def new_rig(root):
    rig = Rig(str(root), "test")
    rig.create()
    (rig.root / GATEWAY_FOLDER).mkdir()
    return rig


@pytest.fixture
def rig(tmp_path):
    return new_rig(tmp_path)


def lines(at, person="ann", prompt=10):
    return (
        f"begin\t{at}\t{at}\t{person}\t10.0.0.7\t/v1/completions\t1\n"
        f"route\t{at}\t{at}\tchat\tspark\n"
        f"end\t{at}\t{at}\t200\t{prompt}\t0\t1\t\t\n"
    )


def spool(rig, text, name="usage-1.spool"):
    with (rig.root / GATEWAY_FOLDER / name).open("a") as file:
        file.write(text)
    return rig.root / GATEWAY_FOLDER / name


def prompts(rig, since=0, **only):
    with database.opened(rig) as opened:
        return [each.prompt_tokens for each in queries.totals(opened, since, **only)]


def test_since_is_exact_within_a_day(rig):
    spool(rig, lines(NOON, prompt=1) + lines(NOON + 60, prompt=20) + lines(NOON + times.DAY, "bob", 300))
    assert prompts(rig) == [21, 300] and prompts(rig, NOON + 1) == [20, 300] and prompts(rig, NOON + 61) == [300]
    assert prompts(rig, person="bob") == [300] and prompts(rig, model="other") == []


def test_a_spool_counts_once_also_after_a_torn_line_and_from_where_an_earlier_release_had_read_it(rig):
    taken = lines(NOON, prompt=1)
    assert prompts(rig) == []
    with database.opened(rig) as opened:
        opened.execute("INSERT INTO spools VALUES ('usage-1.spool', ?)", (len(taken),))
    unfinished = lines(NOON + 2).partition("end")[0]
    file = spool(rig, taken + "begin\ttorn\t17" + "route\tx\t1\tchat\t\n" + lines(NOON + 1) + unfinished)
    assert prompts(rig) == prompts(rig) == [10] and not file.exists()
    with database.opened(rig) as opened:
        assert [each.status for each in queries.recent(opened, 9, 0)] == [502, 200]


def test_restoring_a_damaged_database_counts_nothing_twice(rig):
    spool(rig, lines(NOON))
    saved = backups.take(rig)
    (rig.root / GATEWAY_FOLDER / USAGE_DATABASE).write_text("something else " * 100)
    with pytest.raises(RigError, match="is damaged"):
        prompts(rig)
    backups.restore(rig, saved)
    assert prompts(rig) == [10]


def test_old_requests_go_and_their_days_stay(rig):
    spool(rig, lines(time.time() - 91 * times.DAY) + lines(NOON))
    with database.opened(rig) as opened:
        assert [each.at for each in queries.recent(opened, 9, 0)] == [NOON]
    assert prompts(rig) == [10, 10]


def test_a_backup_adds_to_what_a_wiped_host_has_counted_since_and_only_once(rig, tmp_path):
    spool(rig, lines(NOON))
    prompts(rig)
    saved = backups.take(rig)
    assert backups.restore(rig, saved) == []
    wiped = new_rig(tmp_path / "wiped")
    spool(wiped, lines(NOON + 1, prompt=5))
    assert backups.restore(wiped, saved) == ["restore the usage of each day"] and backups.restore(wiped, saved) == []
    assert prompts(wiped) == [15]


def test_a_damaged_database_is_set_aside_and_a_newer_one_left_alone(rig):
    file = rig.root / GATEWAY_FOLDER / USAGE_DATABASE
    file.write_text("something else " * 100)
    spool(rig, lines(NOON))
    with pytest.raises(RigError, match="is damaged"):
        prompts(rig)
    assert prompts(rig) == [10] and file.with_name(f"{USAGE_DATABASE}.damaged").exists()
    with contextlib.closing(sqlite3.connect(file)) as newer:
        newer.execute("PRAGMA user_version = 2")
    with pytest.raises(RigError, match="has format 2"):
        prompts(rig)


def test_since_takes_a_while_a_day_or_a_time():
    midnight = datetime.datetime.combine(datetime.date.today(), datetime.time())
    assert times.parse_since(None) == 0 and times.parse_since(" 1H30m ") == pytest.approx(time.time() - 5400, abs=30)
    assert times.parse_since("today") == times.parse_since("0:00") == midnight.timestamp()
    assert times.parse_since("Yesterday 21:00") == (midnight - datetime.timedelta(hours=3)).timestamp()
    assert time.time() - 25 * 3600 < times.parse_since("23:59") <= time.time()
    assert times.parse_since("2020-01-01T00:00+00:00") == 1577836800 and times.parse_since("99999w") == 1


@pytest.mark.parametrize("text", ["", "7", "-1d", "last night", "25:00", "2020-13-01", "2999-01-01", "0001-01-01"])
def test_what_is_no_time_in_the_past_is_refused(text):
    with pytest.raises(InputError):
        times.parse_since(text)
