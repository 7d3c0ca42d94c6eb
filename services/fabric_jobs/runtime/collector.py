"""The collector of traces that the standard `OTEL_*` variables name.

OpenTelemetry takes long to load, so only a service that has a collector imports it.
"""

import os
from typing import TYPE_CHECKING

from fabric_jobs.runtime.settings import StartError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter


def open_collector() -> "SpanExporter | None":
    """None unless one is named. Nothing is sent to a default address unasked."""
    match _chosen_protocol():
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

            return over_http.OTLPSpanExporter()
        case "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

            return over_grpc.OTLPSpanExporter()
        case "zipkin":
            from opentelemetry.exporter.zipkin.json import ZipkinExporter

            return ZipkinExporter()
    return None


def names_a_collector() -> bool:
    """A mistake in naming one counts too: it is reported when the collector is opened."""
    try:
        return _chosen_protocol() is not None
    except StartError:
        return True


def _chosen_protocol() -> str | None:
    kind = _first_set("OTEL_TRACES_EXPORTER").lower() or _kind_with_an_endpoint()
    if kind == "none" or _first_set("OTEL_SDK_DISABLED").lower() == "true":
        return None
    if kind == "zipkin":
        return kind
    if kind != "otlp":
        raise StartError(f"OTEL_TRACES_EXPORTER is {kind!r}: set it to otlp, zipkin or none")
    protocol = _first_set("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL").lower()
    if protocol not in ("", "http/protobuf", "grpc"):
        raise StartError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: set it to http/protobuf or grpc")
    return protocol or "http/protobuf"


def _kind_with_an_endpoint() -> str:
    if _first_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        return "otlp"
    return "zipkin" if _first_set("OTEL_EXPORTER_ZIPKIN_ENDPOINT") else "none"


def _first_set(*names: str) -> str:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")
