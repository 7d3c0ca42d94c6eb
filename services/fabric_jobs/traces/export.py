"""Sends spans where the standard `OTEL_*` variables say, by OTLP over HTTP or in Zipkin's format."""

import os
from collections.abc import Iterable, Sequence
from typing import Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision

from fabric_jobs.runtime.settings import StartError
from fabric_jobs.traces.spans import Span, SpanId

_NS_PER_MS = 1_000_000
# Jaeger suspects clock skew when a child is no longer than its parent and lies outside it.
_ROOT_NS, _SHORTEST_CHILD_NS = 1000, 2000


class ExportError(Exception):
    """The collector did not take the spans."""


class Exporter:
    """Its calls block, and it serves one thread at a time."""

    def __init__(self, target: SpanExporter) -> None:
        self._target = target
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._ids = _GivenIds()
        self._finished = _Collected()
        self._tracers: dict[str, trace.Tracer] = {}

    @classmethod
    def from_environment(cls) -> Self | None:
        """None unless a collector is named. Nothing is sent to a default address unasked."""
        kind = _chosen_kind()
        if kind == "otlp":
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            return cls(OTLPSpanExporter())
        if kind == "zipkin":
            from opentelemetry.exporter.zipkin.json import ZipkinExporter

            return cls(ZipkinExporter())
        return None

    def is_sampled(self, span: Span) -> bool:
        result = self._sampler.should_sample(None, int(span.id.trace, 16), span.name)
        return result.decision is Decision.RECORD_AND_SAMPLE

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
            known = trace.NonRecordingSpan(_context(SpanId(span.id.trace, span.parent)))
            parent = trace.set_span_in_context(known, parent)
        start_ns = span.start_ms * _NS_PER_MS
        recording = self._tracer(span.service).start_span(
            span.name,
            parent,
            attributes=span.attributes,
            links=[trace.Link(_context(span.link))] if span.link else [],
            start_time=start_ns,
        )
        if span.error:
            recording.set_status(trace.StatusCode.ERROR, span.error)
        recording.end(
            max(span.end_ms * _NS_PER_MS, start_ns + (_ROOT_NS if span.is_root else _SHORTEST_CHILD_NS))
        )
        return self._finished.spans.pop()

    def _tracer(self, service: str) -> trace.Tracer:
        if service not in self._tracers:
            resource = Resource.create({SERVICE_NAME: f"fabric-{service}"})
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


def names_a_collector() -> bool:
    """A mistake in naming one counts too: it is reported when the exporter is made."""
    try:
        return _chosen_kind() != "none"
    except StartError:
        return True


def _chosen_kind() -> str:
    kind = _first_set(["OTEL_TRACES_EXPORTER"]).lower()
    if _first_set(["OTEL_SDK_DISABLED"]).lower() == "true":
        return "none"
    if not kind:
        if _first_set(["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"]):
            kind = "otlp"
        else:
            kind = "zipkin" if _first_set(["OTEL_EXPORTER_ZIPKIN_ENDPOINT"]) else "none"
    if kind not in ("otlp", "zipkin", "none"):
        raise StartError(f"OTEL_TRACES_EXPORTER is {kind!r}: set it to otlp, zipkin or none")
    protocol = _first_set(["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"])
    if kind == "otlp" and protocol not in ("", "http/protobuf"):
        raise StartError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: set it to http/protobuf, and name the collector's "
            "HTTP port, usually 4318"
        )
    return kind


def _first_set(names: Sequence[str]) -> str:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")


def _context(ids: SpanId) -> trace.SpanContext:
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(int(ids.trace, 16), int(ids.span, 16), is_remote=True, trace_flags=sampled)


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
