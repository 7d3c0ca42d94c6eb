"""An HTTP proxy on loopback that stands between a client and a test's S3 server, and fails on demand."""

import http.client
import socket
from http.server import BaseHTTPRequestHandler

import pytest

from fabric_jobs.local.ports import LOOPBACK
from tests.support.http_server import HttpServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault == "cut":
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        if isinstance(fault, int):
            self.answer(fault, [("Content-Length", "0")], b"")
            return
        upstream = http.client.HTTPConnection(LOOPBACK, self.server.upstream_port)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        data = response.read()
        upstream.close()
        self.server.relayed.append((self.command, self.path))
        headers = [header for header in response.getheaders() if header[0] != "Transfer-Encoding"]
        if response.getheader("Content-Length") is None:
            headers.append(("Content-Length", str(len(data))))
        self.answer(response.status, headers, data[::-1] if fault == "garble" else data)

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815


class FlakyS3(HttpServer):
    """Set `fault` to a function of (method, path) that gives a status, "cut", "garble", or None to pass."""

    def __init__(self, s3):
        super().__init__(_Handler)
        self.upstream_port = s3.port
        self.relayed = []
        self.environment = s3.environment | {"AWS_ENDPOINT_URL": self.url}
        self.heal()

    def heal(self):
        self.fault = lambda method, path: None

    def handle_error(self, request, client_address):
        """A client that is killed in mid-request is part of the test."""


@pytest.fixture
def flaky_s3(s3_server, monkeypatch):
    """The proxy, with this process's S3 settings pointing at it. `.bucket` is the URL of an empty bucket."""
    with FlakyS3(s3_server) as proxy:
        for name, value in proxy.environment.items():
            monkeypatch.setenv(name, value)
        proxy.bucket = f"s3://{s3_server.bucket()}"
        yield proxy
