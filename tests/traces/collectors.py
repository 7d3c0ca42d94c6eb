"""Stand-ins for an OTLP collector, built on the protocol's own generated classes."""

from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tests.support.http_server import HttpServer


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


class Collector:
    def __init__(self):
        self.spans, self.refusals, self.is_down = [], 0, False

    def take(self, request):
        self.refusals += self.is_down
        for group in () if self.is_down else request.resource_spans:
            service = attributes(group.resource)["service.name"]
            self.spans += [(service, span) for scope in group.scope_spans for span in scope.spans]
        return not self.is_down

    def of(self, job):
        return [(service, span) for service, span in self.spans if attributes(span)["fabric.job"] == job]

    def named(self, job):
        return sorted(span.name for _, span in self.of(job))


class HttpCollector(Collector):
    def __enter__(self):
        take = self.take

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                is_taken = self.path == "/v1/traces" and take(ExportTraceServiceRequest.FromString(body))
                self.send_response(200 if is_taken else 400)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HttpServer(Receiver).__enter__()
        self.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": self._server.url}
        return self

    def __exit__(self, *_):
        self._server.__exit__()


class GrpcCollector(Collector):
    def __enter__(self):
        self._server = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        self.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def Export(self, request, context):  # noqa: N802 - gRPC's name
        if not self.take(request):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "down")
        return ExportTraceServiceResponse()
