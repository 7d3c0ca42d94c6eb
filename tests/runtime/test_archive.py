import asyncio
import gzip
import json

import pytest

from fabric_jobs.publisher.archiver import archive_oldest
from fabric_jobs.runtime import archive, history
from fabric_jobs.runtime.archive import Archive, Stored
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_jobs.runtime.main import connected
from fabric_jobs.runtime.settings import Settings
from fabric_jobs.storage import Corrupt, Refused, open_store
from fabric_schemas.events.jobs import CancelRequested, Ended, Held, Released, Submitted

FAR_FUTURE_MS = 2**50


@pytest.fixture
def settings(nats_server, tmp_path, monkeypatch):
    for module in (archive, history):
        monkeypatch.setattr(module, "SEGMENT_EVENTS", 10)
    return Settings(nats_url=nats_server.url, state=tmp_path)


async def live_and_end(gateway, publisher, *jobs):
    for job in jobs:
        await gateway.record(Submitted(job=job, team="vision"), CancelRequested(job=job))
        await publisher.folded(gateway.state.sequence)
        assert await publisher.record(Ended(job=job, outcome="cancelled")) == [True]


@pytest.fixture
async def publisher(settings):
    """Its log holds 12 ended jobs."""
    async with asyncio.TaskGroup() as group:
        ready, done = asyncio.Future(), asyncio.Event()

        async def hold():
            async with connected("gateway", settings) as gateway, connected("publisher", settings) as service:
                await live_and_end(gateway, service, *(f"j{number}" for number in range(12)))
                ready.set_result(service)
                await done.wait()

        group.create_task(hold())
        yield await ready
        done.set()


async def archive_all(publisher, before_ms=FAR_FUTURE_MS):
    while await archive_oldest(publisher, before_ms):
        pass
    return (await publisher.bus.extent()).first


async def test_an_archived_log_reads_and_folds_as_before(publisher, settings):
    before = [stored async for stored in history.read(publisher.bus)]
    of_a_job = [entry.sequence async for entry in publisher.read("fabric.events.*.j3.>")]
    assert await archive_all(publisher) > len(before) - 11 > max(of_a_job)

    assert [stored async for stored in history.read(publisher.bus)] == before
    assert [await history.fetch(publisher.bus, stored.sequence) for stored in before] == before
    assert len(of_a_job) == 3
    assert [entry.sequence async for entry in publisher.read("fabric.events.*.j3.>")] == of_a_job
    newest = publisher.read_newest("fabric.events.vision.j3.gateway")
    assert [entry.sequence async for entry in newest] == of_a_job[1::-1]
    async with connected("gateway", settings) as newcomer:
        assert newcomer.state.outcome("j0") == "cancelled"
        assert await newcomer.record(Submitted(job="j0", team="vision")) == [False]


async def test_recent_events_stay_in_the_stream(publisher):
    assert await archive_all(publisher, before_ms=0) == 1


async def test_a_job_that_is_held_stops_no_archiving(publisher, settings):
    async with connected("gateway", settings) as gateway:
        await gateway.record(Submitted(job="alive", team="vision"), Held(job="alive"))
        await live_and_end(gateway, publisher, *(f"k{number}" for number in range(12)))
    assert await archive_all(publisher) > publisher.state.sequence - 11
    async with connected("gateway", settings) as newcomer:
        assert newcomer.state.jobs["alive"].hold
        assert await newcomer.record(Released(job="alive")) == [True]


async def test_another_logs_archive_is_neither_overwritten_nor_trusted(publisher):
    foreign = [Stored(1, "fabric.events._.fleet.gateway", b"{}")]
    publisher.bus.archive.write(range(1, 11), foreign)
    with pytest.raises(Refused, match="other events"):
        await archive_all(publisher)
    assert (await publisher.bus.extent()).first == 1
    assert list(publisher.bus.archive.read(range(1, 11)).values()) == foreign


async def test_a_missing_archive_is_named_and_never_skipped(publisher):
    await archive_all(publisher)
    publisher.bus.archive.store.delete("archive/000000000011.jsonl.gz")
    with pytest.raises(LogUnavailable, match=r"event 11 has left the stream.*FABRIC_STORE"):
        _ = [stored async for stored in history.read(publisher.bus)]


async def test_a_deleted_event_holds_up_no_reader(publisher):
    [deleted, *_] = [entry.sequence async for entry in publisher.read("fabric.events.*.j1.>")]
    await publisher.bus.api("STREAM.MSG.DELETE.FABRIC", {"seq": deleted})
    expected = [sequence for sequence in range(1, publisher.state.sequence + 1) if sequence != deleted]
    assert [stored.sequence async for stored in history.read(publisher.bus)] == expected
    await archive_all(publisher)
    assert [stored.sequence async for stored in history.read(publisher.bus)] == expected


def test_a_segment_keeps_every_byte_and_is_json_lines(tmp_path):
    payloads = [b'{"a": 1,"event":2}', b"{\n}", b"\xff\x00", b"", b"NaN", b' "\xe2\x80\xa8" ']
    messages = [Stored(number, 'a.,"event":.b', payload) for number, payload in enumerate(payloads, 1)]
    kept = Archive(open_store(tmp_path))
    kept.write(range(1, 11), messages)
    assert list(kept.read(range(1, 11)).values()) == messages

    file = tmp_path / "archive/000000000001.jsonl.gz"
    lines = [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]
    assert lines[0] == {"sequence": 1, "subject": 'a.,"event":.b', "event": {"a": 1, "event": 2}}
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(Corrupt, match="damaged"):
        kept.read(range(1, 11))


async def test_a_segment_that_was_read_in_part_is_not_purged(publisher, monkeypatch):
    async def short_page(*arguments, read_page=history.read_page, **options):
        return (await read_page(*arguments, **options))[:-1]

    monkeypatch.setattr(history, "read_page", short_page)
    with pytest.raises(LogUnavailable, match="only a part"):
        await archive_all(publisher)
    assert (await publisher.bus.extent()).first == 1
