"""Times the calls that a service makes to other systems for a job, so that they show in the job's trace.

It imports no tracing library, since the helpers in a job's pod make some of the same calls.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

MOST_CALLS = 100
"""For one piece of work, and as many again that fail or are slow. Publishing can take 100,000."""
SLOW_NS = 10**9


class Traced(Protocol):
    """A job, as far as its trace needs."""

    @property
    def id(self) -> str: ...
    @property
    def caller_traceparent(self) -> str | None: ...


@dataclass(slots=True)
class Call:
    name: str
    attributes: dict[str, str | int]
    start_ns: int
    end_ns: int = 0
    error: str | None = None


@dataclass(slots=True)
class _Work:
    jobs: Iterable[Traced]
    kept: int = 0


_listeners: list[Callable[[Traced, Call], None]] = []
_work: ContextVar[_Work | None] = ContextVar("work", default=None)


@contextmanager
def listening(listener: Callable[[Traced, Call], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def on_behalf_of(*jobs: Traced) -> Iterator[None]:
    """Calls in this block are these jobs', and so are those of the tasks and threads that it starts."""
    token = _work.set(_Work(jobs) if _listeners else None)
    try:
        yield
    finally:
        _work.reset(token)


@contextmanager
def calling(
    name: str, attributes: dict[str, str | int], is_answer: Callable[[Exception], bool] = lambda _: False
) -> Iterator[Call]:
    """An exception is the call's error, unless it is an ordinary answer such as "there is no such file"."""
    call, work = Call(name, attributes, time.time_ns()), _work.get()
    try:
        yield call
    except Exception as error:
        if not is_answer(error):
            call.error = str(error) or type(error).__name__
        raise
    finally:
        if work:
            call.end_ns = time.time_ns()
            _keep(work, call)


def _keep(work: _Work, call: Call) -> None:
    is_notable = call.error is not None or call.end_ns - call.start_ns >= SLOW_NS
    if work.kept < (2 * MOST_CALLS if is_notable else MOST_CALLS):
        work.kept += 1
        for listener in _listeners:
            for job in work.jobs:
                listener(job, call)
