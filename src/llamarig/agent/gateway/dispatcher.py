"""Holds each request until the queue gives it a replica, and knows which models are used and waited for."""

import asyncio
from dataclasses import dataclass

from llamarig.agent.gateway import refusals
from llamarig.agent.gateway.keys import Shares
from llamarig.agent.gateway.queue import Queue, Ticket
from llamarig.agent.gateway.refusals import Refusal, Refused
from llamarig.agent.gateway.replicas import LiveReplica
from llamarig.agent.gateway.routing import Lab
from llamarig.protocol.gateway import Usage

LONGEST_WAIT_SECONDS = 3600


@dataclass
class _Waiter:
    outcome: "asyncio.Future[LiveReplica | Refusal | None]"
    last_hope: float | None  # when its model last served, was to load or was being changed


class Dispatcher:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.queue = Queue(lab.clock)
        self.to_load: dict[str, LiveReplica] = {}  # by model
        self.news = asyncio.Event()  # set when another replica is to load
        self.is_closed = False
        self._waiters: dict[Ticket, _Waiter] = {}
        self._places = Shares()
        self._worked: dict[tuple[str, str], float] = {}  # by host and model: when a request last ended

    async def acquire(self, ticket: Ticket) -> LiveReplica | None:
        """Waits for a replica, which `release` gives back. Returns None once the queue is closed. Raises Refused."""
        has_waited = ticket.arrived > 0  # it could not connect, and comes back
        waiter = _Waiter(asyncio.get_running_loop().create_future(), self._lab.clock() if has_waited else None)
        self._waiters[ticket] = waiter
        self.queue.add(ticket)
        has_a_place = False
        try:
            self.advance(ticket.model)
            if not (waiter.outcome.done() or has_waited):
                has_a_place = self._places.take(ticket.person, self._lab.settings.max_waiting)
                if not has_a_place:
                    raise Refused(refusals.QUEUE_FULL)
            outcome = await waiter.outcome
        finally:
            self._waiters.pop(ticket, None)
            if has_a_place:
                self._places.give_back(ticket.person)
        if isinstance(outcome, Refusal):
            raise Refused(outcome)
        return outcome

    def release(self, ticket: Ticket) -> None:
        """Gives up its slot or its place, whichever it has."""
        if ticket.offer and not ticket.only_looks:
            self._worked[ticket.offer.host, ticket.model] = self._lab.clock()
        self.queue.remove(ticket)
        self.advance(ticket.model)

    def close(self) -> None:
        """Sends all who wait, and all who come, to the process that has taken over."""
        self.is_closed = True
        self.advance_all()
        self.announce()

    def advance_all(self) -> None:
        for model in {ticket.model for ticket in self._waiters}:
            self.advance(model)

    def advance(self, model: str) -> None:
        """Lets in each request for that model whose turn has come, and refuses those that wait in vain."""
        waiting = self.queue.waiting[model]
        waiting[:] = [ticket for ticket in waiting if ticket in self._waiters]
        if not waiting:
            self.to_load.pop(model, None)
            return
        states = {replica: replica.state for replica in self._lab.models.get(model, [])}
        offers = [replica.offer for replica, state in states.items() if state == "healthy"]
        for ticket in [] if self.is_closed else self.queue.assign(model, offers):
            assert ticket.offer
            self._decide(ticket, self._lab.replicas[ticket.offer.id])
        needs_a_load = not offers and not all(ticket.only_looks for ticket in waiting)
        self._choose_to_load(model, list(states) if needs_a_load else [])
        now, has_hope = self._lab.clock(), bool(offers) or "changing" in states.values()
        for ticket in list(waiting):
            waiter = self._waiters[ticket]
            hopeless_for = None if waiter.last_hope is None else now - waiter.last_hope
            if self.is_closed:
                self._decide(ticket, None)
            elif now - ticket.arrived > LONGEST_WAIT_SECONDS:
                self._decide(ticket, refusals.TIMED_OUT)
            elif has_hope or (model in self.to_load and not ticket.only_looks):
                waiter.last_hope = now
            elif refusal := self._lab.why_not_to_wait(model, ticket.only_looks, hopeless_for):
                self._decide(ticket, refusal)
            elif waiter.last_hope is None:
                waiter.last_hope = now

    def running_on_host(self, host: str, model: str) -> list[Ticket]:
        return [ticket for ticket in self.queue.running[model] if ticket.offer and ticket.offer.host == host]

    def usage(self, host: str, model: str) -> Usage:
        running = self.running_on_host(host, model)
        quiet = self._lab.clock() - self._worked[host, model] if (host, model) in self._worked else None
        is_waited_for = model in self.to_load and self.to_load[model].host.name == host
        return Usage(len(running), quiet if all(each.only_looks for each in running) else 0, is_waited_for)

    def _decide(self, ticket: Ticket, outcome: LiveReplica | Refusal | None) -> None:
        waiter = self._waiters.pop(ticket)
        if not waiter.outcome.done():  # its client may just have left
            waiter.outcome.set_result(outcome)

    def _choose_to_load(self, model: str, replicas: list[LiveReplica]) -> None:
        """One that is loading comes first, then the one that was asked already, then the quietest host's."""
        asked = self.to_load.pop(model, None)

        def rank(replica: LiveReplica) -> tuple[bool, bool, int]:
            host = replica.host.name
            busy = sum(self.usage(host, neighbour.name).is_busy for neighbour in self._lab.on_host(host))
            return replica.state != "loading", replica is not asked, busy

        if able := [replica for replica in replicas if replica.loads_on_request and replica.host.can_load]:
            self.to_load[model] = min(able, key=rank) if len(able) > 1 else able[0]
            if self.to_load[model] is not asked:
                self.announce()

    def announce(self) -> None:
        """Wakes the polls that are being held."""
        self.news.set()
        self.news = asyncio.Event()
