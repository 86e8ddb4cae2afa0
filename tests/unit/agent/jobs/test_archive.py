"""Untrusted archives stay where they are put, and a bad one is explained."""

import errno
import http.client
import io
import tarfile
from unittest import mock

import pytest

from harness import web
from llamarig.agent.jobs import archive
from llamarig.agent.jobs.context import Context
from llamarig.agent.store.rig import Rig
from llamarig.common.errors import RigError
from llamarig.protocol.jobs import Archive


@pytest.mark.parametrize(
    "members", [{"../x": ""}, {"/tmp/x": ""}, {"up": "..", "up/x": ""}, {"key": "/etc/passwd"}, {"a": "b/..", "b": "."}]
)
def test_an_archive_cannot_reach_outside(tmp_path, members):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, link in members.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
            tar.addfile(entry, io.BytesIO())
    with pytest.raises(RigError, match="points outside"):
        archive.unpack(tmp_path / "a.tar", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar", "out"]


def with_hard_link(tmp_path, target):
    """Writes an archive with a file of 100 bytes, a folder, and a hard link to `target`."""
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        file = tarfile.TarInfo("file")
        file.size = 100
        tar.addfile(file, io.BytesIO(b"x" * 100))
        loop = [("loop", tarfile.SYMTYPE, "loop")] if target == "loop" else []
        for name, kind, link in [*loop, ("folder", tarfile.DIRTYPE, ""), ("copy", tarfile.LNKTYPE, target)]:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, link
            tar.addfile(entry)
    return tmp_path / "a.tar.gz"


def test_a_hard_link_is_copied_and_counts_as_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED", 200)
    archive.unpack(with_hard_link(tmp_path, "file"), tmp_path / "fits")
    assert (tmp_path / "fits/copy").read_bytes() == b"x" * 100
    monkeypatch.setattr(archive, "MAX_UNPACKED", 199)
    with pytest.raises(RigError, match="absurd size"):
        archive.unpack(with_hard_link(tmp_path, "file"), tmp_path / "out")


@pytest.mark.parametrize("target", ["missing", "folder", "loop"])
def test_a_hard_link_to_no_file_is_refused(tmp_path, target):
    with pytest.raises(RigError, match="'copy' links to no file"):
        archive.unpack(with_hard_link(tmp_path, target), tmp_path / "out")


@pytest.mark.parametrize(
    "error", [ConnectionResetError(), OSError(errno.EHOSTUNREACH, "No route"), http.client.IncompleteRead(b"")]
)
def test_a_connection_that_is_lost_midway_is_explained(tmp_path, monkeypatch, error):
    (rig := Rig(str(tmp_path), "")).create()
    response = mock.MagicMock(headers={}, **{"read.side_effect": [b"x", error]})
    monkeypatch.setattr("urllib.request.urlopen", lambda *_, **__: response)
    with pytest.raises(RigError, match="could not fetch"):
        archive.run(Context(rig), Archive("engines/a", "https://example.invalid/a.tar", "0" * 64))


def test_a_download_that_ends_early_is_not_taken_for_a_replaced_file(tmp_path, monkeypatch):
    (rig := Rig(str(tmp_path), "")).create()
    monkeypatch.setenv("no_proxy", "*")
    with (
        web.serving(lambda request: web.reply(request, 200, b"x" * 40, Content_Length=100)) as url,
        pytest.raises(RigError, match="ended after 40 of 100 bytes"),
    ):
        archive.run(Context(rig), Archive("engines/a", f"{url}/a.tar", "0" * 64))
