"""Decides whose turn it is, and on which replica, by slots and by tokens. No I/O, and the clock is handed in."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llamarig.agent.gateway import token_budget
from llamarig.agent.gateway.token_budget import Claim
from llamarig.protocol.gateway import SharedContext

LIGHT_EXTRA = 2  # requests that need no slot, beyond the slots; a server has few threads to spare
HOME_SECONDS = 0.25  # for which a request waits for the replica that its person used last
REREAD_BYTES_PER_SECOND = 8000  # some 2,000 tokens. A conversation waits for its cache as long as that would save
MOST_HOME_SECONDS = 30
KEPT_HOMES = 10_000


@dataclass(frozen=True)
class Offer:
    """A replica that serves."""

    id: str
    host: str
    slots: int | None = None  # None where that is not known, and nothing waits for it
    shared_context: SharedContext | None = None


@dataclass(eq=False)
class Ticket:
    person: str
    model: str
    takes_a_slot: bool = True
    only_looks: bool = False  # it neither loads a model nor keeps it loaded
    claim: Claim | None = None  # None where it generates nothing
    conversation: int | None = None  # the same for each turn of one conversation
    size: int = 0  # in bytes
    # The queue fills these in.
    order: tuple[int, int] = (0, 0)  # its turn, and the number of its arrival
    arrived: float = 0
    offer: Offer | None = None
    lacks_tokens: bool = False  # it waits though a slot is free


class Queue:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.waiting: dict[str, list[Ticket]] = defaultdict(list)  # by model, in their order
        self.running: dict[str, list[Ticket]] = defaultdict(list)  # by model
        self._turn: dict[str, int] = defaultdict(int)  # by model: the latest that was served
        self._homes: dict[tuple[str, str, int | None], str] = {}  # hosts, by person, model and conversation
        self._arrivals = itertools.count()

    def add(self, ticket: Ticket) -> None:
        """A person's requests get one turn after another, so a burst delays another person by one request."""
        waiting = self.waiting[ticket.model]
        if ticket.order == (0, 0):  # one that comes back keeps its place
            own_turns = [other.order[0] for other in waiting if other.person == ticket.person]
            ticket.order = (max([self._turn[ticket.model], *own_turns]) + 1, next(self._arrivals))
            ticket.arrived = self._clock()
        bisect.insort(waiting, ticket, key=lambda other: other.order)

    def remove(self, ticket: Ticket) -> None:
        tickets = self.running[ticket.model] if ticket.offer else self.waiting[ticket.model]
        if ticket in tickets:
            tickets.remove(ticket)
        ticket.offer = None

    def running_on(self, replica_id: str, model: str) -> list[Ticket]:
        return [ticket for ticket in self.running[model] if ticket.offer and ticket.offer.id == replica_id]

    def assign(self, model: str, offers: Sequence[Offer]) -> list[Ticket]:
        """Gives a replica to each waiting request that can have one now, and returns those."""
        assigned = []
        held_up: Ticket | None = None  # the first that lacks tokens. Others may pass it, but not delay it
        taken = {offer: self.running_on(offer.id, model) for offer in offers}
        for ticket in list(self.waiting[model]):
            free = [offer for offer in offers if _has_a_slot(offer, taken[offer], ticket)]
            fitting = [offer for offer in free if self._has_tokens(offer, taken[offer], ticket, held_up)]
            ticket.lacks_tokens = bool(free) and not fitting
            if ticket.lacks_tokens:
                held_up = held_up or ticket
            if fitting and (offer := self._choose(ticket, sorted(fitting, key=lambda each: len(taken[each])), offers)):
                self._start(ticket, offer)
                taken[offer].append(ticket)
                assigned.append(ticket)
        return assigned

    def _has_tokens(self, offer: Offer, running: list[Ticket], ticket: Ticket, held_up: Ticket | None) -> bool:
        if not (offer.shared_context and ticket.claim):
            return True
        groups = [[*running, ticket]]
        if held_up:
            groups.append([held_up, *(other for other in running if other.order > held_up.order), ticket])
        return all(
            token_budget.fit([each.claim for each in group if each.claim], offer.shared_context, self._clock())
            for group in groups
        )

    def _choose(self, ticket: Ticket, emptiest_first: list[Offer], offers: Sequence[Offer]) -> Offer | None:
        """Returns None while it is better to wait for the replica that has its prompt cached."""
        home, patience = self._homes.get((ticket.person, ticket.model, None)), HOME_SECONDS
        if ticket.conversation and (cached := self._homes.get((ticket.person, ticket.model, ticket.conversation))):
            home, patience = cached, min(HOME_SECONDS + ticket.size / REREAD_BYTES_PER_SECOND, MOST_HOME_SECONDS)
        if at_home := next((offer for offer in emptiest_first if offer.host == home), None):
            return at_home
        home_serves = any(offer.host == home for offer in offers)
        return None if home_serves and self._clock() - ticket.arrived < patience else emptiest_first[0]

    def _start(self, ticket: Ticket, offer: Offer) -> None:
        self.waiting[ticket.model].remove(ticket)
        self.running[ticket.model].append(ticket)
        ticket.offer = offer
        if ticket.claim:
            ticket.claim.began = self._clock()
        if not ticket.takes_a_slot:
            return
        self._turn[ticket.model] = max(self._turn[ticket.model], ticket.order[0])
        for conversation in (None, ticket.conversation):
            self._homes.pop((ticket.person, ticket.model, conversation), None)  # so that it becomes the newest
            self._homes[ticket.person, ticket.model, conversation] = offer.host
        while len(self._homes) > KEPT_HOMES:
            del self._homes[next(iter(self._homes))]


def _has_a_slot(offer: Offer, running: list[Ticket], ticket: Ticket) -> bool:
    if not offer.slots:
        return True
    if ticket.takes_a_slot:
        return sum(other.takes_a_slot for other in running) < offer.slots
    return len(running) < offer.slots + LIGHT_EXTRA
