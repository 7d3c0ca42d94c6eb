"""A start reads a checkpoint from the store and the end of the log, on any machine and in any release."""

import asyncio
import copy
import shutil

import pytest

from fabric_jobs.publisher.archiver import archive_oldest
from fabric_jobs.runtime import archive, checkpoints, history
from fabric_jobs.runtime.main import connected
from fabric_jobs.runtime.settings import Settings
from fabric_jobs.state.projections import GATEWAY
from fabric_schemas.events import Entry
from fabric_schemas.events.jobs import CancelRequested, Held, Submitted
from tests.support.waiting import eventually


@pytest.fixture
def settings(nats_server, tmp_path):
    return Settings(nats_url=nats_server.url, state=tmp_path, store=str(tmp_path / "store"), snapshot_every=1)


async def submit(gateway, *jobs):
    assert all(await gateway.record(*(Submitted(job=job, team="vision") for job in jobs)))


def stored(tmp_path):
    return sorted((tmp_path / "store/state/gateway/v1").glob("*.gz"))


async def test_a_new_machine_needs_none_of_the_log_before_the_checkpoint(settings, tmp_path, monkeypatch):
    for module in (archive, history):
        monkeypatch.setattr(module, "SEGMENT_EVENTS", 10)
    async with connected("gateway", settings) as gateway:
        gateway.keep_in_checkpoint("own", lambda: b'{"a":\n1}')
        for number in range(20):
            await submit(gateway, f"j{number}")
        await gateway.checkpointer.save()
        await gateway.record(Held(job="j0"))
        while await archive_oldest(gateway, 2**50):
            pass
    for segment in sorted((tmp_path / "store/archive").iterdir())[:-1]:
        segment.unlink()

    async with connected("gateway", settings.model_copy(update={"state": tmp_path / "empty"})) as newcomer:
        assert newcomer.state.jobs == gateway.state.jobs
        assert newcomer.keep_in_checkpoint("own", bytes) == b'{"a": 1}'
        assert await newcomer.record(Submitted(job="j1", team="vision"), Held(job="j1")) == [False, True]


async def test_a_checkpoint_is_of_one_moment_though_jobs_change_while_it_is_written(settings, monkeypatch):
    monkeypatch.setattr(checkpoints, "_JOBS_TO_A_LINE", 1)
    async with connected("gateway", settings.model_copy(update={"snapshot_every": 10**6})) as gateway:
        await submit(gateway, *(f"j{number}" for number in range(1500)))
        before = copy.deepcopy(gateway.state.jobs)
        saving = asyncio.create_task(gateway.checkpointer.save())
        await asyncio.sleep(0)
        assert gateway.state.before_change, "it was over too soon to prove anything"
        for event in (CancelRequested(job="j0"), Submitted(job="late", team="vision")):
            assert gateway.state.apply(
                Entry(event, "gateway", 0, event.job + "!", gateway.state.sequence + 1)
            )
        await saving
        assert (await checkpoints.load(gateway.bus, settings, GATEWAY)).state.jobs == before


async def test_only_the_last_two_are_kept_and_a_torn_one_is_passed_over(settings, tmp_path):
    async with connected("gateway", settings) as gateway:
        for _ in range(3):
            await gateway.record(Held(job="nobody"))
            wanted = f"{gateway.follower.chain.position:012}.jsonl.gz"
            await eventually(lambda wanted=wanted: wanted in [each.name for each in stored(tmp_path)])
        await eventually(lambda: len(stored(tmp_path)) == 2)
        older, newer = stored(tmp_path)
        newer.write_bytes(newer.read_bytes()[:-5])
        loaded = await checkpoints.load(gateway.bus, settings, GATEWAY)
        assert f"{loaded.chain.position:012}.jsonl.gz" == older.name


async def test_a_checkpoint_is_used_only_on_the_log_that_it_was_made_from(settings, tmp_path):
    async with connected("gateway", settings) as gateway:
        await submit(gateway, "a")
        await gateway.checkpointer.save()
        shutil.copytree(tmp_path / "store", tmp_path / "copy")
        await gateway.bus.api("STREAM.DELETE.FABRIC")
    async with connected("gateway", settings) as gateway:
        await submit(gateway, "b")
        await submit(gateway, "c")
    async with connected("gateway", settings.model_copy(update={"store": str(tmp_path / "copy")})) as gateway:
        assert list(gateway.state.jobs) == ["b", "c"]
