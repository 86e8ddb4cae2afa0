"""Posts to the user's webhook and heartbeat URL, from threads that nothing waits for."""

import contextlib
import json
import queue
import threading
import time
import urllib.parse

from llamarig.agent.store import notes
from llamarig.protocol.spec import WatchdogSettings

TIMEOUT = 10
RETRY_AFTER = (2, 20, 120)
MAX_WAITING = 50
MAX_TEXT = 1800  # Discord takes 2000 characters


class Alerts:
    def __init__(self) -> None:
        self.settings = WatchdogSettings()
        self._waiting: queue.Queue[str] = queue.Queue(MAX_WAITING)
        self._next_beat = 0.0
        threading.Thread(target=self._deliver, daemon=True).start()

    def send(self, message: str) -> None:
        notes.log(message)
        if self.settings.webhook:
            with contextlib.suppress(queue.Full):
                self._waiting.put_nowait(f"{self.settings.host}: {message}"[:MAX_TEXT])

    def beat(self) -> None:
        if self.settings.heartbeat and time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + self.settings.heartbeat_every
            threading.Thread(target=_request, args=("heartbeat", self.settings.heartbeat), daemon=True).start()

    def _deliver(self) -> None:
        while message := self._waiting.get():
            for pause in RETRY_AFTER:
                if _request("webhook", self.settings.webhook, *payload(self.settings, message)):
                    break
                time.sleep(pause)


def payload(settings: WatchdogSettings, message: str) -> tuple[bytes, str]:
    """The body and its type."""
    style = settings.webhook_style
    if style == "auto":
        style = _style_of(settings.webhook)
    if style == "ntfy":
        return message.encode(), "text/plain; charset=utf-8"
    if style == "discord":
        return json.dumps({"content": message, "allowed_mentions": {"parse": []}}).encode(), "application/json"
    escaped = message.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return json.dumps({"text": escaped}).encode(), "application/json"


def _style_of(webhook: str) -> str:
    host = urllib.parse.urlsplit(webhook).hostname or ""
    if "ntfy" in host:
        return "ntfy"
    if "discord" in host:
        return "discord"
    return "slack"


def _request(purpose: str, url: str, body: bytes | None = None, content_type: str = "text/plain") -> bool:
    import urllib.request  # 2 MB that a host without alerts never needs

    try:
        request = urllib.request.Request(url, body, {"Content-Type": content_type, "User-Agent": "llamarig"})
        urllib.request.urlopen(request, timeout=TIMEOUT).close()
    except Exception as error:
        notes.log(f"the {purpose} failed: {getattr(error, 'code', type(error).__name__)}")  # its URL is a secret
        return False
    return True
