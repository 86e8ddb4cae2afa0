"""Where a model's bytes come from."""

import contextlib
import http.client
import urllib.parse
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from llamarig.agent.jobs.partial import Span
from llamarig.common.retry import Headers, TransientError
from llamarig.protocol.jobs import HubAccess, Loan
from llamarig.protocol.pins import ModelPin


@dataclass(frozen=True)
class Reply:
    status: int  # 200 or 206
    headers: Headers
    chunks: Iterator[bytes]


class Unavailable(Exception):
    """A lender cannot supply the file. Its text is a clause, as that of TransientError is."""


class Source(Protocol):
    name: str
    phase: str  # of a job while bytes come from it
    connections: int
    patience_seconds: float
    patience_seconds_if_asked: float

    def get(self, path: str, span: Span) -> AbstractContextManager[Reply]:
        """Raises TransientError for what may pass, also while the chunks are read. Other errors are final."""


def range_headers(span: Span) -> dict[str, str]:
    """For the first byte too: the Hub's storage answers a plain GET of a very large file with 400."""
    return {"Range": f"bytes={span.start}-{span.end - 1}", "Accept-Encoding": "identity"}


class Hub:
    name = "the Hub"
    phase = "downloading"
    connections = 8  # at the 40 to 60 MB/s that people report for one, enough for 2.5 Gbit/s

    def __init__(self, access: HubAccess, pin: ModelPin) -> None:
        self._access = access
        self._pin = pin
        self.patience_seconds = access.patience_seconds
        self.patience_seconds_if_asked = access.patience_seconds

    @contextlib.contextmanager
    def get(self, path: str, span: Span) -> Iterator[Reply]:
        """Each range is redirected anew, since an address of the Hub's storage is signed for a while only."""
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


class Lender:
    """Another host of the lab, at the far end of a loan. No proxy is asked."""

    connections = 1
    patience_seconds: float = 5
    CONNECT_SECONDS = 5

    def __init__(self, loan: Loan, access: HubAccess) -> None:
        self._loan = loan
        self._stall_seconds = access.stall_seconds
        self.name = loan.lender
        self.phase = f"copying from {loan.lender}"
        self.patience_seconds_if_asked = access.patience_seconds  # for as long as it may be waiting for the Hub

    @contextlib.contextmanager
    def get(self, path: str, span: Span) -> Iterator[Reply]:
        with self._request("GET", path, range_headers(span)) as response:
            if response.status == 503:
                raise TransientError(f"{self.name} is still fetching it", retry_after=1)
            if response.status != 206:
                raise Unavailable("it does not have all of it")
            yield Reply(response.status, response.headers, self._chunks(response))

    def give_back(self) -> None:
        """Its port closes now, and not only once it has been idle."""
        with contextlib.suppress(TransientError), self._request("DELETE", "", {}):
            pass

    @contextlib.contextmanager
    def _request(self, method: str, path: str, headers: dict[str, str]) -> Iterator[http.client.HTTPResponse]:
        loan = self._loan
        connection = http.client.HTTPConnection(loan.address, loan.port, timeout=self.CONNECT_SECONDS)
        with contextlib.closing(connection):
            with self._as_trouble():
                connection.request(
                    method, f"/{urllib.parse.quote(path)}", headers=headers | {"Authorization": f"Bearer {loan.token}"}
                )
                connection.sock.settimeout(self._stall_seconds)
                response = connection.getresponse()
            with response:
                yield response

    def _chunks(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        with self._as_trouble():
            while chunk := response.read1(1 << 20):
                yield chunk

    @contextlib.contextmanager
    def _as_trouble(self) -> Iterator[None]:
        """Only around the connection's own calls, since a full disk is an OSError too."""
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            raise TransientError(f"the connection to {self._loan.address}:{self._loan.port} fails ({error})") from None
