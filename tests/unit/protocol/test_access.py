"""No order of merges revives a key, loosens a limit or loses a live key."""

import dataclasses
import functools
import itertools
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamarig.agent.store.rig import Rig
from llamarig.common import wire
from llamarig.protocol import access, migrations
from llamarig.protocol.access import Key, Keyring, Limits, merge, sha256
from llamarig.protocol.backup import HostBackup
from llamarig.protocol.gateway import Registry

NAMES = st.sampled_from(["ann", "bob", "cy"])
TIMES = st.integers(0, 4).map(float)  # few, so that there are ties
LIMITS = {
    "models": st.sampled_from([[], ["a"], ["b"], ["a", "b"]]),
    "requests": st.integers(0, 2),
    "last_day": st.sampled_from(["", "2027-01-01", "2028-01-01"]),
    "admin": st.booleans(),
}
HASHES = st.sampled_from(["", "1", "2", "3"])
KEYS = st.builds(Key, HASHES, TIMES, st.builds(Limits, **LIMITS), st.dictionaries(st.sampled_from(list(LIMITS)), TIMES))
KEYRINGS = st.builds(
    Keyring, st.dictionaries(NAMES, KEYS), st.dictionaries(NAMES, TIMES), st.dictionaries(HASHES.filter(bool), TIMES)
)
ORDERS = st.tuples(
    st.sampled_from(["add", "limit", "revoke", "merge"]),
    NAMES,
    st.integers(0, 2),
    st.integers(0, 2),
    st.fixed_dictionaries({}, optional=LIMITS),
)


@given(KEYRINGS, KEYRINGS, KEYRINGS)
def test_order_and_repetition_do_not_matter(one, two, three):
    merged = merge(one, two, three)
    for first, second, third in itertools.permutations((one, two, three)):
        assert merge(merge(first, second), third) == merged == merge(merged, first)


@given(st.lists(ORDERS, max_size=25), st.randoms())
def test_copies_that_were_changed_apart_merge_to_what_the_owner_last_said(orders, chance):
    """Each order goes to one of three copies, which may be far behind. Every state that one has had is met again."""
    copies, said, ever = [Keyring()] * 3, {}, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(access.time, "time", itertools.count(1).__next__)
        for number, (order, name, at, other, limits) in enumerate(orders):
            if order == "add":
                copies[at], said[name] = (
                    copies[at].with_key(name, str(number), Limits(**limits)),
                    (str(number), Limits(**limits)),
                )
            elif order == "merge":
                copies[at] = merge(copies[at], chance.choice((copies[other], copies[other].without_hashes())))
            elif order == "revoke":
                copies[at] = copies[at].with_revoked([name])
                said.pop(name, None)
            elif name in copies[at].live():
                copies[at] = copies[at].with_limits(name, limits)
                said |= {name: (said[name][0], dataclasses.replace(said[name][1], **limits))} if name in said else {}
            ever += [copies[at], copies[at].without_hashes()]
    for copy in copies:  # whatever a host is given, the lock file tells it who has a key
        assert merge(copy, *(each.without_hashes() for each in ever)).names_with_keys() == said.keys()
    chance.shuffle(ever)
    live = functools.reduce(merge, ever, Keyring()).live()
    assert {name: (key.sha256, key.limits) for name, key in live.items()} == said


def test_the_lock_file_alone_keeps_an_old_copy_from_undoing_anything():
    old = (
        Keyring().with_key("ann", "1", Limits()).with_key("bob", "2", Limits(admin=True)).with_key("cy", "3", Limits())
    )
    new = old.with_revoked(["ann"]).with_limits("bob", {"admin": False}).with_key("cy", "4", Limits())
    public = new.without_hashes()
    assert not any(key.sha256 for key in public.keys.values()) and not public.revoked_hashes
    assert {name: key.limits for name, key in merge(old, public).live().items()} == {"bob": Limits()}
    assert merge(old, public).names_with_keys() == {"bob", "cy"} and merge(old, public).without_hashes() == public
    assert list(merge(merge(old, public).with_revoked(["cy"]), new).live()) == ["bob"]  # a lost key can be revoked


def test_a_change_outranks_what_it_follows_though_the_clock_was_set_back():
    future = Keyring({"ann": Key("1", time.time() + 10**8)})
    assert not merge(future, future.with_revoked(["ann"])).live()


def old_backup(of_a_host):
    return wire.decode(HostBackup, migrations.backup({"backups": {"box": of_a_host}})["backups"]["box"])


def test_format_1_opens_with_its_revocations_and_the_stricter_limit():
    def stored(limits, **more):
        keys = {
            "ann": {"sha256": "1", "added": 1, "limits": limits},
            "me-page": {"sha256": "2", "added": 1e9, "limits": {"admin": True}},
        }
        return {"format": 1, "hosts": {}, "keys": keys} | more

    host, backup = (
        wire.decode(Registry, migrations.registry(stored({"requests": 1}))).people,
        old_backup(stored({})).access.people,
    )
    assert merge(backup, host).live()["ann"].limits.requests == 1
    assert host.live()["me-page"].limits.last_day.startswith("2001-09-1")
    assert list(merge(host, old_backup(stored({}, keys={}, revoked=["1"])).access.people).live()) == ["me-page"]


@pytest.fixture
def key_file(tmp_path):
    rig = Rig(str(tmp_path / "rig"), "")
    rig.create()
    return rig.key_file


def test_an_api_key_that_an_earlier_release_replaced_does_not_come_back_from_its_backup(key_file):
    def backup(key, activated):
        services = {"chat": {"generations": [], "activated": activated}}
        return old_backup({"api_keys": [key], "services": services})

    key_file.file.write_text("second\n")
    os.utime(key_file.file, (200, 200))
    key_file.merge(backup("first", 100).access.api_keys, ["first"])
    assert key_file.keys() == ["second"]
    lock = key_file.history().without_hashes()
    for path in key_file.paths:  # a wipe
        path.unlink(missing_ok=True)
    key_file.merge(merge(backup("second", 300).access.api_keys, Keyring(revoked=lock.revoked)), ["second"])
    assert key_file.keys() == ["second"]


def test_losing_the_history_of_the_api_keys_loses_none_of_them(key_file):
    key_file.ensure()
    key_file.replace("mine")
    lock = Keyring(revoked=key_file.history().without_hashes().revoked)
    for path in key_file.paths[:3]:
        path.unlink(missing_ok=True)
    key_file.merge(lock, [])
    assert key_file.keys() == ["mine"] and [key.sha256 for key in key_file.history().live().values()] == [
        sha256("mine")
    ]
