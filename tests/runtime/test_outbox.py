import asyncio

import pytest

from fabric_jobs.runtime.bus import LogUnavailable, Outgoing
from fabric_jobs.runtime.outbox import Outbox
from tests.support.waiting import eventually


class Log:
    def __init__(self):
        self.outbox = Outbox(self.deliver)
        self.is_down = False
        self.tries, self.stored = [], []

    async def deliver(self, messages):
        self.tries.append([message.id for message in messages])
        # Decided as the try begins: one in flight when the outage ends would store a withdrawn message.
        was_down = self.is_down
        await asyncio.sleep(0)
        if was_down:
            raise LogUnavailable("down")
        self.stored += self.tries[-1]

    def send(self, *ids, size_bytes=1):
        return asyncio.create_task(self.outbox.send([Outgoing("s", each, bytes(size_bytes)) for each in ids]))


@pytest.fixture
async def log():
    log = Log()
    running = asyncio.create_task(log.outbox.run())
    yield log
    running.cancel()


async def test_a_burst_is_written_in_order_and_in_batches_of_bounded_size(log):
    ids = [str(number) for number in range(3000)]
    await asyncio.gather(*(log.send(each, size_bytes=1024) for each in ids))
    assert log.stored == ids
    assert [len(batch) for batch in log.tries] == [1024, 1024, 952]


async def test_an_outage_costs_one_retry_for_all_writers_and_spares_what_was_withdrawn(log):
    log.is_down = True
    first, withdrawn, last = log.send("a", "b"), log.send("c"), log.send("d")
    await eventually(lambda: len(log.tries) >= 2)
    assert log.tries[:2] == [["a", "b", "c", "d"]] * 2
    assert not first.done()
    withdrawn.cancel()
    log.is_down = False
    await asyncio.gather(first, last)
    assert log.stored == ["a", "b", "d"]


async def test_sending_nothing_waits_for_all_that_came_before(log):
    log.is_down = True
    earlier, nothing = log.send("a"), log.send()
    await eventually(lambda: log.tries)
    assert not nothing.done()
    log.is_down = False
    await nothing
    assert earlier.done()
