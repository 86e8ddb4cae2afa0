"""The sources of a model's bytes: the Hub, or another host."""

import contextlib
import http.client
import urllib.parse
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from llamarig.agent.jobs.partial import Span
from llamarig.common.retry import Headers, TransientError
from llamarig.protocol.jobs import HubAccess, PeerOffer
from llamarig.protocol.pins import ModelPin


@dataclass(frozen=True)
class Reply:
    status: int  # 200 or 206
    headers: Headers
    chunks: Iterator[bytes]


class Unavailable(Exception):
    """A peer cannot supply the file. Like that of TransientError, its message is a clause."""


class Source(Protocol):
    name: str
    phase: str  # the job's phase while it reads from this source
    connections: int
    retry_seconds: float  # how long to keep retrying
    retry_after_seconds: float  # the same, if the source has asked us to wait

    def get(self, path: str, span: Span) -> AbstractContextManager[Reply]:
        """Requests a span. Raises TransientError if a retry may help, also while the chunks are being read."""


def range_headers(span: Span) -> dict[str, str]:
    """Returns the headers for a span. They are always sent, as the Hub answers a plain GET of a huge file with 400."""
    return {"Range": f"bytes={span.start}-{span.end - 1}", "Accept-Encoding": "identity"}


class Hub:
    name = "the Hub"
    phase = "downloading"
    connections = 8  # at the 40 to 60 MB/s that people report for one, enough for 2.5 Gbit/s

    def __init__(self, access: HubAccess, pin: ModelPin) -> None:
        self._access = access
        self._pin = pin
        self.retry_seconds = access.retry_seconds
        self.retry_after_seconds = access.retry_seconds

    @contextlib.contextmanager
    def get(self, path: str, span: Span) -> Iterator[Reply]:
        """Requests a span. Each request is redirected anew, since the signed URLs of the Hub's storage expire."""
        from llamarig.common import hub_client  # first, since it turns the library's telemetry off

        # isort: split
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]  # its __all__ is computed

        access, pin = self._access, self._pin
        url = hf_hub_url(pin.repo, path, revision=pin.revision, endpoint=access.endpoint or None)
        headers = build_hf_headers(token=access.token or None) | range_headers(span)
        name = f"{pin.repo}/{path}"
        with hub_client.get(url, name, headers, access.stall_seconds) as response:
            if response.status_code == 416:
                raise hub_client.refusal(response, name)
            yield Reply(response.status_code, response.headers, response.iter_bytes())


class Peer:
    """Another host of the lab, which has offered a model. Requests to it bypass any proxy."""

    connections = 1
    retry_seconds: float = 5
    CONNECT_SECONDS = 5

    def __init__(self, offer: PeerOffer, access: HubAccess) -> None:
        self._offer = offer
        self._stall_seconds = access.stall_seconds
        self.name = offer.peer
        self.phase = f"copying from {offer.peer}"
        self.retry_after_seconds = access.retry_seconds  # as long as the peer may itself wait for the Hub

    @contextlib.contextmanager
    def get(self, path: str, span: Span) -> Iterator[Reply]:
        with self._request("GET", path, range_headers(span)) as response:
            if response.status == 503:
                raise TransientError(f"{self.name} is still fetching it", retry_after=1)
            if response.status != 206:
                raise Unavailable("it does not have all of it")
            yield Reply(response.status, response.headers, self._chunks(response))

    def close(self) -> None:
        """Closes the offer, so that the peer's port closes now and not after its idle timeout."""
        with contextlib.suppress(TransientError), self._request("DELETE", "", {}):
            pass

    @contextlib.contextmanager
    def _request(self, method: str, path: str, headers: dict[str, str]) -> Iterator[http.client.HTTPResponse]:
        offer = self._offer
        connection = http.client.HTTPConnection(offer.address, offer.port, timeout=self.CONNECT_SECONDS)
        with contextlib.closing(connection):
            with self._translate_errors():
                connection.request(
                    method, f"/{urllib.parse.quote(path)}", headers=headers | {"Authorization": f"Bearer {offer.token}"}
                )
                connection.sock.settimeout(self._stall_seconds)
                response = connection.getresponse()
            with response:
                yield response

    def _chunks(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        with self._translate_errors():
            while chunk := response.read1(1 << 20):
                yield chunk

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turns errors into TransientError. Wrap only the connection's calls, since a full disk is an OSError too."""
        offer = self._offer
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            raise TransientError(f"the connection to {offer.address}:{offer.port} fails ({error})") from None
