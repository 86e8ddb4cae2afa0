"""Decides which request runs next, and on which replica, by slots and by tokens. No I/O; the clock is passed in."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llamarig.agent.gateway import token_budget
from llamarig.agent.gateway.token_budget import Claim
from llamarig.protocol.gateway import SharedContext

SLOTLESS_REQUESTS = 2  # how many may run beyond the slots; a server has few threads to spare
AFFINITY_SECONDS = 0.25  # how long a request waits for the replica that its person used last
PROMPT_BYTES_PER_SECOND = 8000  # about 2,000 tokens; a request waits for its cache as long as that would save
MAX_AFFINITY_SECONDS = 30
MAX_AFFINITIES = 10_000


@dataclass(frozen=True)
class Offer:
    """A serving replica's capacity, as the queue sees it."""

    id: str
    host: str
    slots: int | None = None  # None if unknown; then no request waits for a slot
    shared_context: SharedContext | None = None


@dataclass(eq=False)
class Ticket:
    """One request, waiting or running."""

    person: str
    model: str
    takes_a_slot: bool = True
    is_read_only: bool = False  # the request neither loads a model nor keeps it loaded
    claim: Claim | None = None  # None if it generates nothing
    conversation: int | None = None  # the same for each turn of one conversation
    size: int = 0  # in bytes
    # The queue fills these in.
    order: tuple[int, int] = (0, 0)  # (round, arrival number)
    arrived: float = 0
    offer: Offer | None = None
    lacks_tokens: bool = False  # it waits for room in the context, though a slot is free


class Queue:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.waiting: dict[str, list[Ticket]] = defaultdict(list)  # by model, in their order
        self.running: dict[str, list[Ticket]] = defaultdict(list)  # by model
        self._round: dict[str, int] = defaultdict(int)  # by model: the latest round that was served
        self._affinity: dict[tuple[str, str, int | None], str] = {}  # the last host, by person, model and conversation
        self._arrivals = itertools.count()

    def add(self, ticket: Ticket) -> None:
        """Queues a request, round-robin by person, so that a burst delays another person by only one request."""
        waiting = self.waiting[ticket.model]
        if ticket.order == (0, 0):  # a retried request keeps its place
            own_rounds = [other.order[0] for other in waiting if other.person == ticket.person]
            ticket.order = (max([self._round[ticket.model], *own_rounds]) + 1, next(self._arrivals))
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
        """Gives a replica to each waiting request that can have one now, and returns those requests."""
        assigned = []
        blocked: Ticket | None = None  # the first that lacks tokens; others may overtake it, but not delay it
        load = {offer: self.running_on(offer.id, model) for offer in offers}
        for ticket in list(self.waiting[model]):
            free = [offer for offer in offers if _has_a_slot(offer, load[offer], ticket)]
            fitting = [offer for offer in free if self._has_tokens(offer, load[offer], ticket, blocked)]
            ticket.lacks_tokens = bool(free) and not fitting
            if ticket.lacks_tokens:
                blocked = blocked or ticket
            if fitting and (offer := self._choose(ticket, sorted(fitting, key=lambda other: len(load[other])), offers)):
                self._start(ticket, offer)
                load[offer].append(ticket)
                assigned.append(ticket)
        return assigned

    def _has_tokens(self, offer: Offer, running: list[Ticket], ticket: Ticket, blocked: Ticket | None) -> bool:
        if not (offer.shared_context and ticket.claim):
            return True
        groups = [[*running, ticket]]
        if blocked:
            groups.append([blocked, *(other for other in running if other.order > blocked.order), ticket])
        return all(
            token_budget.fit([other.claim for other in group if other.claim], offer.shared_context, self._clock())
            for group in groups
        )

    def _choose(self, ticket: Ticket, emptiest_first: list[Offer], offers: Sequence[Offer]) -> Offer | None:
        """Chooses a replica. Returns None while it is better to wait for the one that has the prompt cached."""
        host, max_wait = self._affinity.get((ticket.person, ticket.model, None)), AFFINITY_SECONDS
        if ticket.conversation and (cached := self._affinity.get((ticket.person, ticket.model, ticket.conversation))):
            host, max_wait = cached, min(AFFINITY_SECONDS + ticket.size / PROMPT_BYTES_PER_SECOND, MAX_AFFINITY_SECONDS)
        if preferred := next((offer for offer in emptiest_first if offer.host == host), None):
            return preferred
        is_serving = any(offer.host == host for offer in offers)
        return None if is_serving and self._clock() - ticket.arrived < max_wait else emptiest_first[0]

    def _start(self, ticket: Ticket, offer: Offer) -> None:
        self.waiting[ticket.model].remove(ticket)
        self.running[ticket.model].append(ticket)
        ticket.offer = offer
        if ticket.claim:
            ticket.claim.began = self._clock()
        if not ticket.takes_a_slot:
            return
        self._round[ticket.model] = max(self._round[ticket.model], ticket.order[0])
        for conversation in (None, ticket.conversation):
            self._affinity.pop((ticket.person, ticket.model, conversation), None)  # so that it becomes the newest
            self._affinity[ticket.person, ticket.model, conversation] = offer.host
        while len(self._affinity) > MAX_AFFINITIES:
            del self._affinity[next(iter(self._affinity))]


def _has_a_slot(offer: Offer, running: list[Ticket], ticket: Ticket) -> bool:
    if not offer.slots:
        return True
    if ticket.takes_a_slot:
        return sum(other.takes_a_slot for other in running) < offer.slots
    return len(running) < offer.slots + SLOTLESS_REQUESTS
