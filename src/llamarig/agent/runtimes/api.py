"""Clients for a service's API, used from its own host. Each kind of service has a class."""

import contextlib
import hashlib
import http.client
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from llamarig.agent.system import sockets
from llamarig.protocol.spec import Kind, Spec

if TYPE_CHECKING:
    import ssl

REFUSED = -1
SILENT = 0
NOT_OFFERED = 404
NO_SLOTS = 501  # what /slots answers under --no-slots
SLOT_FILE_SECONDS = 300
LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Reply:
    status: int  # an HTTP status, REFUSED, or SILENT for a time-out
    body: Any = None

    @property
    def ok(self) -> bool:
        return self.status == 200

    def get(self, *path: str | int) -> Any:
        """Returns the value at that path in the body, or None."""
        value = self.body
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return None
        return value


class Api:
    """A server that speaks HTTP and has a health path: the gateway, or an image such as vLLM's."""

    has_slots = False  # each holds one user's prompt, which a request of ours could push out

    def __init__(self, spec: Spec, key: str) -> None:
        self.spec = spec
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
        with contextlib.closing(connect(self.spec.bind, self.spec.port, self.spec.tls, timeout)) as connection:
            if body is None:
                connection.request("GET", self.spec.prefix + path, headers=self._headers)
            else:
                connection.request("POST", self.spec.prefix + path, json.dumps(body), self._headers)
            yield connection.getresponse()

    def health(self, timeout: float = 3) -> Reply:
        return self.request(self.spec.health.path, timeout=timeout)

    def accepts_any_key(self) -> bool:
        """Returns whether a server that should require a key accepts a request without one."""
        if not self.spec.keyed:
            return False
        wrong_key = Api(self.spec, "none")
        reply = wrong_key.request("/v1/chat/completions", {})  # too empty to cost anything
        return reply.status in (200, 400, 422, 500, 501)

    def refuses_our_key(self) -> bool:
        return self.spec.keyed and self.properties().status == 401

    def sleeping(self) -> bool:
        return bool(self.spec.sleep_after and self.properties().get("is_sleeping"))

    def properties(self, timeout: float = 3) -> Reply:
        return Reply(NOT_OFFERED)

    def slots(self, timeout: float = 3) -> Reply:
        return Reply(NOT_OFFERED)

    def slots_and_context(self) -> tuple[int | None, int | None]:
        """Returns the number of slots, and the context of each."""
        properties = self.properties()
        return properties.get("total_slots"), properties.get("default_generation_settings", "n_ctx")

    def slot_action(self, slot: int, action: str, filename: str = "") -> Reply:
        """Saves, restores or erases a slot: `action` is "save", "restore" or "erase"."""
        return self.request(f"/slots/{slot}?action={action}", {"filename": filename}, SLOT_FILE_SECONDS)

    def takes_images(self) -> bool:
        return False

    def cache_options(self, cached: bool) -> dict[str, bool]:
        """Returns the fields of a request that turn the prompt cache on or off."""
        return {}


class LlamaApi(Api):
    """A llama-server."""

    has_slots = True

    def properties(self, timeout: float = 3) -> Reply:
        return self.request("/props", timeout=timeout)

    def slots(self, timeout: float = 3) -> Reply:
        """Requests /slots. Unlike /health, that goes through the inference loop, and wakes a sleeping server."""
        return self.request("/slots", timeout=timeout)

    def takes_images(self) -> bool:
        """Returns whether it has a projector, unless the server says that the projector is for audio alone."""
        if "--mmproj" not in self.spec.launch.argv:
            return False
        modalities = self.properties().get("modalities") or {}
        return bool(modalities.get("vision") or not modalities.get("audio"))

    def cache_options(self, cached: bool) -> dict[str, bool]:
        return {"cache_prompt": cached}


class WorkerApi(Api):
    """An RPC worker. It speaks no HTTP, and serves one connection at a time, so nothing here connects to it."""

    def health(self, timeout: float = 3) -> Reply:
        return Reply(200 if sockets.is_listening(self.spec.port) else REFUSED)


_APIS: dict[Kind, type[Api]] = {
    Kind.MODEL: LlamaApi,
    Kind.OTHER_IMAGE: Api,
    Kind.GATEWAY: Api,
    Kind.RPC_WORKER: WorkerApi,
}


def connect(address: str, port: int, tls: bool, timeout: float) -> http.client.HTTPConnection:
    """Returns an HTTP or HTTPS connection. A wildcard address, as a server on this host may bind, means loopback."""
    address = LOOPBACK.get(address, address)
    if not tls:
        return http.client.HTTPConnection(address, port, timeout=timeout)
    return http.client.HTTPSConnection(address, port, timeout=timeout, context=unverifying_context())


def unverifying_context() -> "ssl.SSLContext":
    """Returns a TLS context that verifies nothing.

    It is for a server on this host, whose certificate names it as others see it, and for a caller that pins one.
    """
    import ssl  # a Python that was built by hand may lack it

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def fingerprint(tls_socket: "ssl.SSLSocket") -> str:
    """Returns the SHA-256 of the certificate that the other end has shown."""
    return hashlib.sha256(tls_socket.getpeercert(binary_form=True) or b"").hexdigest()


def certificate(spec: Spec) -> str:
    """Returns the SHA-256 of the certificate that a server on this host shows, or ""."""
    with contextlib.suppress(OSError), contextlib.closing(connect(spec.bind, spec.port, spec.tls, 1)) as connection:
        if spec.tls and isinstance(connection, http.client.HTTPSConnection):  # without ssl, there is no such class
            connection.connect()
            return fingerprint(connection.sock)
    return ""


def api_for(spec: Spec, key: str) -> Api:
    return _APIS[spec.kind](spec, key)


def listed_slots(slots: Reply) -> list[dict[str, Any]]:
    return slots.body if isinstance(slots.body, list) else []


def busy_slots(slots: Reply) -> list[dict[str, Any]]:
    return [slot for slot in listed_slots(slots) if slot.get("is_processing") or slot.get("state")]  # ik has `state`


def shows_idle(slots: Reply) -> bool:
    """Returns whether a reply from /slots shows no busy slot. Returns False if the request failed."""
    return slots.ok and not busy_slots(slots)
