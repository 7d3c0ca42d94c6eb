"""The arbiter, its verdicts and the stream of facts, on a real server."""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path

import jsonschema
import pytest

import fabric_schemas
from fabric_jobs.runtime import arbiter, checkpoints, verdicts
from fabric_jobs.runtime.bus import LogFull, LogUnavailable, Outgoing
from fabric_jobs.runtime.main import connected
from fabric_jobs.runtime.settings import Settings
from fabric_jobs.runtime.verdicts import Batch
from fabric_jobs.state.facts import Fact
from fabric_schemas import subjects
from fabric_schemas.events import Entry
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.jobs import Accepted, CancelRequested, Ended, Held, Submitted
from fabric_schemas.records import Phase
from tests.support.builders import spec
from tests.support.waiting import eventually


@pytest.fixture
def settings(nats_server, tmp_path):
    return Settings(nats_url=nats_server.url, state=tmp_path)


def submitted(job, **fields):
    return Submitted(job=job, team="vision", **fields)


async def facts(service, count):
    """As a stock client reads them."""
    stream, found = service.bus.client.jetstream(), []

    async def exists():
        return subjects.FACTS_STREAM in [each.config.name for each in await stream.streams_info()]

    await eventually(exists)
    subscription = await stream.subscribe(subjects.ALL_FACTS, ordered_consumer=True)
    while len(found) < count:
        message = await subscription.next_msg(timeout=30)
        found.append((message.subject, json.loads(message.data)))
    assert (await stream.stream_info(subjects.FACTS_STREAM)).state.messages == count
    return found


async def test_the_arbiter_moves_to_a_better_host_and_back_and_each_fact_is_relayed_once(settings):
    async with connected("gateway", settings) as gateway:
        names = []

        async def keep_submitting():
            while not done.is_set():
                names.append(f"j{len(names)}")
                assert await gateway.record(submitted(names[-1]), Held(job="nobody")) == [True, False]

        done = asyncio.Event()
        submitting = asyncio.create_task(keep_submitting())
        await eventually(lambda: gateway.candidate.arbiter)
        async with connected("provisioner", settings) as provisioner:
            await eventually(lambda: provisioner.candidate.arbiter and not gateway.candidate.arbiter)
            so_far = len(names)
            await eventually(lambda: len(names) > so_far + 5)
        await eventually(lambda: gateway.candidate.arbiter)
        done.set()
        await submitting
        assert [event["subject"] for _, event in await facts(gateway, len(names))] == names


async def test_facts_are_typed_by_team_and_as_asyncapi_says(settings):
    async with connected("gateway", settings) as gateway:
        events = ConfigApplied(config={}), submitted("a"), CancelRequested(job="a"), Held(job="a")
        assert await gateway.record(*events) == [True, True, True, False]
        found = await facts(gateway, 3)
        written = [entry.sequence async for entry in gateway.read()]
    assert [(subject, event.get("phase"), int(event["sequence"])) for subject, event in found] == [
        ("fabric.facts._.fleet.config.applied", None, written[0]),
        ("fabric.facts.vision.a.job.submitted", "submitted", written[1]),
        ("fabric.facts.vision.a.job.cancel_requested", "cancelled", written[2]),
    ]
    document = json.loads((Path(fabric_schemas.__file__).parents[1] / "asyncapi.json").read_text())
    for _, event in found:
        schema = document["components"]["messages"][f"fact.{event['type']}"]["payload"]
        jsonschema.validate(event, schema | {"components": document["components"]})


async def test_a_stream_of_facts_that_was_deleted_is_made_again(settings):
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("a"), submitted("b"))
        await facts(gateway, 2)
        await gateway.bus.api(f"STREAM.DELETE.{subjects.FACTS_STREAM}")
        await gateway.record(submitted("c"))
        assert [event["subject"] for _, event in await facts(gateway, 3)] == ["a", "b", "c"]


async def test_a_deposed_arbiters_verdicts_count_for_no_reader_wherever_it_starts(settings):
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("a"))
        old = verdicts.Chain(
            **{name: getattr(gateway.follower.chain, name) for name in ("number", "term", "anchor")}
        )
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("b"))
        after_b = gateway.state.sequence
        forged = Fact(after_b + 5, "job.cancel_requested", "{}", "vision", "a", "cancelled")
        for number in (1, 2, 3):
            late = Batch(old.number + number, old.term, old.term, old.anchor, after_b + 5, [forged])
            await gateway.bus.client.jetstream().publish(
                subjects.verdicts("placement"), verdicts.encode(late, "placement", 0)
            )
        assert await gateway.record(submitted("c")) == [True]
        assert gateway.state.jobs["a"].phase is Phase.SUBMITTED
        sequences = {job.id: job.sequence for job in gateway.state.jobs.values()}
        for after in range(gateway.state.sequence + 1):
            read = [entry.event.job async for _, entry in gateway.read_facts(after)]
            assert read == [job for job, sequence in sequences.items() if sequence > after]


