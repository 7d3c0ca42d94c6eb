"""A gateway with no other service: on TLS, with a rate limit, and on a log that fills."""

import asyncio
import subprocess

import nats
import pytest

from fabric_jobs.client import Client, RefusedError, UnreachableError
from fabric_jobs.local.ports import free_port
from fabric_schemas import subjects
from tests.gateway.fleet import CONFIG, job
from tests.gateway.test_requests import ask, cloudevent
from tests.support.servers import Redis
from tests.support.system import System

BURST = 40


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    cert, key, port = folder / "cert.pem", folder / "key.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=fabric -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    (folder / "password").write_text("for-redis\n")
    tls = ("--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no")
    env = {
        "FABRIC_TLS_CERT_FILE": cert,
        "FABRIC_TLS_KEY_FILE": key,
        "FABRIC_REDIS_URL": f"rediss://127.0.0.1:{port}",
        "FABRIC_REDIS_CA_FILE": cert,
        "FABRIC_REDIS_PASSWORD_FILE": folder / "password",
        "FABRIC_TEAM_RATE": 0.001,
        "FABRIC_TEAM_BURST": BURST,
    }
    with (
        Redis(folder / "tls-redis", *tls, "--requirepass", "for-redis"),
        System(folder, CONFIG, env={"gateway": env}, services=["gateway"]) as system,
        Client(system.url.replace("http", "https"), system.token, ca_file=cert, retries=0) as system.client,
    ):
        yield system


def test_tls_to_the_gateway_and_to_redis(alone):
    made = alone.submit(job())
    assert alone.client.jobs().items[0].id == made
    assert alone.client.web_ticket().ticket
    distrustful = Client(alone.client.address.url, alone.token)
    with distrustful, pytest.raises(UnreachableError, match="FABRIC_CA_FILE"):
        distrustful.whoami()


def test_why_names_the_service_that_is_down(alone):
    why = alone.client.why(alone.submit(job()))
    assert (why.phase, why.layer, why.code) == ("submitted", "preflight", "service_down")
    assert "the preflight service is down" in why.message
    with pytest.raises(RefusedError, match="preflight is not running"):
        alone.client.check(job())


async def test_a_team_over_its_rate_is_refused_on_both_ways_in_and_no_other_team_is(alone):
    flood = job(team="speech", sweep={"n": list(range(BURST))})
    alone.submit(flood, key="flood")
    with pytest.raises(RefusedError, match="Team speech may submit"):
        alone.submit(job(team="speech"))
    async with await nats.connect(alone.nats_url()) as bus:
        assert (await ask(bus, cloudevent(), "speech"))["code"] == "rate_limited"
        assert (await ask(bus, cloudevent(), "vision"))["created"]
    assert not alone.client.submit(flood, key="flood").created


async def test_a_full_log_refuses_new_work_and_keeps_all_that_it_acknowledged(alone):
    async with await nats.connect(alone.nats_url()) as bus:
        stream = await bus.jetstream().stream_info(subjects.STREAM)
        await bus.jetstream().update_stream(stream.config, max_bytes=stream.state.bytes + 3000)
        answers = await asyncio.gather(*(ask(bus, cloudevent(), "metered") for _ in range(20)))
        with pytest.raises(RefusedError, match="The log is full") as refused:
            alone.submit(job(name="n" * 100))
        await bus.jetstream().update_stream(stream.config, max_bytes=-1)

    assert refused.value.status == 507
    assert {answer.get("code") for answer in answers} == {None, "log_full"}
    alone.submit(job())
    acknowledged = {answer["id"] for answer in answers if "id" in answer}
    assert {each.id for each in alone.client.all_jobs(team="metered")} == acknowledged
