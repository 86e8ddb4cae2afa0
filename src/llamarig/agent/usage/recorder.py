"""Stores the gateway's requests from a thread, so that no client waits for the disk."""

import os
import sqlite3
import threading
import time
from collections import Counter

from llamarig.agent.store import health_records, outbox
from llamarig.agent.store.rig import Rig
from llamarig.agent.system.processes import Process
from llamarig.agent.usage import counts, database, requests
from llamarig.agent.usage.requests import Unfinished
from llamarig.common.errors import RigError
from llamarig.protocol.usage import Request

BATCH_SECONDS = 0.1  # for one transaction
RETRY_SECONDS = 5
CLEAN_UP_SECONDS = 60
MAX_UNSTORED = 50_000  # while the disk is full


class Recorder:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        myself = Process.find(os.getpid())
        self._process = myself.identity if myself else ""
        self._lock = threading.Lock()
        self._unstored: dict[int, Request | None] = {}  # the latest state of each request, by number
        self._counted: Counter[str] = Counter()
        self._has_work = threading.Event()
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def update(self, number: int, request: Request | None) -> None:
        """Queues the current state of the request with that number. None discards the request."""
        with self._lock:
            if len(self._unstored) < MAX_UNSTORED or number in self._unstored:
                self._unstored[number] = request
        self._has_work.set()

    def count(self, person: str) -> None:
        """Counts a request of any kind, for `key list`."""
        with self._lock:
            self._counted[person] += 1
        self._has_work.set()

    def close(self, seconds: float) -> None:
        """Stores what is left, waiting for at most `seconds`."""
        self._is_closing.set()
        self._has_work.set()
        self._thread.join(seconds)

    def _work(self) -> None:
        is_failing, cleaned_at = False, -float(CLEAN_UP_SECONDS)
        while True:
            self._has_work.wait()
            is_last = self._is_closing.wait(RETRY_SECONDS if is_failing else BATCH_SECONDS)
            self._has_work.clear()
            clean_up = time.monotonic() - cleaned_at > CLEAN_UP_SECONDS
            try:
                self._store(clean_up)
                is_failing, cleaned_at = False, time.monotonic() if clean_up else cleaned_at
            except (RigError, OSError, sqlite3.Error) as error:
                if not is_failing:
                    self._alert(f"The gateway cannot keep the record of usage. {error}")
                is_failing = True
                self._has_work.set()
            if is_last:
                return
            if self._is_closing.is_set():
                self._has_work.set()

    def _store(self, clean_up: bool) -> None:
        with self._lock:
            batch, counted = dict(self._unstored), self._counted.copy()
        if counted:
            counts.add(self._rig, counted)
            with self._lock:
                self._counted -= counted
        if batch:
            with database.opened(self._rig, clean_up) as opened:
                for number, request in batch.items():
                    latest = Unfinished(request, self._process) if request else None
                    requests.store(opened, f"{self._process} {number}", latest)
            with self._lock:
                for number, request in batch.items():
                    if self._unstored[number] is request:
                        del self._unstored[number]

    def _alert(self, message: str) -> None:
        health_records.log(message)
        try:
            if self._rig.state().watchdog.webhook:
                outbox.add(self._rig, outbox.new_file(self._rig), message)
        except (RigError, OSError):
            pass  # the watchdog alerts of a full disk itself
