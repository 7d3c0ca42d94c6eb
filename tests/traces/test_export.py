import asyncio
import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from fabric_jobs.publisher.service import PublisherProcess
from fabric_jobs.publisher.settings import PublisherSettings
from fabric_jobs.publisher.tracer import POSITION_KEY
from fabric_jobs.runtime.main import connected, serve
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.state.projections import TRACES
from fabric_jobs.traces import spans
from fabric_jobs.traces.export import Exporter, by_service, names_a_collector
from fabric_schemas import tracing
from fabric_schemas.events.jobs import CancelRequested, Published, Submitted
from fabric_schemas.events.runs import Exited, StopRequested
from fabric_schemas.reasons.lifecycle import OnHold
from tests.support.builders import Log, node
from tests.support.waiting import eventually


class Collector(ThreadingHTTPServer):
    """Takes OTLP over HTTP, and decodes it with the protocol's own classes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.spans, self.refusals, self.is_down = [], 0, False

    def named(self, job):
        return sorted(span.name for _, span in self.spans if attributes(span)["fabric.job"] == job)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        is_taken = self.path == "/v1/traces" and not self.server.is_down
        self.server.refusals += not is_taken
        for group in request.resource_spans if is_taken else ():
            service = attributes(group.resource)["service.name"]
            self.server.spans += [(service, span) for scope in group.scope_spans for span in scope.spans]
        self.send_response(200 if is_taken else 400)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


@pytest.fixture
def collector(monkeypatch):
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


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

    made = [*spans.whole_trace(winner), *spans.preemption(victim, victim.run, winner)]
    Exporter.from_environment().send(by_service(made))

    sent = {span.name: (service, span) for service, span in collector.spans}
    service, queued = sent["queued"]
    assert (service, queued.start_time_unix_nano, queued.end_time_unix_nano) == (
        "fabric-admission",
        0,
        7 * 10**9,
    )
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
            await eventually(lambda: (tmp_path / "store" / POSITION_KEY).exists(), "the first spans")
        assert collector.named("a") == ["job", "since here: submitted"]

        collector.is_down = True
        await gateway.record(CancelRequested(job="a"))
        async with publishing(settings):
            await eventually(lambda: gateway.state.ended.outcome("a") and collector.refusals, "a's end")
            collector.is_down = False
            await eventually(lambda: len(collector.spans) >= 4, "the other spans")
        assert collector.named("a") == ["cancelled: cancelled", "job", "since here: submitted", "submitted"]


def test_a_sampler_keeps_or_drops_whole_traces(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    exporter, log = Exporter.from_environment(), Log()
    verdicts = [set(map(exporter.is_sampled, spans.whole_trace(log.queue(f"j{n}")))) for n in range(200)]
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
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "jaeger"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]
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
