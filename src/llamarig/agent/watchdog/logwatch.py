"""Follows a server's log for signs of work, speed and fatal errors. Mere HTTP requests, ours too, are not work."""

import re
import time

from llamarig.agent.runtimes.base import Runtime
from llamarig.common import signatures
from llamarig.common.signatures import WORK

TASK = re.compile(
    r"(?P<begun>processing task|slot is processing)|stop processing|slot released|(?P<all_idle>all slots are idle)"
)
HELD = re.compile(r"id +(\d+) \| task \d+ \| stop processing: n_(?:tokens|past) = (\d+)")
SPEED = re.compile(r"(?<!prompt )eval time = .*?/ +(\d+) (?:tokens|runs) .*?([\d.]+) tokens per second")
ACCEPTANCE = re.compile(r"draft acceptance(?: rate)? = +([\d.]+)")
MIN_TOKENS_FOR_SPEED = 8
KEPT_BYTES = 16000


class LogWatch:
    def __init__(self, runtime: Runtime, cursor: int) -> None:
        self._runtime = runtime
        self.cursor = cursor
        self.recent = ""
        self.grew = False  # in the latest read
        self.worked = False  # in the latest read
        self.fatal = False  # it logged a fatal error, and no work since
        self.tasks = 0  # begun and not yet finished
        self.held_tokens: dict[int, int] = {}  # by slot, at the end of its latest task
        self.last_work = time.monotonic()
        self.tokens_per_second: float | None = None
        self.draft_acceptance: float | None = None

    def read(self) -> None:
        text, self.cursor = self._runtime.log_since(self.cursor)
        self.grew = bool(text)
        self.worked = bool(WORK.search(text))
        if not text:
            return
        self.recent = (self.recent + text)[-KEPT_BYTES:]
        if self.worked:
            self.last_work = time.monotonic()
            self.fatal = False
        signature = signatures.match(text)
        if signature and signature.fatal:
            self.fatal = True
        for event in TASK.finditer(text):
            if event["begun"]:
                self.tasks += 1
            elif event["all_idle"]:
                self.tasks = 0
            else:
                self.tasks = max(0, self.tasks - 1)
        self.held_tokens |= {int(slot): int(tokens) for slot, tokens in HELD.findall(text)}
        for tokens, speed in SPEED.findall(text):
            if int(tokens) >= MIN_TOKENS_FOR_SPEED:
                self.tokens_per_second = float(speed)
        for share in ACCEPTANCE.findall(text):
            self.draft_acceptance = float(share)
