"""The store behind the state, the lock file and the gateway's registry."""

from dataclasses import dataclass

import pytest

from llamarig.common.errors import RigError
from llamarig.common.store import Reading, Store


@dataclass
class Registry:
    keys: dict[str, int]


KEPT = Registry({"laptop": 1})


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "file.json", tmp_path / "copy.json", Registry, 1, "keys")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (None, "is missing"),
        (b"", "is empty"),
        (b'{"keys": {"lap', "is damaged"),
        (bytes(64), "is damaged"),
        (b"\xff\xfe\xfa", "is damaged"),
        (b"{}", "is damaged (it has no 'keys')"),
        (b'{"keys": []}', "is damaged"),
        (b'{"keys": {}, "format": "1"}', "is damaged"),
        (b'{\n<<<<<<< HEAD\n"keys": {}', "has conflict markers"),
    ],
)
def test_a_fault_is_named_and_the_last_good_copy_stands_in(store, text, fault):
    store.write(KEPT)
    store.file.unlink() if text is None else store.file.write_bytes(text)
    assert store.read() == Reading(KEPT, fault, is_missing=text is None, is_empty=text == b"")
    store.copy.unlink()
    assert (store.read().value, store.read().is_damaged) == (None, text is not None)
    store.write(KEPT)
    assert store.read() == Reading(KEPT)
    assert store.damaged.read_bytes() == text if text else not store.damaged.exists()


def test_a_newer_format_is_neither_read_nor_replaced(store):
    store.file.write_text(text := '{"format": 2, "keys": {}}')
    for use in (store.read, lambda: store.write(KEPT)):
        with pytest.raises(RigError, match="Upgrade llamarig"):
            use()
    assert store.file.read_text() == text and not store.copy.exists()
