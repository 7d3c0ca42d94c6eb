"""Webhooks, as a receiver with the specification's own library gets them."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler

import pytest
import yaml
from standardwebhooks import Webhook, WebhookVerificationError

from fabric_jobs.client import Client, RefusedError
from fabric_schemas.api.access import token_digest
from tests.support.http_server import HttpServer
from tests.support.system import System
from tests.support.waiting import wait_until


class Receiver(HttpServer):
    """By path, it keeps what came and gives the next of `answers`, or else 204. `/hung` never answers."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(Handler)
        self.got, self.answers, self.closing = defaultdict(list), defaultdict(list), threading.Event()

    def wait(self, path, count):
        wait_until(lambda: len(self.got[path]) >= count, f"{count} requests to {path}")
        return self.got[path]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        status = server.answers[self.path].pop(0) if server.answers[self.path] else 204
        server.got[self.path].append((body, dict(self.headers)))
        if self.path.endswith("/hung"):
            server.closing.wait()
            return
        self.send_response(status)
        self.send_header("Location", f"{server.url}/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as server:
        yield server
        server.closing.set()


@pytest.fixture(scope="module")
def system(tmp_path_factory, receiver):
    folder = tmp_path_factory.mktemp("webhooks")
    machine = {"cpu": 64, "memory": "256Gi", "gpu": {"model": "A100", "count": 1, "memory": "80Gi"}}
    config = {
        "pools": [{"name": "own", "machine": machine}],
        "teams": {"vision": {}, "speech": {}},
        "policy": {"min_run": "0s"},
        "allowed": {"webhooks": [f"{receiver.url}/{{team}}"]},
    }
    tokens = [
        {"name": role, "digest": token_digest(f"test-token-of-{role}"), "role": role, "teams": ["vision"]}
        for role in ("submitter", "viewer")
    ]
    (folder / "access.yaml").write_text(yaml.safe_dump({"tokens": tokens}))
    patient = {"FABRIC_WEBHOOK_TIMEOUT": "1h", "NO_PROXY": "127.0.0.1"}
    env = {"gateway": {"FABRIC_ACCESS_FILE": folder / "access.yaml"}, "publisher": patient}
    services = ("gateway", "preflight", "admission", "placement", "executor", "publisher")
    with System(folder, config, env=env, services=services) as system:
        yield system


@pytest.fixture
def job(receiver):
    def request(path, command="true", when=("started", "preempted", "ended"), **fields):
        notify = {"url": receiver.url + path, "when": list(when)}
        return {"command": command, "team": path.split("/")[1], "notify": notify, **fields}

    return request


@pytest.fixture
def verified(system, receiver):
    def messages(path, count):
        got = receiver.wait(path, count)
        secret = system.client.webhook_secret(receiver.url + path, team=path.split("/")[1]).secret
        return [Webhook(secret).verify(*each) for each in got]

    return messages


def test_a_start_a_preemption_and_an_end_come_signed_and_in_order(system, job, verified, receiver):
    command, gpu = 'test "$FABRIC_RUN" = 2 || sleep 600; exit 3', {"resources": {"gpu": 1}}
    mine = system.submit(job("/vision/life", command, preemptible=True, labels={"a": "b"}, **gpu))
    system.until(mine, "running")
    urgent = system.submit({"command": "true", "team": "vision", "priority": "high", **gpu})

    messages = verified("/vision/life", 4)
    assert [(each["type"], each["data"]["run"]) for each in messages] == [
        *(("job.started", 1), ("job.preempted", 1), ("job.started", 2), ("job.ended", 2))
    ]
    assert urgent in messages[1]["data"]["message"]
    wanted = {"id": mine, "outcome": "failed", "exit_code": 3, "labels": {"a": "b"}}
    assert messages[3]["data"].items() >= (wanted | {"manifest": system.client.job(mine).manifest}).items()
    others = system.client.webhook_secret(f"{receiver.url}/speech", team="speech").secret
    with pytest.raises(WebhookVerificationError):
        Webhook(others).verify(*receiver.got["/vision/life"][0])
    wait_until(lambda: not list(system.store.glob(f"webhooks/outbox/*/{mine}")), "its file to go")


def test_nothing_goes_where_the_operator_has_not_allowed(system, job, verified, receiver):
    refused = system.run(job("/speech/theirs") | {"team": "vision"})
    assert (refused.phase, refused.problems[0].code) == ("rejected", "not_allowed")
    receiver.answers["/vision/moved"] = [307, 410]
    system.run(job("/vision/moved", when=["failed"]))
    impossible = system.submit(job("/vision/moved", when=["failed"], resources={"gpu": 9}))

    told = {(each["data"]["id"], each["data"]["outcome"]) for each in verified("/vision/moved", 2)}
    assert told == {(impossible, "rejected")}
    wait_until(lambda: not system.client.webhook_backlog().jobs, "both to be dropped")
    assert (receiver.got["/speech/theirs"], receiver.got["/elsewhere"]) == ([], [])


def test_only_a_teams_submitters_have_its_secret_and_the_old_one_signs_on(system, job, verified, receiver):
    url = f"{receiver.url}/vision/rotated"
    for role, asked, code in [
        ("viewer", {"url": url, "team": "vision"}, "forbidden"),
        ("submitter", {"url": f"{receiver.url}/speech", "team": "speech"}, "forbidden"),
        ("submitter", {"url": receiver.url}, "not_allowed"),
        ("submitter", {"url": "soon"}, "invalid"),
    ]:
        with Client(system.url, f"test-token-of-{role}") as client, pytest.raises(RefusedError) as refusal:
            client.webhook_secret(**asked)
        assert refusal.value.code == code
    with Client(system.url, "test-token-of-submitter") as client:
        old, new = (client.webhook_secret(url, rotate=rotate).secret for rotate in (False, True))

    system.submit(job("/vision/rotated", when=["ended"]))
    assert old != new
    assert verified("/vision/rotated", 1) == [Webhook(old).verify(*receiver.got["/vision/rotated"][0])]


@pytest.mark.slow
def test_no_message_is_lost_when_the_publisher_is_killed(system, job, verified, receiver):
    receiver.answers["/vision/down"] = [503] * 1000
    ended = system.run(job("/vision/down")).id
    list(system.client.events(job=ended, follow=True))  # after which no service remembers it
    wait_until(lambda: "it answered 503" in system.fabctl("webhooks", "pending").stdout, "a failure")
    running = system.submit(job("/vision/running", "sleep 600"))
    verified("/vision/running", 1)
    wait_until(lambda: list(system.store.glob(f"webhooks/outbox/*/{running}")), "its delivery to be noted")

    system.part("publisher").kill()
    unseen = system.until(system.submit(job("/vision/unseen")), "publishing").id
    refused = len(receiver.got["/vision/down"])
    receiver.answers["/vision/down"].clear()
    system.part("publisher").start()
    system.client.cancel(running)

    both = ["job.started", "job.ended"]
    assert [each["type"] for each in verified("/vision/down", refused + 2)[refused:]] == both
    assert len({headers["webhook-id"] for _, headers in receiver.got["/vision/down"]}) == 2
    assert [each["type"] for each in verified("/vision/running", 2)] == both
    assert [(each["type"], each["data"]["id"]) for each in verified("/vision/unseen", 2)] == [
        (kind, unseen) for kind in both
    ]


def test_a_hung_receiver_holds_up_no_job_and_no_other_team(system, job, verified, receiver):
    sweep = system.client.submit(job("/speech/hung", resources={"cpu": 1}, sweep={"n": list(range(12))}))
    for member in sweep.jobs:
        assert list(system.client.events(job=member, follow=True))[-1]["data"]["outcome"] == "succeeded"
    receiver.wait("/speech/hung", 8)

    system.submit(job("/vision/beside"))
    verified("/vision/beside", 2)
    assert [json.loads(body)["type"] for body, _ in receiver.got["/speech/hung"]] == ["job.started"] * 8
    assert system.client.webhook_backlog(team="speech").jobs == 12
    with Client(system.url, "test-token-of-viewer") as client:
        assert {each.team for each in client.webhook_backlog().oldest} <= {"vision"}
