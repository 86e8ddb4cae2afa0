"""Now and then asks the gate's question again, on a slot that nobody will miss."""

import itertools
import threading
import time
from typing import Any

from llamarig.agent.activation.gate import answers
from llamarig.agent.activation.gate.verdict import NoAnswer, Wrong
from llamarig.agent.runtimes.api import Api, Reply, busy_slots, listed_slots, shows_idle
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.logwatch import LogWatch

FAILURES_TO_CONDEMN = 2
NEGLIGIBLE_TOKENS = 128  # such as the gate's own last question


class Canary:
    def __init__(self, api: Api, log: LogWatch) -> None:
        self._api, self._health, self._log = api, api.spec.health, log
        self._due = time.monotonic() + self._health.check_every
        self._thread: threading.Thread | None = None
        self._seen: dict[int, tuple[object, float]] = {}  # slot -> its latest task, and when that was in use
        self._ours: dict[int, object] = {}
        self._failures: list[Wrong] = []

    def step(self, slots: Reply | None) -> Fault | None:
        """`slots` is None where the server was not asked."""
        if self._thread and self._thread.is_alive():
            return None
        if len(self._failures) >= FAILURES_TO_CONDEMN:
            what, self._failures = f"It was alive but wrong: {self._failures[-1]}.", []
            return Fault("degenerate", what, "If it repeats, try another build, or turn speculation off.", True)
        options = self._options(slots)
        if options is not None and time.monotonic() >= self._due:
            self._thread = threading.Thread(target=self._ask, args=(options,), daemon=True)
            self._thread.start()
        return None

    def _options(self, slots: Reply | None) -> dict[str, int] | None:
        """For the request, or None if it would cost a user something."""
        spec, now = self._api.spec, time.monotonic()
        if not spec.gate.asks_a_question:
            return None
        if not self._api.has_slots:
            return {}  # vLLM and SGLang batch requests, and share their cache
        if not slots or not isinstance(slots.body, list):
            unlisted = slots and slots.status == 501 and not spec.sleep_after
            idle = now - self._log.last_work >= self._health.check_idle_after
            return {} if unlisted and idle and self._can_be_saved(sum(self._log.held_tokens.values())) else None
        busy = busy_slots(slots)
        for slot in slots.body:
            if slot in busy or self._seen.get(slot["id"], (None, 0))[0] != _task(slot):
                self._seen[slot["id"]] = (_task(slot), now)
        free = [slot for slot in slots.body if slot not in busy]
        stale = [slot for slot in free if now - self._seen[slot["id"]][1] >= self._health.check_idle_after]
        unused = [slot for slot in free if _task(slot) in (-1, self._ours.get(slot["id"]))]
        if spec.sleep_after and not busy:
            return None  # it would put off the sleep
        one_is_left = len(free) > 1 and (unused or stale)
        nobody_is_here = not busy and (stale or (unused and self._failures))
        if not (one_is_left or nobody_is_here):
            return None
        taken = (unused or stale)[0]
        emptied = free if _clears_idle_slots(spec.launch.argv) else [taken]
        users = [slot for slot in emptied if slot not in unused and slot.get("n_prompt_tokens") != 0]
        tokens = sum(slot.get("n_prompt_tokens") or self._log.held_tokens.get(slot["id"], 0) for slot in users)
        harmless = all(slot in stale for slot in users) and self._can_be_saved(tokens)
        return {"id_slot": taken["id"]} if harmless else None

    def _can_be_saved(self, tokens: int) -> bool:
        """The server moves a slot's prompt to cache-ram, and drops one that is too large for that."""
        footprint = self._api.spec.footprint
        return not footprint or tokens <= max(footprint.savable_tokens, NEGLIGIBLE_TOKENS)

    def _ask(self, options: dict[str, int]) -> None:
        wrong = None
        try:
            answers.check(self._api, options)
        except Wrong as error:
            wrong = error
        slots = self._api.slots()
        busy = busy_slots(slots)
        for slot in listed_slots(slots):
            if slot["id"] == options.get("id_slot") and slot not in busy:
                self._ours[slot["id"]] = _task(slot)
        if not wrong:
            self._failures = []
        elif not isinstance(wrong, NoAnswer) or shows_idle(slots):  # silence under load proves nothing
            self._failures.append(wrong)
        self._due = time.monotonic() + (0 if wrong and self._failures else self._health.check_every)


def _clears_idle_slots(argv: list[str]) -> bool:
    """With one cache for all slots, which is the default, each new task does."""
    values = dict(itertools.pairwise(argv))
    unified = "--kv-unified" in argv or values.get("--parallel", "-1") == "-1"
    return unified and "--no-cache-idle-slots" not in argv and values.get("--cache-ram") != "0"


def _task(slot: dict[str, Any]) -> object:
    return slot.get("id_task", -1)
