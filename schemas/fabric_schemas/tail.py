"""Where a log's last lines start."""

from collections import deque
from collections.abc import Callable

BLOCK_BYTES = 64 * 1024
MOST_BYTES = 64 * 2**20
"""No tail starts further back."""


def start_of_tail(read: Callable[[int], bytes], size: int, lines: int) -> int:
    """For a log that can be read from anywhere. `read` gives a block, or more, from an offset."""
    end = size - 1  # the last line's own break starts no other
    while lines and end > max(0, size - MOST_BYTES):
        start = max(0, end - BLOCK_BYTES)
        block = read(start)[: end - start]
        if (breaks := block.count(b"\n")) >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - breaks, start
    return max(0, end) if lines else size


class TailFinder:
    """For a log that can be read only from its start."""

    def __init__(self, lines: int) -> None:
        self._lines, self.size = lines, 0
        self._starts = deque([0], maxlen=lines + 1)

    def add(self, piece: bytes) -> None:
        at = -1
        while (at := piece.find(b"\n", at + 1)) >= 0:
            self._starts.append(self.size + at + 1)
        self.size += len(piece)

    @property
    def start(self) -> int:
        starts = [each for each in self._starts if each < self.size]
        return starts[-self._lines :][0] if starts and self._lines else self.size
