"""What a refused login says about a key file."""

from unittest import mock

import paramiko
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from llamarig.common.errors import RigError
from llamarig.connections.ssh.auth import Strategy
from llamarig.connections.ssh.settings import Settings


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_only_an_encrypted_key_is_said_to_need_a_passphrase(tmp_path, monkeypatch, is_corrupt):
    encrypted = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.BestAvailableEncryption(b"x")
    )
    (file := tmp_path / "key").write_bytes(encrypted[:60] if is_corrupt else encrypted)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "no-agent"))
    values = {"hostname": ["box"], "user": ["me"], "port": ["22"], "batchmode": ["yes"], "identityfile": [str(file)]}
    transport = mock.Mock(auth_timeout=5, auth_handler=None)
    transport.auth_none.side_effect = paramiko.BadAuthenticationType("refused", ["publickey"])
    transport.is_authenticated.return_value = False

    for _ in range(2):  # a second host finds what the first one loaded
        with pytest.raises(RigError, match="does not let me in") as refusal:
            Strategy(Settings("box", [], values), mock.Mock(), str).authenticate(transport)
        assert ("needs its passphrase" in str(refusal.value)) != is_corrupt
