"""Asks about a release archive: whether it exists, and its sum."""

import contextlib
import hashlib
import re
import urllib.parse
from collections.abc import Iterator

import requests
import urllib3

from llamarig.common.errors import RigError

TIMEOUT = 30
MAX_SUMS_BYTES = 1 << 20


def exists(url: str) -> bool:
    with _opened(url) as response:
        return response.ok


def sha256(url: str) -> tuple[str, bool]:
    """Returns the sum, and whether its makers published that. If not, it is the sum of what the URL holds now."""
    folder, _, name = url.partition("?")[0].rpartition("/")
    line = rf"^([0-9a-f]{{64}})\s+\*?(?:\S*/)?{re.escape(urllib.parse.unquote(name))}\s*$"
    patterns = {
        f"{folder}/SHA256SUMS.txt": line,
        f"{folder}/SHA256SUMS": line,
        f"{folder}/{name}.sha256": r"\A([0-9a-f]{64})\b",
    }
    for sums_url, pattern in patterns.items():
        with _opened(sums_url) as response:
            text = response.raw.read(MAX_SUMS_BYTES, decode_content=True).decode(errors="replace")
            if response.ok and (match := re.search(pattern, text, re.MULTILINE | re.IGNORECASE)):
                return match[1].lower(), True
    digest = hashlib.sha256()
    with _opened(url) as response:
        response.raise_for_status()
        for chunk in response.raw.stream(1 << 20, decode_content=False):
            digest.update(chunk)
    return digest.hexdigest(), False


@contextlib.contextmanager
def _opened(url: str) -> Iterator[requests.Response]:
    """Yields the response. Raises for a 5xx or a 429, which must not be taken for a missing file."""
    try:
        with requests.get(url, timeout=TIMEOUT, stream=True, headers={"Accept-Encoding": "identity"}) as response:
            if response.status_code >= 500 or response.status_code == 429:
                response.raise_for_status()
            yield response
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise RigError(f"Cannot fetch {url}.", "Check the URL and the connection.", str(error)) from None
