"""Holds each request until the queue gives it a replica, and tracks which models are in use or waited for."""

import asyncio
from dataclasses import dataclass

from llamarig.agent.gateway import refusals
from llamarig.agent.gateway.keys import Quota
from llamarig.agent.gateway.queue import Queue, Ticket
from llamarig.agent.gateway.refusals import Refusal, Refused
from llamarig.agent.gateway.replicas import LiveReplica
from llamarig.agent.gateway.routing import Router
from llamarig.protocol.gateway import Activity

MAX_WAIT_SECONDS = 3600


@dataclass
class _Waiter:
    outcome: "asyncio.Future[LiveReplica | Refusal | None]"
    last_viable: float | None  # when its model was last serving, about to load, or being changed


class Dispatcher:
    def __init__(self, router: Router) -> None:
        self._router = router
        self.queue = Queue(router.clock)
        self.to_load: dict[str, LiveReplica] = {}  # by model
        self.wake_up = asyncio.Event()  # set to wake the held polls, as when a replica is to load
        self.is_closed = False
        self._waiters: dict[Ticket, _Waiter] = {}
        self._queue_quota = Quota()
        self._last_used: dict[tuple[str, str], float] = {}  # by host and model: when a request last ended

    async def acquire(self, ticket: Ticket) -> LiveReplica | None:
        """Waits for a replica; call `release` afterwards. Returns None once the queue is closed. Raises Refused."""
        is_retry = ticket.arrived > 0  # the request could not connect to its replica, and is queued again
        waiter = _Waiter(asyncio.get_running_loop().create_future(), self._router.clock() if is_retry else None)
        self._waiters[ticket] = waiter
        self.queue.add(ticket)
        is_queued = False
        try:
            self.advance(ticket.model)
            if not (waiter.outcome.done() or is_retry):
                is_queued = self._queue_quota.take(ticket.person, self._router.settings.max_waiting)
                if not is_queued:
                    raise Refused(refusals.QUEUE_FULL)
            outcome = await waiter.outcome
        finally:
            self._waiters.pop(ticket, None)
            if is_queued:
                self._queue_quota.release(ticket.person)
        if isinstance(outcome, Refusal):
            raise Refused(outcome)
        return outcome

    def release(self, ticket: Ticket) -> None:
        """Frees the request's slot, or its place in the queue."""
        if ticket.offer and not ticket.is_read_only:
            self._last_used[ticket.offer.host, ticket.model] = self._router.clock()
        self.queue.remove(ticket)
        self.advance(ticket.model)

    def close(self) -> None:
        """Closes the queue, so that all waiting and future requests go to the process that has taken over."""
        self.is_closed = True
        self.advance_all()
        self.wake_polls()

    def advance_all(self) -> None:
        for model in {ticket.model for ticket in self._waiters}:
            self.advance(model)

    def advance(self, model: str) -> None:
        """Admits each request for the model whose turn has come, and refuses those that have nothing to wait for."""
        waiting = self.queue.waiting[model]
        waiting[:] = [ticket for ticket in waiting if ticket in self._waiters]
        if not waiting:
            self.to_load.pop(model, None)
            return
        states = {replica: replica.state for replica in self._router.models.get(model, [])}
        offers = [replica.offer for replica, state in states.items() if state == "healthy"]
        for ticket in [] if self.is_closed else self.queue.assign(model, offers):
            assert ticket.offer
            self._resolve(ticket, self._router.replicas[ticket.offer.id])
        needs_a_load = not offers and not all(ticket.is_read_only for ticket in waiting)
        self._choose_to_load(model, list(states) if needs_a_load else [])
        now, is_viable = self._router.clock(), bool(offers) or "changing" in states.values()
        for ticket in list(waiting):
            waiter = self._waiters[ticket]
            down_for = None if waiter.last_viable is None else now - waiter.last_viable
            if self.is_closed:
                self._resolve(ticket, None)
            elif now - ticket.arrived > MAX_WAIT_SECONDS:
                self._resolve(ticket, refusals.TIMED_OUT)
            elif is_viable or (model in self.to_load and not ticket.is_read_only):
                waiter.last_viable = now
            elif refusal := self._router.refusal_for(model, ticket.is_read_only, down_for):
                self._resolve(ticket, refusal)
            elif waiter.last_viable is None:
                waiter.last_viable = now

    def running_on_host(self, host: str, model: str) -> list[Ticket]:
        return [ticket for ticket in self.queue.running[model] if ticket.offer and ticket.offer.host == host]

    def activity(self, host: str, model: str) -> Activity:
        running = self.running_on_host(host, model)
        quiet = self._router.clock() - self._last_used[host, model] if (host, model) in self._last_used else None
        is_waited_for = model in self.to_load and self.to_load[model].host.name == host
        return Activity(len(running), quiet if all(ticket.is_read_only for ticket in running) else 0, is_waited_for)

    def _resolve(self, ticket: Ticket, outcome: LiveReplica | Refusal | None) -> None:
        waiter = self._waiters.pop(ticket)
        if not waiter.outcome.done():  # its client may just have left
            waiter.outcome.set_result(outcome)

    def _choose_to_load(self, model: str, replicas: list[LiveReplica]) -> None:
        """Chooses the replica to load: one that is loading, else the previous choice, else the least busy host's."""
        previous = self.to_load.pop(model, None)

        def rank(replica: LiveReplica) -> tuple[bool, bool, int]:
            host = replica.host.name
            busy = sum(self.activity(host, neighbour.name).is_busy for neighbour in self._router.on_host(host))
            return replica.state != "loading", replica is not previous, busy

        if candidates := [replica for replica in replicas if replica.loads_on_request and replica.host.can_load]:
            self.to_load[model] = min(candidates, key=rank) if len(candidates) > 1 else candidates[0]
            if self.to_load[model] is not previous:
                self.wake_polls()

    def wake_polls(self) -> None:
        """Wakes the polls that are being held."""
        self.wake_up.set()
        self.wake_up = asyncio.Event()
