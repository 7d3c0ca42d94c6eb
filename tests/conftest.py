import os

import pytest
from hypothesis import HealthCheck, settings

from fabric_jobs.local import ports
from tests.support import servers
from tests.support.kube import cluster, control_plane, kube  # noqa: F401

# The same examples on every run. HYPOTHESIS_PROFILE=explore looks for new ones.
_patient = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("seeded", derandomize=True, max_examples=60, **_patient)
settings.register_profile("explore", max_examples=2000, **_patient)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment():
    """Keep the developer's own Fabric, cloud account and cluster out of reach of every test."""
    kept = ("FABRIC_TOOLS", "FABRIC_TEST_CONTAINERS")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if (
                name.startswith(("FABRIC_", "AWS_", "AZURE_", "GOOGLE_", "KUBE", "OTEL_"))
                and name not in kept
            ):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("KUBECONFIG", os.devnull)
        yield


def pytest_configure():
    """A port is free between its choice and its server's start, so no two workers choose among the same."""
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        ports._RANGE = ports._RANGE[
            int(worker.removeprefix("gw")) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        ]


@pytest.fixture
def nats_server(tmp_path_factory):
    with servers.Nats(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
def nats_cluster(tmp_path_factory):
    with servers.NatsCluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture
def redis_server(tmp_path_factory):
    with servers.Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Shared, since it is slow to start: take a `bucket()` of your own, and leave it running."""
    with servers.S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def jaeger_server(tmp_path_factory):
    with servers.Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.fixture(scope="session")
def registry_server(tmp_path_factory):
    with servers.Registry(tmp_path_factory.mktemp("registry")) as server:
        yield server
