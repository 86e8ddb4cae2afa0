"""Reads files from the Hugging Face Hub, on the controller and on a host. huggingface_hub supplies the HTTP client."""

import contextlib
import os
from collections.abc import Generator, Iterator

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read at import

import httpx2
import huggingface_hub
from huggingface_hub import constants

from llamarig.common import retry
from llamarig.common.errors import RigError
from llamarig.common.retry import TransientError

BAD_TOKEN = "Invalid credentials in Authorization header"  # a missing or private repository gets 401 too
GONE = "It no longer has the locked revision, nor the same bytes. `refresh --service NAME` takes what it has now."
REMEDIES = {
    401: "If the repository is gated or private, accept its licence and set HF_TOKEN.",
    402: "Use another account's token, or a mirror in HF_ENDPOINT, or wait until the allowance is renewed.",
    403: "If the repository is gated, accept its licence, and check that the token may read gated repositories.",
    404: GONE,
}


def session() -> httpx2.Client:
    """Returns the library's client, set up to raise TransientError and to authenticate with TokenAuth."""
    client = huggingface_hub.get_session()
    if _keep_token not in client.event_hooks["request"]:
        client.auth = TokenAuth()
        client.event_hooks["request"].append(_keep_token)
        client.event_hooks["response"].append(_raise_if_transient)
    return client


@contextlib.contextmanager
def get(url: str, name: str, headers: dict[str, str], timeout: float) -> Iterator[httpx2.Response]:
    """Opens a file, or a range of it. Raises TransientError if a retry may help, also while the body is read."""
    with (
        translate_network_errors(),
        session().stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response,
    ):
        if response.status_code in (200, 206, 416):
            yield response
        elif response.url.netloc == httpx2.URL(url).netloc or _is_the_hub(response.url):
            raise refusal(response, name)
        else:  # the Hub accepted the request, but some of its storage servers refuse one now and then
            raise TransientError(f"{response.url.host}, to which the Hub redirects, answers {response.status_code}")


def refusal(response: httpx2.Response, name: str) -> RigError:
    """Returns the error for a request that the Hub has refused, with the Hub's own message."""
    status = response.status_code
    return RigError(
        f"The Hub answers {status} for {name}.{quoted_message(response)}", REMEDIES.get(status, "Run again later.")
    )


def quoted_message(response: httpx2.Response) -> str:
    message = response.headers.get("X-Error-Message", "")
    return f' It says: "{message}"' if message else ""


@contextlib.contextmanager
def translate_network_errors() -> Iterator[None]:
    """Turns the client's network errors into TransientError, or into RigError if a retry cannot help."""
    try:
        yield
    except (httpx2.UnsupportedProtocol, httpx2.InvalidURL, huggingface_hub.errors.OfflineModeIsEnabled) as error:
        raise RigError(f"Cannot reach the Hub: {error}.", "Check HF_ENDPOINT and HF_HUB_OFFLINE.") from None
    except httpx2.TimeoutException:
        raise TransientError("the Hub is silent") from None
    except httpx2.RequestError as error:
        raise TransientError(f"the connection to the Hub fails ({str(error) or type(error).__name__})") from None


class TokenAuth(httpx2.Auth):
    """Retries without a revoked or expired token, since the Hub refuses even public files to such a token."""

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        request.extensions["authorization"] = request.headers.get("Authorization")
        first = yield request
        if first.status_code != 401 or first.headers.get("X-Error-Message") != BAD_TOKEN:
            return
        request.extensions["authorization"] = None
        request.headers.pop("Authorization", None)
        second = yield request
        if second.status_code == 401:
            raise RigError(
                f"The Hub refuses your token, and shows nothing without one.{quoted_message(first)}",
                "Make a new token, and set HF_TOKEN or run `hf auth login`.",
            )


def _keep_token(request: httpx2.Request) -> None:
    """Gives the token back to a request that a mirror has redirected to the Hub. The client drops it between hosts."""
    if (authorization := request.extensions.get("authorization")) and _is_the_hub(request.url):
        request.headers["Authorization"] = authorization


def _is_the_hub(url: httpx2.URL) -> bool:
    return url.scheme == "https" and url.host in constants.HF_URL_HOSTS


def _raise_if_transient(response: httpx2.Response) -> None:
    """Raises in a response hook, since some of the library's calls never retry, and some wait as long as told."""
    retry.raise_if_transient("the Hub", response.status_code, response.headers)
