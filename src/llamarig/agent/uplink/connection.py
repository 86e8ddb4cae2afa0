"""A private connection to a gateway. Nothing is sent until the gateway has shown the certificate that is pinned."""

import http.client
import socket

from llamarig.agent.runtimes import api
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import PRIVATE_NAME, Uplink

TIMEOUT = 5
DEPLOY_BOTH = "Run `deploy` for both hosts."


class Connection:
    """A TLS connection to one gateway. It stays open between requests, and is reopened when needed."""

    def __init__(self, uplink: Uplink) -> None:
        self.uplink = uplink
        self._http = http.client.HTTPConnection(PRIVATE_NAME, uplink.port)
        self._http.auto_open = False

    def post(self, path: str, body: str) -> bytes:
        """Posts the body, and returns the response's body. Raises RigError."""
        uplink = self.uplink
        try:
            self._http.sock = self._http.sock or self._open()
            self._http.request("POST", path, body.encode(), {"Authorization": f"Bearer {uplink.token}"})
            response = self._http.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            remedy = "Check that it runs, and that no firewall is in the way."
            raise RigError(f"It cannot be reached at {uplink.address}, port {uplink.port}: {error}.", remedy) from None
        if response.status != 200:
            raise RigError(f"It answers this host's report with HTTP {response.status}.", DEPLOY_BOTH)
        return answer

    def close(self) -> None:
        self._http.close()

    def _open(self) -> socket.socket:
        uplink = self.uplink
        if not uplink.address:
            raise RigError("It listens only on its own host's loopback.", "Set `bind` under rig_gateway.")
        plain = socket.create_connection((api.LOOPBACK.get(uplink.address, uplink.address), uplink.port), TIMEOUT)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secured = api.unverifying_context().wrap_socket(plain, server_hostname=PRIVATE_NAME)
        if api.fingerprint(secured) != uplink.certificate:
            secured.close()
            raise RigError(
                f"What answers at {uplink.address}, port {uplink.port} has another certificate.", DEPLOY_BOTH
            )
        return secured
