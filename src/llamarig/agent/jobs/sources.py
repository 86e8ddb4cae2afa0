"""Where a model's bytes come from."""

import contextlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from llamarig.agent.jobs.partial import Span
from llamarig.common import patience
from llamarig.common.errors import RigError
from llamarig.common.patience import Headers, Trouble
from llamarig.protocol.jobs import HubAccess
from llamarig.protocol.pins import ModelPin


@dataclass(frozen=True)
class Reply:
    status: int  # 200 or 206
    headers: Headers
    chunks: Iterator[bytes]


class Source(Protocol):
    name: str
    phase: str  # of a job while bytes come from it
    connections: int
    patience_seconds: float
    patience_seconds_if_asked: float

    def get(self, path: str, span: Span) -> AbstractContextManager[Reply]:
        """Raises Trouble for what may pass, also while the chunks are read, and RigError for what will not."""


def range_headers(span: Span) -> dict[str, str]:
    """For the first byte too: the Hub's storage answers a plain GET of a very large file with 400."""
    return {"Range": f"bytes={span.start}-{span.end - 1}", "Accept-Encoding": "identity"}


class Hub:
    """huggingface_hub supplies the URL, the credentials and the HTTP client."""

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
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        import httpx2
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]  # its __all__ is computed

        access, pin = self._access, self._pin
        url = hf_hub_url(pin.repo, path, revision=pin.revision, endpoint=access.endpoint or None)
        headers = build_hf_headers(token=access.token or None) | range_headers(span)
        try:
            with get_session().stream(
                "GET", url, headers=headers, timeout=access.stall_seconds, follow_redirects=True
            ) as response:
                status = response.status_code
                patience.raise_for_trouble(self.name, status, response.headers)
                if status in (200, 206):
                    yield Reply(status, response.headers, response.iter_bytes())
                elif response.url.netloc != httpx2.URL(url).netloc:  # the Hub itself has let us in
                    raise Trouble(f"{response.url.host}, to which the Hub redirects, answers {status}")
                else:
                    raise RigError(
                        f"The Hub answers {status} for {pin.repo}/{path}.",
                        "If the repository is gated, accept its licence and set HF_TOKEN. "
                        "If the pinned revision is gone, `refresh` pins the current one.",
                    )
        except httpx2.TimeoutException:
            raise Trouble("the Hub is silent") from None
        except httpx2.RequestError as error:
            raise Trouble(f"the connection to the Hub fails ({str(error) or type(error).__name__})") from None
