"""Wait on a condition, never on a sleep."""

import asyncio
import inspect
import time

POLL_S = 0.02


def wait_until(condition, what="", timeout_s=60.0):
    """Return the first truthy value of `condition()`, or fail the test."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s:g}s for {what or condition}; last saw {value!r}")
        time.sleep(POLL_S)
    return value


async def eventually(condition, what="", timeout_s=60.0):
    """`wait_until` for async tests. The condition may be a plain or an async function."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s:g}s for {what or condition}; last saw {value!r}")
        await asyncio.sleep(POLL_S)


async def round_trip(client):
    """Until NATS has taken in all that was sent. nats-py may send its first ping ahead of what it buffers."""
    for _ in range(2):
        await client.flush()
