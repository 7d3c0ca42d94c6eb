"""Many transfers at once, in bounded memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import count
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")

SMALL_BYTES = 1 << 20
# Small files wait on round trips, so many go at once. A large one holds several parts in memory.
SMALL_AT_ONCE = 16
LARGE_AT_ONCE = 2


def transfer_each(items: Sequence[Item], size: Callable[[Item], int], move: Callable[[Item], object]) -> None:
    """Call `move` on every item. The first failure stops the rest and is raised."""
    _spread([item for item in items if size(item) <= SMALL_BYTES], move, SMALL_AT_ONCE)
    _spread([item for item in items if size(item) > SMALL_BYTES], move, LARGE_AT_ONCE)


def _spread(items: Sequence[Item], move: Callable[[Item], object], at_once: int) -> None:
    indexes, failed = count(), Event()

    def work() -> None:
        try:
            while not failed.is_set() and (index := next(indexes)) < len(items):
                move(items[index])
        except BaseException:
            failed.set()
            raise

    workers = min(at_once, len(items) // 2)
    if workers <= 1:
        work()
        return
    with ThreadPoolExecutor(workers) as pool:
        for worker in [pool.submit(copy_context().run, work) for _ in range(workers)]:
            worker.result()
