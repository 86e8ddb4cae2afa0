"""The HTTP API of one service, as seen from its own host."""

import contextlib
import http.client
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from llamarig.agent.system import sockets
from llamarig.protocol.spec import Kind, Spec

REFUSED, SILENT = -1, 0


@dataclass(frozen=True)
class Reply:
    status: int  # an HTTP status, REFUSED, or SILENT for a time-out
    body: Any = None

    @property
    def ok(self) -> bool:
        return self.status == 200

    def get(self, *path: str | int) -> Any:
        """The value at that place in the body, or None."""
        value = self.body
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return None
        return value


class Api:
    def __init__(self, spec: Spec, key: str) -> None:
        self.spec = spec
        self._address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(spec.bind, spec.bind)
        self._headers = {"Content-Type": "application/json"}
        if spec.keyed:
            self._headers["Authorization"] = f"Bearer {key}"

    def request(self, path: str, body: object = None, timeout: float = 3) -> Reply:
        try:
            with self.open(path, body, timeout) as response:
                text = response.read().decode(errors="replace")
        except TimeoutError:
            return Reply(SILENT)
        except (OSError, http.client.HTTPException):
            return Reply(REFUSED)
        try:
            return Reply(response.status, json.loads(text))
        except ValueError:
            return Reply(response.status, text)

    @contextlib.contextmanager
    def open(self, path: str, body: object, timeout: float) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(self._connection(timeout)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, self.spec.prefix + path, data, self._headers)
            yield connection.getresponse()

    def health(self, timeout: float = 3) -> Reply:
        if self.spec.kind is Kind.RPC_WORKER:  # it speaks no HTTP, and serves one connection at a time
            return Reply(200 if any(each.port == self.spec.port for each in sockets.listeners()) else REFUSED)
        return self.request(self.spec.health.path, timeout=timeout)

    def is_open(self) -> bool:
        """Whether a server that should want a key takes a request without one."""
        return self.spec.keyed and Api(self.spec, "none")._knock() in (200, 400, 422, 500, 501)

    def refuses_our_key(self) -> bool:
        return self.spec.keyed and self.spec.kind is Kind.MODEL and self.request("/props").status == 401

    def _knock(self) -> int:
        """With a request that is too empty to cost anything."""
        return self.request("/v1/chat/completions", {}).status

    def sleeping(self) -> bool:
        return bool(self.spec.sleep_after and self.request("/props").get("is_sleeping"))

    def slots(self, timeout: float = 3) -> Reply:
        """Unlike /health this goes through the inference loop. It wakes a sleeping server."""
        return self.request("/slots", timeout=timeout)

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        if not self.spec.tls:
            return http.client.HTTPConnection(self._address, self.spec.port, timeout=timeout)
        import ssl

        # The certificate names the host as others see it, not the address that we reach it by.
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return http.client.HTTPSConnection(self._address, self.spec.port, timeout=timeout, context=context)


def busy_slots(slots: Reply) -> list[dict[str, Any]]:
    listed = slots.body if isinstance(slots.body, list) else []
    return [slot for slot in listed if slot.get("is_processing") or slot.get("state")]  # ik has `state`
