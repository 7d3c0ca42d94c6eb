"""Which URLs the operator's list lets a job name."""

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabric_schemas.files.config import read_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import read_job, validate_job
from fabric_schemas.webhooks import Endpoint, objection_to

ENTRIES = [
    "CI.example.com",
    "*.hooks.example.com",
    "https://chat.example.com/in/{team}/",
    "http://box.test:8080",
]


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://ci.example.com", True),
        ("HTTPS://Ci.Example.com:443/a/b?token=1", True),
        ("https://a.b.hooks.example.com/x", True),
        ("https://chat.example.com/in/vision/alerts", True),
        ("http://box.test:8080/", True),
        ("http://ci.example.com", False),
        ("https://ci.example.com:8443", False),
        ("https://ci.example.com.other.test", False),
        ("https://sub.ci.example.com", False),
        ("https://hooks.example.com", False),
        ("https://nothooks.example.com", False),
        ("https://chat.example.com/in/vision2", False),
        ("https://chat.example.com/?/in/vision", False),
        ("http://box.test", False),
    ],
)
def test_an_entry_covers_its_origin_and_the_paths_under_it(url, is_allowed):
    assert (objection_to(url, ENTRIES, "vision") is None) is is_allowed


@pytest.mark.parametrize(
    "notify",
    [
        "ci.example.com",
        "ftp://ci.example.com",
        "https://ci.example.com@other.test",
        "https://ci.example.com\\.other.test",
        "https://ci.example.com:99999",
        "https://chat.example.com/in/vision/../speech",
        "https://chat.example.com/in/vision/%2E%2e/speech",
        {"url": "https://ci.example.com", "when": []},
        {"url": "https://ci.example.com", "when": "finished"},
        {"url": "https://ci.example.com", "on": "ended"},
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(notify):
    with pytest.raises(BadFile, match="notify"):
        validate_job({"command": "true", "notify": notify})


def test_files_are_read_as_people_write_them():
    job = read_job(
        b"\xef\xbb\xbfcommand: x\r\nnotify:\r\n  url: ' https://a.test '\r\n  when: Started, FAILED\r\n"
    )
    assert (job.notify.url, job.notify.when) == ("https://a.test", ("started", "failed"))
    assert validate_job(job.to_request()) == job
    with pytest.raises(BadFile, match=r"allowed\.webhooks"):
        read_config(b"allowed: {webhooks: ['*']}", "fabric.yaml")


@given(st.lists(st.sampled_from([*"@:/\\?#.%[]; ", "a.test", "b.test", "80", "..", "%2f"]), max_size=6))
def test_the_sender_finds_the_host_that_was_checked(parts):
    url = "http://a.test" + "".join(parts)
    try:
        endpoint = Endpoint.parse(url)
    except ValueError:
        return
    sent = httpx.URL(url)
    assert (sent.host, sent.port or 80, sent.userinfo) == (endpoint.host, endpoint.port, b"")
