"""Buckets in several regions of S3. A stand-in gives the header that S3's HeadBucket does."""

import os
from http.server import BaseHTTPRequestHandler

import obstore
import pytest

from fabric_jobs.storage import bucket, open_store
from tests.support.http_server import HttpServer


class GlobalEndpoint(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.send_response(301)
        self.send_header("x-amz-bucket-region", self.path.removeprefix("/in-"))
        self.end_headers()


@pytest.fixture
def asked(monkeypatch):
    """The buckets whose region was asked for. Nothing else is sent anywhere."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    settings = {
        "ACCESS_KEY_ID": "a",
        "SECRET_ACCESS_KEY": "b",
        "REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr(obstore, "head", lambda client, _: {"size": client.config.get("region")})
    with HttpServer(GlobalEndpoint) as server:
        server.asked = []
        monkeypatch.setattr(bucket, "GLOBAL_S3", server.url)
        yield server.asked


def region_used_for(url):
    return open_store(url).size("key")


def test_each_bucket_is_reached_in_its_own_region_which_is_asked_once(asked):
    urls = ["s3://in-eu-west-1/a", "s3://in-ap-south-1", "s3://in-eu-west-1/b"]
    assert list(map(region_used_for, urls)) == ["eu-west-1", "ap-south-1", "eu-west-1"]
    assert asked == ["/in-eu-west-1", "/in-ap-south-1"]


def test_the_name_of_a_bucket_behind_an_endpoint_is_not_told_to_aws(asked, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    assert (region_used_for("s3://in-house"), asked) == (None, [])
