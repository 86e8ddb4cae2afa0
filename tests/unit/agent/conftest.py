import contextlib

import pytest

from harness.scripted_host import ScriptedHost


@pytest.fixture
def box(tmp_path):
    with contextlib.closing(ScriptedHost(tmp_path)) as host:
        yield host


@pytest.fixture
def watched(box):
    with box.watching():
        yield box
