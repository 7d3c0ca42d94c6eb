"""One pending time for each name, for rules that must wake."""

import heapq
from collections.abc import Iterator

_STALE_ALLOWED = 1024


class Timers:
    def __init__(self) -> None:
        self._times: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []

    def set(self, name: str, time_ms: int | None) -> None:
        """In place of its earlier time. None for no time."""
        if time_ms is None:
            self._times.pop(name, None)
        elif self._times.get(name) != time_ms:
            self._times[name] = time_ms
            heapq.heappush(self._heap, (time_ms, name))
            if len(self._heap) > 2 * len(self._times) + _STALE_ALLOWED:
                self._heap = sorted((time_ms, name) for name, time_ms in self._times.items())

    def next_ms(self) -> int | None:
        heap = self._heap
        while heap and self._times.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def pop_due(self, now_ms: int) -> Iterator[str]:
        while (time_ms := self.next_ms()) is not None and time_ms <= now_ms:
            name = heapq.heappop(self._heap)[1]
            del self._times[name]
            yield name
