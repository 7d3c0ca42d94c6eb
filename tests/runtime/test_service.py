import asyncio
import base64
import contextlib
import json

import pytest

from fabric_jobs.runtime.bus import LogFull
from fabric_jobs.runtime.main import connected, serve
from fabric_jobs.runtime.service import Unanswered
from fabric_jobs.runtime.settings import Settings, StartError, read_settings
from fabric_schemas.events.jobs import Accepted, CancelRequested, Submitted
from fabric_schemas.problems import Problem
from fabric_schemas.records import Phase
from tests.support.builders import spec
from tests.support.waiting import eventually, round_trip


@pytest.fixture
def settings(nats_server, tmp_path):
    return Settings(nats_url=nats_server.url, state=tmp_path)


def submitted(job, **fields):
    return Submitted(job=job, team="vision", **fields)


@contextlib.asynccontextmanager
async def running(name, work, settings):
    task = asyncio.create_task(serve(name, work, settings))
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def test_record_says_which_events_took_effect(settings):
    async with connected("gateway", settings) as gateway:
        assert await gateway.record(submitted("a"), CancelRequested(job="a")) == [True, True]
        assert await gateway.record(CancelRequested(job="a"), CancelRequested(job="nobody")) == [False, False]
        assert gateway.state.jobs["a"].phase is Phase.CANCELLED


async def test_every_event_of_a_job_continues_the_callers_trace(settings):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("a", caller_traceparent=f"00-{trace}-00f067aa0ba902b7-01"))
        await gateway.record(CancelRequested(job="a"), submitted("b"))
        entries = [entry async for entry in gateway.read("fabric.events.vision.a.*")]
    assert [entry.traceparent.split("-")[1] for entry in entries] == [trace, trace]


async def test_a_long_log_is_read_whole_and_in_order(settings):
    names = [f"j{number}" for number in range(3000)]
    async with connected("gateway", settings) as gateway:
        await gateway.record(*(submitted(name, name="x" * 2000) for name in names))
    async with connected("admission", settings) as late:
        assert list(late.state.jobs) == names


async def test_an_unreadable_event_is_set_aside_and_blocks_nothing(settings):
    async with connected("gateway", settings) as gateway:
        stream = gateway.bus.client.jetstream()
        garbage = await stream.publish("fabric.events.vision.x.gateway", b"\xff not json")
        await stream.publish("fabric.events.vision.x.gateway", b'{"type": "fabric.from.the.future.v1"}')
        assert await gateway.record(submitted("a")) == [True]

        async def kept():
            return (await stream.stream_info("FABRIC_SET_ASIDE")).state.messages

        await eventually(kept)
        record = json.loads((await stream.get_msg("FABRIC_SET_ASIDE", 1)).data)
        assert await kept() == 1
    assert base64.b64decode(record["base64"]) == b"\xff not json"
    assert record["reason"].startswith(f"event {garbage.seq}: not a CloudEvent in JSON")


async def test_a_write_outlasts_a_killed_server(settings, nats_server):
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("before"))
        nats_server.kill()
        writing = asyncio.create_task(gateway.record(submitted("during")))
        await asyncio.to_thread(nats_server.start)
        assert await writing == [True]
        assert list(gateway.state.jobs) == ["before", "during"]


async def test_a_full_log_refuses_new_events_and_keeps_the_old(settings):
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("a"))
        info = await gateway.bus.api("STREAM.INFO.FABRIC")
        limit = {"max_bytes": info["state"]["bytes"] + 1000}
        await gateway.bus.api("STREAM.UPDATE.FABRIC", info["config"] | limit)
        with pytest.raises(LogFull):
            await gateway.append(submitted("b", name="x" * 1200))
        assert [entry.id async for entry in gateway.read()] == ["a"]


@pytest.mark.parametrize("limit", [{"max_bytes": 2**20}, {"max_msgs": 1000}])
async def test_a_replicated_log_is_sent_no_write_that_it_might_refuse(nats_cluster, tmp_path, limit):
    settings = Settings(nats_url=nats_cluster.url, state=tmp_path, nats_replicas=3)
    async with connected("gateway", settings) as gateway:
        bus = gateway.bus
        await gateway.record(submitted("first"))
        config = (await bus.api("STREAM.INFO.FABRIC"))["config"]
        await bus.api("STREAM.UPDATE.FABRIC", config | limit)
        last = (await bus.extent()).last
        with pytest.raises(LogFull):
            await gateway.append(submitted("a"))
        await bus.api("STREAM.UPDATE.FABRIC", config)
        await bus.extent()
        assert await gateway.append(submitted(f"after-{last}")) == [last + 1]


async def test_a_standby_takes_over_and_the_old_leader_is_ignored(settings):
    leaders = []

    async def lead(service):
        leaders.append(service)
        await asyncio.Future()

    async with connected("gateway", settings) as gateway, running("preflight", lead, settings) as first:
        await eventually(lambda: leaders)
        async with running("preflight", lead, settings):
            assert (await gateway.leader_of("preflight")).epoch == 1
            first.cancel()
            await eventually(lambda: len(leaders) == 2)
            await gateway.record(submitted("a"))
            async with connected("preflight", settings) as stale:
                stale.lease.epoch = 1
                assert await stale.record(Accepted(job="a", spec=spec())) == [False]
            assert await leaders[1].record(Accepted(job="a", spec=spec())) == [True]


async def test_a_question_is_answered_or_fails_by_name(settings):
    async def shout(question):
        return Problem(code=question.code, message=question.message[0].upper())

    async with connected("executor", settings) as executor, connected("gateway", settings) as gateway:
        with pytest.raises(Unanswered, match="the executor is not running"):
            await gateway.ask("executor", "shout", Problem(code="c", message="m"), Problem)
        async with executor.answering("shout", Problem, shout):
            await round_trip(executor.bus.client)
            answer = await gateway.ask("executor", "shout", Problem(code="c", message="m"), Problem)
            assert answer.message == "M"
            with pytest.raises(Unanswered, match="IndexError"):
                await gateway.ask("executor", "shout", Problem(code="c", message=""), Problem)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("FABRIC_HEALTH_PORT", "many", "FABRIC_HEALTH_PORT: Input should be a valid integer"),
        ("FABRIC_NATS_URL", "http://user:secret@localhost", "FABRIC_NATS_URL: expected nats://"),
        ("FABRIC_NAT_URL", "nats://localhost", "did you mean FABRIC_NATS_URL"),
    ],
)
def test_a_wrong_setting_stops_the_start_with_its_name(monkeypatch, name, value, said):
    monkeypatch.setenv(name, value)
    with pytest.raises(StartError, match=said) as error:
        read_settings(Settings)
    assert "secret" not in str(error.value)


async def test_an_event_that_is_lost_before_a_confirmed_one_is_written_again(settings, monkeypatch):
    async with connected("gateway", settings) as gateway:
        publish, lost = gateway.bus.publish, []

        async def lossy(subject, *rest, **options):
            if ".b.gateway" in subject and not lost:
                lost.append(subject)
            else:
                await publish(subject, *rest, **options)

        monkeypatch.setattr(gateway.bus, "publish", lossy)
        events = submitted("a"), submitted("b"), CancelRequested(job="nobody"), submitted("c")
        assert await gateway.record(*events) == [True, True, False, True]
        assert [entry.event.job async for entry in gateway.read()] == ["a", "nobody", "c", "b"]
