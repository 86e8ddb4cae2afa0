"""Answers that hold for a whole task, so that a branch which moves meanwhile is the same commit for every host."""

import collections
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from llamarig.common.gguf import Header
from llamarig.common.gitremote import Commit, News
from llamarig.config.models import ModelRef
from llamarig.protocol.pins import EnginePin, ModelPin

Key = TypeVar("Key")
Answer = TypeVar("Answer")


class Memo(Generic[Key, Answer]):
    """A cache that computes each value once, even if several threads ask at the same time. Failures are not cached."""

    def __init__(self) -> None:
        self._answers: dict[Key, Answer] = {}
        self._locks: dict[Key, threading.Lock] = collections.defaultdict(threading.Lock)

    def get(self, key: Key, compute: Callable[[], Answer]) -> Answer:
        with self._locks[key]:
            if key not in self._answers:
                self._answers[key] = compute()
            return self._answers[key]


class Lookups:
    def __init__(self) -> None:
        self.commits = Memo[tuple[str, str], Commit]()  # by URL and ref
        self.commits_on_hosts = Memo[tuple[str, str, str], Commit]()  # by host, URL and ref
        self.news = Memo[tuple[str, str, Commit], News]()  # by URL, and the old and the new commit
        self.archive_sums = Memo[str, str]()  # by URL
        self.conda_builds = Memo[tuple[str, str, str, str], EnginePin]()  # by spec, CPU, glibc and CUDA
        self.images = Memo[tuple[str, str], EnginePin]()  # by host and image
        self.models = Memo[tuple[ModelRef, str], ModelPin]()  # by name and part
        self.companions = Memo[tuple[str, str], ModelPin]()  # by the model's revision and content
        self.relocations = Memo[tuple[str, str], ModelPin]()  # the same
        self.hub_headers = Memo[str, Header]()  # by content
        self.file_headers = Memo[tuple[str, str], Header]()  # by host and path
        self.rpc_mib = Memo[tuple[str, str], int]()  # by the worker's host and name
