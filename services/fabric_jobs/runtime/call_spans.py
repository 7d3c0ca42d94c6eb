"""Sends a service's calls to the collector, each as a span in its job's trace."""

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision

from fabric_jobs.calls import Call, Traced
from fabric_schemas import tracing
from fabric_schemas.model import ServiceName


class Sampling:
    """By `OTEL_TRACES_SAMPLER` and the trace's id alone, so that all services keep the same traces."""

    def __init__(self) -> None:
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler

    def keeps(self, trace_id: str) -> bool:
        return self._sampler.should_sample(None, int(trace_id, 16), "").decision is Decision.RECORD_AND_SAMPLE


class CallSpans:
    """They go from a thread of the SDK's, which drops them if the collector cannot keep up."""

    def __init__(self, service: ServiceName, collector: SpanExporter) -> None:
        # Without a flush at exit, so that a dead collector delays no shutdown.
        provider = TracerProvider(ALWAYS_ON, resource_of(service), shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(collector))
        self._tracer = provider.get_tracer("fabric")
        self._sampling = Sampling()

    def send(self, job: Traced, call: Call) -> None:
        trace_id = tracing.trace_id(job.id, job.caller_traceparent)
        if not self._sampling.keeps(trace_id):
            return
        root = trace.NonRecordingSpan(span_context(trace_id, tracing.span_id(job.id)))
        span = self._tracer.start_span(
            call.name,
            trace.set_span_in_context(root),
            trace.SpanKind.CLIENT,
            {"fabric.job": job.id, **call.attributes},
            start_time=call.start_ns,
        )
        if call.error:
            span.set_status(trace.StatusCode.ERROR, call.error)
        span.end(call.end_ns)


def resource_of(service: str) -> Resource:
    return Resource.create({SERVICE_NAME: f"fabric-{service}"})


def span_context(trace_id: str, span_id: str) -> trace.SpanContext:
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=True, trace_flags=sampled)
