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

GATHER_SECONDS = 0.1  # for one transaction
RETRY_SECONDS = 5
TIDY_SECONDS = 60
MOST_UNSTORED = 50_000  # while the disk is full


class Recorder:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        myself = Process.find(os.getpid())
        self._process = myself.identity if myself else ""
        self._lock = threading.Lock()
        self._unstored: dict[int, Request | None] = {}  # by number: the latest that is known of each
        self._counted: Counter[str] = Counter()
        self._has_work = threading.Event()
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def note(self, number: int, request: Request | None) -> None:
        """Takes how the request with that number stands now. With None, it is forgotten."""
        with self._lock:
            if len(self._unstored) < MOST_UNSTORED or number in self._unstored:
                self._unstored[number] = request
        self._has_work.set()

    def count(self, person: str) -> None:
        """Counts a request of any kind, for `key list`."""
        with self._lock:
            self._counted[person] += 1
        self._has_work.set()

    def close(self, seconds: float) -> None:
        """Stores what is left, if that takes no longer."""
        self._is_closing.set()
        self._has_work.set()
        self._thread.join(seconds)

    def _work(self) -> None:
        is_failing, tidied = False, -float(TIDY_SECONDS)
        while True:
            self._has_work.wait()
            is_last = self._is_closing.wait(RETRY_SECONDS if is_failing else GATHER_SECONDS)
            self._has_work.clear()
            tidies = time.monotonic() - tidied > TIDY_SECONDS
            try:
                self._store(tidies)
                is_failing, tidied = False, time.monotonic() if tidies else tidied
            except (RigError, OSError, sqlite3.Error) as error:
                if not is_failing:
                    self._tell(f"The gateway cannot keep the record of usage. {error}")
                is_failing = True
                self._has_work.set()
            if is_last:
                return
            if self._is_closing.is_set():
                self._has_work.set()

    def _store(self, tidies: bool) -> None:
        with self._lock:
            batch, counted = dict(self._unstored), self._counted.copy()
        if counted:
            counts.add(self._rig, counted)
            with self._lock:
                self._counted -= counted
        if batch:
            with database.opened(self._rig, tidies) as opened:
                for number, request in batch.items():
                    latest = Unfinished(request, self._process) if request else None
                    requests.note(opened, f"{self._process} {number}", latest)
            with self._lock:
                for number, request in batch.items():
                    if self._unstored[number] is request:
                        del self._unstored[number]

    def _tell(self, message: str) -> None:
        health_records.log(message)
        try:
            if self._rig.state().watchdog.webhook:
                outbox.add(self._rig, outbox.new_file(self._rig), message)
        except (RigError, OSError):
            pass  # the watchdog alerts of a full disk itself
