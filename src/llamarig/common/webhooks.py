"""Posts to the user's webhook, and fetches the heartbeat URL. Both URLs are secrets, so no message contains them."""

import base64
import json
import socket
import urllib.parse

from llamarig.common.errors import RigError

TIMEOUT = 10
MAX_TEXT = 1900  # Discord takes 2000 characters
MAX_REDIRECTS = 5
MOVED = (301, 307, 308)
SEE_ELSEWHERE = (302, 303)  # not followed for a POST, since they may lead to a login page that accepts anything
REMEDY = "Check its URL under rig_alerts, `deploy`, and run `alert test`."


class DeliveryError(RigError):
    """A request that did not get through. Its cause is worded to follow a colon."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, REMEDY)


def post(url: str, style: str, message: str) -> None:
    _send(url, *payload(url, style, message[:MAX_TEXT]))


def fetch(url: str) -> None:
    _send(url, None, "text/plain")


def check_connection(url: str) -> None:
    """Connects to the URL's host and sends nothing, so that nobody is alerted.

    The check is skipped if a proxy is in use, where it would prove nothing.
    """
    import urllib.request

    try:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme not in urllib.request.getproxies() or urllib.request.proxy_bypass(parts.hostname or ""):
            port = parts.port or (443 if parts.scheme == "https" else 80)
            socket.create_connection((parts.hostname, port), TIMEOUT).close()
    except (OSError, ValueError) as error:
        raise DeliveryError(_cause(error)) from None


def payload(url: str, style: str, message: str) -> tuple[bytes, str]:
    """Returns the request's body and content type."""
    if style == "auto":
        style = _style_of(url)
    if style == "ntfy":
        return message.encode(), "text/plain; charset=utf-8"
    if style == "discord":
        return json.dumps({"content": message, "allowed_mentions": {"parse": []}}).encode(), "application/json"
    escaped = message.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return json.dumps({"text": escaped}).encode(), "application/json"


def _style_of(url: str) -> str:
    host = url.split("/")[2].rpartition("@")[2].lower()
    if "ntfy" in host:
        return "ntfy"
    if "discord" in host:
        return "discord"
    return "slack"


def _send(url: str, body: bytes | None, content_type: str) -> None:
    """Sends the request, and handles redirects and a password in the URL itself.

    urllib would follow a redirect with an empty GET, and take a password for a part of the host's name.
    """
    import http.client
    import urllib.error
    import urllib.request  # 2 MB that a host without alerts never needs

    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
    followed = MOVED if body else (*MOVED, *SEE_ELSEWHERE)
    try:
        first = parts = urllib.parse.urlsplit(url)
        for _ in range(MAX_REDIRECTS):
            headers = {"Content-Type": content_type, "User-Agent": "llamarig"} | _basic_auth(first, parts)
            bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            with opener.open(urllib.request.Request(bare, body, headers), timeout=TIMEOUT) as response:
                status, location = response.status, response.headers["Location"] or ""
            if 200 <= status < 300:
                return
            parts = urllib.parse.urlsplit(urllib.parse.urljoin(bare, location))
            if not (status in followed and location and parts.scheme in ("http", "https")):
                raise DeliveryError(f"it answers with HTTP {status}")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DeliveryError(_cause(error.reason if isinstance(error, urllib.error.URLError) else error)) from None
    raise DeliveryError("it redirects in a circle")


def _basic_auth(original: urllib.parse.SplitResult, target: urllib.parse.SplitResult) -> dict[str, str]:
    """Returns the header for a login in the original URL. It is never sent to another host, or from https to http."""
    if (
        original.username is None
        or target.hostname != original.hostname
        or target.scheme not in (original.scheme, "https")
    ):
        return {}
    login = urllib.parse.unquote_to_bytes(f"{original.username}:{original.password or ''}")
    return {"Authorization": f"Basic {base64.b64encode(login).decode()}"}


def _cause(error: object) -> str:
    if isinstance(error, TimeoutError):
        return f"it gives no answer in {TIMEOUT} s"
    if isinstance(error, OSError) and error.strerror:
        return f"it cannot be reached ({error.strerror})"
    return f"its URL or its answer is not valid ({type(error).__name__})"
