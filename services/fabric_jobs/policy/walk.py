"""A walk through the queue in order, which goes only as deep into each lane as the walker asks."""

import heapq
from collections.abc import Callable, Iterable, Iterator

from fabric_jobs.policy.lanes import Ticket
from fabric_jobs.policy.order import Key


class Walk:
    def __init__(self, key: Callable[[Ticket], Key], starts: Iterable[Ticket]) -> None:
        self._key = key
        self._seen = dict.fromkeys(starts)
        self._heap = [(key(ticket), ticket) for ticket in self._seen]
        heapq.heapify(self._heap)

    def __iter__(self) -> Iterator[Ticket]:
        while self._heap:
            key, ticket = heapq.heappop(self._heap)
            # What its team has been given since may have set it back.
            if (fresh := self._key(ticket)) > key:
                heapq.heappush(self._heap, (fresh, ticket))
            else:
                yield ticket

    def add(self, ticket: Ticket | None) -> None:
        if ticket and ticket not in self._seen:
            self._seen[ticket] = None
            heapq.heappush(self._heap, (self._key(ticket), ticket))
