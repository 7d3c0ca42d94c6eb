"""Reading through a server whose count of pending messages is too high, as NATS 2.9's can be."""

from contextlib import aclosing

import pytest

from fabric_jobs.runtime import history
from fabric_jobs.runtime.bus import Bus, Outgoing
from fabric_jobs.runtime.reader import Reader
from fabric_jobs.runtime.settings import Settings


@pytest.mark.parametrize("from_the_start", [False, True])
async def test_a_reading_ends_though_the_count_never_reaches_zero(
    nats_server, tmp_path, monkeypatch, from_the_start
):
    take, create, made = Reader._take, Reader._create_consumer, []

    def overcounted(reader, message):
        head, _, pending = message.reply.rpartition(".")
        message.reply = f"{head}.{int(pending) + 3}"
        take(reader, message)

    async def created(reader, inbox):
        made.append(consumer := await create(reader, inbox))
        consumer["num_pending"] += 3 * (from_the_start and len(made) == 1)
        return consumer

    monkeypatch.setattr(Reader, "_take", overcounted)
    monkeypatch.setattr(Reader, "_create_consumer", created)
    settings = Settings(nats_url=nats_server.url, state=tmp_path)
    async with aclosing(await Bus.connect(settings, "gateway")) as bus:
        await bus.create_streams(replicas=1)
        await bus.append([Outgoing("fabric.events._.fleet.gateway", name, b"{}") for name in "abc"])
        assert [each.sequence async for each in history.read(bus)] == [1, 2, 3]
    assert len(made) == 1 + from_the_start
