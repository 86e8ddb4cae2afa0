"""Repeats the gate's test question periodically, on a slot whose cached prompt nobody will miss."""

import time
from dataclasses import dataclass
from typing import Any

from llamarig.agent.activation.gate.verdict import CheckFailed
from llamarig.agent.runtimes.api import NO_SLOTS, Api, Reply, busy_slots, listed_slots
from llamarig.agent.watchdog import question
from llamarig.agent.watchdog.fault import Fault
from llamarig.agent.watchdog.logwatch import LogWatch
from llamarig.common.background import Background
from llamarig.protocol.spec import Spec

MAX_FAILURES = 2
MAX_DELAY_PERIODS = 4  # of health.check_idle_after, for which the question waits rather than lose a cached prompt
NEGLIGIBLE_TOKENS = 128  # such as the gate's own last question

NEVER_USED = -1  # a slot's task before its first

Slot = dict[str, Any]


@dataclass(frozen=True)
class SlotUse:
    """A slot's latest task, and when the slot was last seen in use."""

    task: object
    at: float


class Canary:
    def __init__(self, api: Api, log: LogWatch) -> None:
        self._api = api
        self._health = api.spec.health
        self._log = log
        self._due = time.monotonic() + self._health.check_every
        self._asking: Background[None] | None = None
        self._uses: dict[int, SlotUse] = {}  # by slot
        self._our_tasks: dict[int, object] = {}  # by slot
        self._failures: list[CheckFailed] = []

    @property
    def is_asking(self) -> bool:
        return bool(self._asking and not self._asking.ends_within(0))

    def step(self, slots: Reply | None) -> Fault | None:
        """Asks the question when due, and returns a fault after repeated failures. `slots` is None if not fetched."""
        if self.is_asking:
            return None
        if len(self._failures) >= MAX_FAILURES:
            failure, self._failures = self._failures[-1], []
            return question.fault_for(failure, "If it repeats, try another build, or turn speculation off.")
        options = self._options(slots)
        if options is not None and time.monotonic() >= self._due:
            self._asking = Background(self._ask, options)
        return None

    def _options(self, slots: Reply | None) -> dict[str, int] | None:
        """Returns the request's options, or None if asking now would delay a user or lose a cached prompt."""
        if not self._api.spec.gate.asks_a_question:
            return None
        if not self._api.has_slots:
            return {}  # vLLM and SGLang batch requests, and share their cache
        if slots and slots.status == NO_SLOTS:
            return {} if self._seems_unused() else None
        if not slots:
            return None
        if slot := self._spare_slot(slots):
            return {"id_slot": slot["id"]}
        # A server saves the prompt of a slot that it chooses itself, but not always of one that the request names.
        return {} if self._is_overdue() and self._can_take_a_slot(slots) else None

    def _is_overdue(self) -> bool:
        """Returns whether the question cannot wait for a spare slot. Clients that retry a broken server leave none."""
        return bool(self._failures) or time.monotonic() >= self._due + self._health.check_idle_after

    def _can_take_a_slot(self, slots: Reply) -> bool:
        """Returns whether the question would keep nobody from a slot, and the prompts that it evicts can be saved."""
        busy = busy_slots(slots)
        free = [slot for slot in listed_slots(slots) if slot not in busy]
        has_room = len(free) > 1 if busy else bool(free) and not self._api.spec.sleep_after
        return has_room and self._may_evict(sum(map(self._tokens_in, free)))

    def _tokens_in(self, slot: Slot) -> int:
        return int(slot.get("n_prompt_tokens") or self._log.held_tokens.get(slot["id"], 0))

    def _seems_unused(self) -> bool:
        """Returns whether the log shows an idle server whose prompts may be evicted. For one that lists no slots."""
        if self._api.spec.sleep_after:
            return False
        idle = time.monotonic() - self._log.last_work >= self._health.check_idle_after
        return idle and self._may_evict(sum(self._log.held_tokens.values()))

    def _spare_slot(self, slots: Reply) -> Slot | None:
        """Returns a slot that the question can use without harm to any client, or None."""
        spec = self._api.spec
        busy = busy_slots(slots)
        free = [slot for slot in listed_slots(slots) if slot not in busy]
        now = time.monotonic()
        for slot in listed_slots(slots):
            use = self._uses.get(slot["id"])
            if slot in busy or not use or use.task != _task(slot):
                self._uses[slot["id"]] = SlotUse(_task(slot), now)
        if spec.sleep_after and not busy:
            return None  # it would put off the sleep
        stale = [slot for slot in free if now - self._uses[slot["id"]].at >= self._health.check_idle_after]
        unused = [slot for slot in free if _task(slot) in (NEVER_USED, self._our_tasks.get(slot["id"]))]
        leaves_a_slot = len(free) > 1 and (unused or stale)
        is_quiet = not busy and (stale or (unused and self._failures))
        if not (leaves_a_slot or is_quiet):
            return None
        chosen = (unused or stale)[0]
        emptied = free if _clears_idle_slots(spec) else [chosen]
        with_prompts = [slot for slot in emptied if slot not in unused and slot.get("n_prompt_tokens") != 0]
        tokens = sum(map(self._tokens_in, with_prompts))
        harmless = all(slot in stale for slot in with_prompts) and self._may_evict(tokens)
        return chosen if harmless else None

    def _may_evict(self, tokens: int) -> bool:
        """Returns whether prompts of that size may be evicted. The server drops those that do not fit in cache-ram.

        After a failure or a long delay any size may be: reading a prompt again costs less than unnoticed garbage.
        """
        footprint = self._api.spec.footprint
        if self._failures or time.monotonic() >= self._due + MAX_DELAY_PERIODS * self._health.check_idle_after:
            return True
        if self._api.spec.prompt_folder:  # only what is in a slot outlasts an unload
            return tokens <= NEGLIGIBLE_TOKENS
        return not footprint or tokens <= max(footprint.savable_tokens, NEGLIGIBLE_TOKENS)

    def _ask(self, options: dict[str, int]) -> None:
        outcome = question.ask(self._api, options)
        slots = self._api.slots()
        busy = busy_slots(slots)
        for slot in listed_slots(slots):
            if slot["id"] == options.get("id_slot") and slot not in busy:
                self._our_tasks[slot["id"]] = _task(slot)
        if isinstance(outcome, CheckFailed):
            self._failures.append(outcome)
        elif outcome == "passed":
            self._failures = []
        self._due = time.monotonic()
        if not self._failures:  # otherwise it is asked again at once
            self._due += self._health.check_every


def _clears_idle_slots(spec: Spec) -> bool:
    """Returns whether each new task clears the idle slots, as it does by default, with one cache for all slots."""
    return spec.shares_context and "--no-cache-idle-slots" not in spec.flags and spec.flags.get("--cache-ram") != "0"


def _task(slot: Slot) -> object:
    return slot.get("id_task", NEVER_USED)
