"""What a loan gives to whom, and for how long."""

import hashlib

import pytest

from harness.project import eventually, http
from llamarig.agent.jobs import peer_server
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import sockets
from llamarig.common import tcp
from llamarig.protocol.pins import ModelPin, PinnedFile

NAME = "Q8 0/m#1?.gguf"
PIN = ModelPin("lab/m", "lab/m", "1", [PinnedFile(NAME, 10, hashlib.sha256(b"0123456789").hexdigest())])
ASKED = "Q8%200/m%231%3F.gguf"
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def rig(tmp_path):
    made = Rig(str(tmp_path), "")
    made.create()
    (tmp_path / PIN.artefacts[0]).parent.mkdir(parents=True)
    (tmp_path / PIN.artefacts[0]).write_bytes(b"0123456789")
    (tmp_path / "api-key").write_text("secret")
    return made


def get(loan, path, token):
    return http("GET", f"http://{loan.address}:{loan.port}/{path}", token, headers={"Range": "bytes=2-4"})


def test_only_its_borrower_gets_only_its_model_until_it_is_returned(rig):
    loan = peer_server.offer(rig, "a", PIN, "127.0.0.1")
    place = f"{loan.address}:{loan.port}"
    try:
        assert get(loan, ASKED, loan.token).content == b"234"
        assert [get(loan, ASKED, token).status_code for token in ("", "wrong", "é")] == [401] * 3
        assert get(loan, "..%2F..%2F..%2F..%2Fapi-key", loan.token).status_code == 404
        assert http("DELETE", f"http://{place}/").status_code == 401 and tcp.accepts(place)
    finally:
        http("DELETE", f"http://{place}/", loan.token)
    eventually(lambda: not tcp.accepts(place))


def test_a_loan_that_nobody_uses_ends_though_strangers_knock(rig, monkeypatch):
    monkeypatch.setattr(peer_server, "IDLE_SECONDS", 0.3)
    loan = peer_server.offer(rig, "a", PIN, "127.0.0.1")
    eventually(lambda: not tcp.accepts(f"{loan.address}:{loan.port}"), 20, every=0.05)


def test_a_file_that_is_cut_short_is_not_offered(rig):
    (rig.root / PIN.artefacts[0]).write_bytes(b"01234")
    assert peer_server.offer(rig, "a", PIN, "127.0.0.1") is None


@pytest.mark.parametrize(
    ("own", "other", "is_private"),
    [
        ("192.168.1.5", "192.168.1.6", True),
        ("100.64.0.1", "100.100.1.1", True),  # Tailscale
        ("192.168.1.5", "1.2.3.4", False),
        ("1.2.3.4", "10.0.0.1", False),
    ],
)
def test_nothing_is_lent_to_or_on_an_address_of_the_internet(monkeypatch, own, other, is_private):
    for method, result in {"connect": None, "getsockname": (own, 1), "getpeername": (other, 9)}.items():
        monkeypatch.setattr(sockets.socket.socket, method, lambda *_, result=result: result)
    assert sockets.private_address_towards(other) == (own if is_private else "")
