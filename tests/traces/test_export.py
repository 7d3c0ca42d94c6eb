import asyncio
import contextlib
import random

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from fabric_jobs.publisher.open_waits import OpenWaits
from fabric_jobs.publisher.service import PublisherProcess
from fabric_jobs.publisher.settings import PublisherSettings
from fabric_jobs.publisher.tracer import POSITION_KEY, SHOWN_KEY
from fabric_jobs.runtime.collector import names_a_collector
from fabric_jobs.runtime.main import connected, serve
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.state.projections import TRACES
from fabric_jobs.traces import spans
from fabric_jobs.traces.export import Exporter, by_service
from fabric_schemas import tracing
from fabric_schemas.events.jobs import CancelRequested, Published, Submitted
from fabric_schemas.events.runs import Exited, StopRequested
from fabric_schemas.reasons.lifecycle import OnHold
from tests.support.builders import Log, node
from tests.support.waiting import eventually
from tests.traces.collectors import GrpcCollector, HttpCollector, attributes


def seconds(sent, name):
    found = (span for _, span in sent if span.name == name)
    return sorted((span.start_time_unix_nano // 10**9, span.end_time_unix_nano // 10**9) for span in found)


@pytest.fixture
def collector(request, monkeypatch):
    with getattr(request, "param", HttpCollector)() as collector:
        for name, value in collector.variables.items():
            monkeypatch.setenv(name, value)
        yield collector


@pytest.mark.parametrize("collector", [HttpCollector, GrpcCollector], indirect=True)
def test_otlp_carries_true_lengths_errors_and_links(collector):
    log = Log(node(gpus=1))
    victim, winner = log.queue("victim", gpu=1), log.queue("winner", gpu=1)
    log.start("victim", devices=(0,))
    log.now_ms = 5000
    log.write(StopRequested(job="victim", run=1, reason=OnHold(by="ada"), displaced_by="winner"))
    log.now_ms = 7000
    log.write(Exited(job="victim", run=1, ending="stopped"))
    log.start("winner", devices=(0,))
    log.now_ms = 9000
    log.write(Exited(job="winner", run=1, ending="failed", exit_code=3))
    log.write(Published(job="winner", manifest="m"))

    made = [*spans.whole_trace(winner, log.now_ms), *spans.preemption(victim, victim.run, winner)]
    Exporter.from_environment().send(by_service(made))

    sent = {span.name: (service, span) for service, span in collector.spans}
    service, queued = sent["queued"]
    assert (service, attributes(queued)["fabric.waited_s"]) == ("fabric-admission", 7)
    assert seconds(collector.spans, "queued") == [(0, 2), (2, 4), (4, 7)]
    assert seconds(collector.spans, "job") == [(0, 9)]
    assert queued.parent_span_id.hex() == tracing.span_id("winner") == sent["job"][1].span_id.hex()
    errors = {name for name, (_, span) in sent.items() if span.status.code == Status.STATUS_CODE_ERROR}
    assert errors == {"run failed", "failed"}
    assert attributes(sent["compute held"][1])["fabric.exit_code"] == 3
    lost, won = sent["preempted"][1], sent["preempts"][1]
    assert lost.trace_id.hex() == tracing.trace_id("victim", None)
    assert [(link.trace_id, link.span_id) for link in lost.links] == [(won.trace_id, won.span_id)]
    assert [(link.trace_id, link.span_id) for link in won.links] == [(lost.trace_id, lost.span_id)]


@contextlib.asynccontextmanager
async def publishing(settings):
    process = PublisherProcess()
    serving = serve("publisher", process.lead, settings, prepare=process.prepare, projection=TRACES)
    task = asyncio.create_task(serving)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def test_neither_a_restart_nor_a_dead_collector_loses_or_doubles_a_span(
    collector, nats_server, tmp_path
):
    settings = PublisherSettings(nats_url=nats_server.url, state=tmp_path)
    async with connected("gateway", settings) as gateway:
        async with publishing(settings):
            await gateway.record(Submitted(job="a", team="vision"))
            await eventually(lambda: (tmp_path / "store" / SHOWN_KEY).exists(), "the wait's first piece")
        assert set(collector.named("a")) == {"submitted"}

        collector.is_down = True
        await gateway.record(CancelRequested(job="a"))
        async with publishing(settings):
            await eventually(lambda: gateway.state.ended.outcome("a") and collector.refusals, "a's end")
            collector.is_down = False
            await eventually(lambda: {"job", "cancelled: cancelled"} <= set(collector.named("a")), "the end")
            await eventually((tmp_path / "store" / POSITION_KEY).exists, "its place")
    pieces = seconds(collector.spans, "submitted")
    assert [start for start, _ in pieces[1:]] == [end for _, end in pieces[:-1]]
    assert seconds(collector.spans, "job") == [(pieces[0][0], pieces[-1][1])]


@pytest.mark.parametrize("seed", range(20))
def test_the_pieces_sent_during_a_wait_and_at_its_end_are_those_of_a_rebuilt_trace(seed):
    dice, log = random.Random(seed), Log(node(gpus=1))
    job = log.queue("a", gpu=1)
    waits, index, sent = OpenWaits(log.state.jobs, 0), len(job.intervals) - 1, []
    for _ in range(dice.randrange(30)):
        after_ms = waits.shown_ms
        log.now_ms += dice.choice([1000, 2000, 70_000, 9_000_000])
        sent += [
            span for due in waits.advance(log.now_ms) for span in spans.pieces(*due, after_ms, log.now_ms)
        ]
        shown_ms = sent[-1].end_ms if sent else 0
        assert log.now_ms - shown_ms < min(max(shown_ms, spans.FIRST_PIECE_MS), spans.LONGEST_PIECE_MS)
    log.now_ms += dice.choice([1, 5000, 9_000_000])
    log.start("a", devices=(0,))
    sent += spans.closed(job, index, waits.shown_ms)

    assert sent == [span for span in spans.whole_trace(job, log.now_ms) if span.name == "queued"]
    assert len({span.id for span in sent}) == len(sent)
    assert sum(span.end_ms - span.start_ms for span in sent) == log.now_ms


def test_a_sampler_keeps_or_drops_whole_traces(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    exporter, log = Exporter.from_environment(), Log()
    verdicts = [
        set(map(exporter.is_sampled, spans.whole_trace(log.queue(f"j{n}"), 9000))) for n in range(200)
    ]
    assert all(len(verdict) == 1 for verdict in verdicts)
    assert 30 < verdicts.count({True}) < 70


@pytest.mark.parametrize(
    "variables",
    [{}, {"OTEL_TRACES_EXPORTER": "None"}, {"OTEL_SDK_DISABLED": "TRUE", "OTEL_TRACES_EXPORTER": "otlp"}],
)
def test_nothing_is_exported_unasked(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Exporter.from_environment() is None


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "jaeger"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]
)
def test_a_setting_that_cannot_work_is_named(collector, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(StartError, match=f"{name} is '{value}': set it to"):
        Exporter.from_environment()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "true"}, False),
    ],
)
def test_the_publisher_keeps_the_queue_only_for_a_collector(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert names_a_collector() is expected