async def test_an_event_as_large_as_nats_takes_gets_its_verdict(settings):
    large = spec(params={"quotes": '"\u00e9' * 261_000})
    async with (
        connected("gateway", settings) as gateway,
        connected("preflight", settings) as preflight,
        connected("publisher", settings) as publisher,
    ):
        await gateway.record(submitted("a"))
        await preflight.folded(gateway.state.sequence)
        assert await preflight.record(Accepted(job="a", spec=large)) == [True]
        assert await gateway.record(CancelRequested(job="a")) == [True]
        await publisher.folded(gateway.state.sequence)
        assert publisher.state.jobs["a"].spec == large
        assert (await facts(gateway, 3))[1][1]["data"]["spec"]["params"] == large.params


async def test_verdicts_that_were_deleted_are_missed_and_not_skipped(settings):
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("a"))
        position = gateway.follower.chain.position
        await gateway.record(submitted("b"))
        await gateway.record(submitted("c"))
        await gateway.bus.api(f"STREAM.MSG.DELETE.{subjects.STREAM}", {"seq": position})
        with pytest.raises(LogUnavailable, match="neither the stream nor the archive"):
            _ = [each async for each in gateway.read_facts(0)]


async def test_verdicts_from_a_misnumbered_copy_of_the_log_are_named_and_can_be_removed(settings):
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("a"))
        chain, shift = gateway.follower.chain, 2
        batch = Batch(chain.number + 1, chain.term, chain.term, chain.anchor + shift, chain.position + shift)
        message = Outgoing(subjects.verdicts("gateway"), "shifted", verdicts.encode(batch, "gateway", 0))
        [place] = await gateway.bus.append([message])
        with pytest.raises(LogUnavailable, match=f"verdicts at {place} .* numbered differently"):
            _ = [each async for each in gateway.read_facts(0)]
        await gateway.bus.api(f"STREAM.MSG.DELETE.{subjects.STREAM}", {"seq": place})
    async with asyncio.timeout(60), connected("gateway", settings) as gateway:
        assert await gateway.record(submitted("b")) == [True]
        assert set(gateway.state.jobs) == {"a", "b"}


async def test_removing_an_event_that_nobody_can_read_frees_the_log(settings):
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("a"))
        ended = Entry(Ended(job="a", outcome="failed"), "publisher", 1, "new", rules=2).encode()
        subject = subjects.job_events("vision", "a", "publisher")
        [place] = await gateway.bus.append([Outgoing(subject, "new", ended.replace(b"failed", b"novel"))])
        await eventually(lambda: gateway.candidate.obstacle)
        await gateway.bus.api(f"STREAM.MSG.DELETE.{subjects.STREAM}", {"seq": place})
    async with asyncio.timeout(60), connected("gateway", settings) as gateway:
        assert gateway.state.sequence > place


@pytest.mark.parametrize(("successor", "unable"), [("placement", "placement"), ("publisher", "executor")])
async def test_a_host_without_the_store_takes_over_or_stands_aside(settings, monkeypatch, successor, unable):
    async with AsyncExitStack() as stack:
        services = {
            name: await stack.enter_async_context(connected(name, settings)) for name in {successor, unable}
        }

        async def load(bus, *rest, load=checkpoints.load, **options):
            if bus is services[unable].bus:
                raise LogUnavailable("no checkpoint can be read")
            return await load(bus, *rest, **options)

        async with connected("provisioner", settings) as provisioner:
            await provisioner.record(submitted("first"))
            await eventually(lambda: provisioner.candidate.arbiter)
            monkeypatch.setattr(checkpoints, "load", load)
        async with asyncio.timeout(60):
            await services[successor].record(submitted("second"))
        assert services[successor].candidate.arbiter


async def test_the_arbiter_reads_no_further_while_its_verdicts_cannot_be_stored(settings, monkeypatch):
    monkeypatch.setattr(arbiter, "MOST_UNWRITTEN", 5)
    async with connected("gateway", settings) as gateway:
        await gateway.record(submitted("first"))
        append, refusals = gateway.bus.append, []

        async def full(messages, **options):
            if ".verdicts." in messages[0].subject:
                refusals.append(gateway.candidate.arbiter.reader.position)
                raise LogFull("no room")
            return await append(messages, **options)

        with monkeypatch.context() as patch:
            patch.setattr(gateway.bus, "append", full)
            first, *_, last = await gateway.append(*(submitted(f"j{number}") for number in range(50)))
            await eventually(lambda: len(refusals) > 3)
        assert refusals[-1] < first + 10
        await gateway.folded(last)
        assert len(gateway.state.jobs) == 51
