"""Sends the spans that are made from the log, with their own ids, and says if they did not arrive."""

from collections.abc import Iterable
from typing import Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from fabric_jobs.runtime.call_spans import Sampling, resource_of, span_context
from fabric_jobs.runtime.collector import open_collector
from fabric_jobs.traces.spans import Span, SpanId

_NS_PER_MS = 1_000_000
# Zipkin's format has no span of no length.
_SHORTEST_NS = 1000


class ExportError(Exception):
    """The collector did not take the spans."""


class Exporter:
    """Its calls block, and it serves one thread at a time."""

    def __init__(self, target: SpanExporter) -> None:
        self._target = target
        self._sampling = Sampling()
        self._ids = _GivenIds()
        self._finished = _Collected()
        self._tracers: dict[str, trace.Tracer] = {}

    @classmethod
    def from_environment(cls) -> Self | None:
        collector = open_collector()
        return cls(collector) if collector else None

    def is_sampled(self, span: Span) -> bool:
        return self._sampling.keeps(span.id.trace)

    def send(self, batches: list[list[Span]]) -> None:
        """Send what `by_service` gave. If that fails, the list holds just what is still to be sent."""
        while batches:
            try:
                result = self._target.export([self._readable(span) for span in batches[-1]])
            except OSError as error:
                raise ExportError(f"the collector cannot be reached ({type(error).__name__})") from error
            if result is not SpanExportResult.SUCCESS:
                raise ExportError("the collector did not accept the spans")
            batches.pop()

    def _readable(self, span: Span) -> ReadableSpan:
        self._ids.next = span.id
        parent = Context()
        if span.parent:
            known = trace.NonRecordingSpan(span_context(span.id.trace, span.parent))
            parent = trace.set_span_in_context(known, parent)
        start_ns = span.start_ms * _NS_PER_MS
        recording = self._tracer(span.service).start_span(
            span.name,
            parent,
            attributes=span.attributes,
            links=[trace.Link(span_context(*span.link))] if span.link else [],
            start_time=start_ns,
        )
        if span.error:
            recording.set_status(trace.StatusCode.ERROR, span.error)
        # The root covers the mark of the job's end too, or Jaeger would suspect clock skew.
        end_ns = span.end_ms * _NS_PER_MS + (_SHORTEST_NS if span.is_root else 0)
        recording.end(max(end_ns, start_ns + _SHORTEST_NS))
        return self._finished.spans.pop()

    def _tracer(self, service: str) -> trace.Tracer:
        if service not in self._tracers:
            resource = resource_of(service)
            provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids)
            provider.add_span_processor(self._finished)
            self._tracers[service] = provider.get_tracer("fabric")
        return self._tracers[service]


def by_service(spans: Iterable[Span]) -> list[list[Span]]:
    """The Zipkin exporter takes a whole batch to be from one service."""
    batches: dict[str, list[Span]] = {}
    for span in spans:
        batches.setdefault(span.service, []).append(span)
    return list(batches.values())


class _GivenIds(IdGenerator):
    next: SpanId

    def generate_span_id(self) -> int:
        return int(self.next.span, 16)

    def generate_trace_id(self) -> int:
        return int(self.next.trace, 16)


class _Collected(SpanProcessor):
    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)
