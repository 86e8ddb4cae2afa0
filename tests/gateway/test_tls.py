"""TLS towards clients, and towards servers."""

import ssl

import pytest
import requests

from harness import parts
from harness.project import eventually
from harness.project import http as request
from harness.scripted_gateway import Gateway, refusal
from llamarig.agent.gateway import control, inspection, tls
from llamarig.common.errors import RigError
from llamarig.connections import certificates


def issue(folder):
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=lab"
    files = ["-keyout", folder / "key.pem", "-out", folder / "cert.pem"]
    parts.run("openssl", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files)
    return [str(folder / "cert.pem"), str(folder / "key.pem")]


def test_clients_get_the_users_certificate_and_a_renewed_one_and_hosts_the_private_one(tmp_path):
    files = issue(tmp_path)
    with Gateway(tmp_path / "rig", tls_files=files) as gateway:
        gateway.serve(reports=True)

        def is_verified():
            try:
                return request("GET", f"https://127.0.0.1:{gateway.port}/v1/models", "ann", verify=files[0]).ok
            except requests.exceptions.SSLError:
                return False

        assert is_verified() and gateway.report("chat healthy 1 512")
        with pytest.raises(requests.ConnectionError):
            gateway.get("/v1/models")
        issue(tmp_path)
        assert not is_verified()
        control.repair(gateway.rig)  # as the watchdog does
        eventually(is_verified, 5)

        (tmp_path / "key.pem").write_text("half a renewal")
        control.repair(gateway.rig)
        with pytest.raises(RigError, match="cannot use"):
            gateway.configure(wait=31)
        gateway.replace()
        assert is_verified()


def test_without_tls_no_client_is_shown_the_private_certificate(gateway):
    with pytest.raises(ssl.SSLError):
        ssl.get_server_certificate(("127.0.0.1", gateway.port))


def test_a_server_with_tls_gets_requests_only_if_it_shows_the_certificate_that_its_host_has_named(gateway):
    gateway.configure(wait=0.5)
    identity = certificates.new_identity()
    server = gateway.server(tls=tls.server_context(identity.pem))
    for certificate in ("", certificates.new_identity().sha256):
        gateway.enrol(server.replica(tls=True, certificate=certificate))
        assert refusal(gateway.ask()) == (503, "model_unavailable") and not server.seen
        assert "another certificate" in inspection.inspect(gateway.rig).routes[0].problem
    gateway.enrol(server.replica(tls=True, certificate=identity.sha256))
    eventually(lambda: gateway.ask().ok, 5)
