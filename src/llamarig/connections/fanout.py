"""Does one piece of work on several hosts."""

import collections
from collections.abc import Callable, Sequence
from typing import TypeVar

from llamarig.common.background import Background
from llamarig.common.errors import RigError
from llamarig.config.services import Host
from llamarig.connections.lab import MAX_PARALLEL, Lab
from llamarig.connections.session import Session

T = TypeVar("T")
Outcomes = dict[str, T | RigError]  # by host


def run(
    lab: Lab,
    hosts: Sequence[Host],
    work: Callable[[Session], T],
    claim: bool = False,
    in_turn: bool = False,
    quiet: bool = False,
) -> Outcomes[T]:
    """Runs the work on each host, in parallel unless `in_turn`. A failing host is reported, and the rest go on."""
    outcomes: Outcomes[T] = {}
    waiting = collections.deque(hosts)
    crashes: list[Exception] = []

    def run_one(host: Host) -> T | RigError:
        try:
            with Session(lab, host, claim) as session:
                return work(session)
        except RigError as error:
            if not quiet:
                lab.reporter(host.name).failed(error)
            return error

    def run_waiting() -> None:
        while True:
            try:
                host = waiting.popleft()
            except IndexError:
                return
            try:
                outcomes[host.name] = run_one(host)
            except Exception as error:
                crashes.append(error)

    thread_count = 1 if in_turn else min(len(hosts), MAX_PARALLEL)
    # Daemons, so that no exit waits for them. The hosts' jobs go on without the controller.
    workers = [Background(run_waiting) for _ in range(thread_count)]
    for worker in workers:
        worker.result()
    if crashes:
        raise crashes[0]
    return {host.name: outcomes[host.name] for host in hosts}


def succeeded(outcomes: Outcomes[T]) -> dict[str, T]:
    return {host: outcome for host, outcome in outcomes.items() if not isinstance(outcome, RigError)}


def failed(outcomes: Outcomes[T]) -> dict[str, str]:
    return {host: str(outcome) for host, outcome in outcomes.items() if isinstance(outcome, RigError)}
