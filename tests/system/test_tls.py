"""TLS to NATS, to Redis and to the gateway, all at once."""

import pytest

from fabric_jobs.client import Client
from fabric_jobs.local.ports import LOOPBACK, free_port
from tests.support.certificates import write_certificates
from tests.support.servers import Redis
from tests.support.system import System
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    write_certificates(folder)
    authority, certificate, key = (str(folder / name) for name in ("ca.crt", "tls.crt", "tls.key"))
    (folder / "redis-password").write_text("redis-secret\n")
    port = free_port()
    redis = Redis(
        folder / "redis",
        *("--port", 0, "--tls-port", port, "--tls-auth-clients", "no", "--requirepass", "redis-secret"),
        *("--tls-cert-file", certificate, "--tls-key-file", key),
    )
    redis.port = port
    gateway = {
        "FABRIC_TLS_CERT_FILE": certificate,
        "FABRIC_TLS_KEY_FILE": key,
        "FABRIC_REDIS_URL": f"rediss://{LOOPBACK}:{port}",
        "FABRIC_REDIS_CA_FILE": authority,
        "FABRIC_REDIS_PASSWORD_FILE": folder / "redis-password",
    }
    system = System(
        folder,
        nats=f'tls {{ cert_file: "{certificate}", key_file: "{key}", timeout: 30 }}',
        env={"*": {"FABRIC_NATS_CA_FILE": authority}, "gateway": gateway},
    )
    system.redis, system.url = redis, system.url.replace("http:", "https:")
    with system:
        yield system


def test_a_job_runs(system):
    with Client(system.url, system.token, ca_file=system.folder / "ca.crt") as client:
        job = client.wait(client.submit({"command": ["true"]}).id)
        assert client.timeline(job.id)[-1].phase == "succeeded"


def test_the_doctor_reaches_all_three(system):
    env = system.part("gateway").env | {
        "FABRIC_URL": system.url,
        "FABRIC_TOKEN": system.token,
        "FABRIC_CA_FILE": str(system.folder / "ca.crt"),
        "FABRIC_NATS_PASSWORD_FILE": str(system.credentials / "operator"),
    }
    checks = system.fabctl("doctor", "--json", "--credentials", system.credentials, env=env).json()["checks"]
    assert {"api", "redis", "nats", "permissions"} <= {
        check["check"] for check in checks if check["status"] == "ok"
    }


def test_a_service_stops_rather_than_trust_another_authority(system, tmp_path):
    admission = system.part("admission")
    admission.kill()
    admission.env["FABRIC_NATS_CA_FILE"] = str(write_certificates(tmp_path) / "ca.crt")

    admission.start(wait=False)

    wait_until(lambda: not admission.alive(), "it to give up")
    assert "FABRIC_NATS_CA_FILE" in admission.log().splitlines()[-1]
