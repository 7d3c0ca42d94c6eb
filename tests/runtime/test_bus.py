import asyncio
from contextlib import aclosing

import pytest

from fabric_jobs.runtime.bus import Bus, LogUnavailable, Outgoing
from fabric_jobs.runtime.settings import Settings


def message(name):
    return Outgoing("fabric.events._.fleet.gateway", name, b"{}")


async def test_a_copy_of_a_write_that_no_quorum_has_is_not_acknowledged(nats_cluster, tmp_path):
    async def connected(url):
        return aclosing(await Bus.connect(Settings(nats_url=url, state=tmp_path), "gateway"))

    async with await connected(nats_cluster.url) as bus:
        await bus.create_streams(replicas=3)
        assert await bus.append([message("twice"), message("twice")]) == [1, 1]
        name = (await bus.api("STREAM.INFO.FABRIC"))["cluster"]["leader"]
    leader = nats_cluster.nodes[int(name.removeprefix("n"))]

    async with await connected(leader.url) as bus:
        for node in set(nats_cluster.nodes) - {leader}:
            node.kill()
        first = asyncio.create_task(bus.append([message("unsure")]))
        await asyncio.sleep(0)
        with pytest.raises(LogUnavailable):
            await bus.append([message("unsure")])
        first.cancel()
        await asyncio.gather(first, return_exceptions=True)


async def test_a_writer_can_be_cancelled_while_its_buffer_is_full(nats_server, tmp_path):
    async with aclosing(
        await Bus.connect(Settings(nats_url=nats_server.url, state=tmp_path), "gateway")
    ) as bus:
        await bus.create_streams(replicas=1)
        writing = asyncio.create_task(bus.append_after(0, [(message("").subject, bytes(500_000))] * 10))
        await asyncio.sleep(0)
        writing.cancel()
        await asyncio.wait([writing])
        assert writing.cancelled()
