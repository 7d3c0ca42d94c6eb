import pytest

from tests.support.kube import ControlPlane
from tests.support.kube_nodes import node, plugin_node
from tests.support.kube_operators import operators
from tests.support.kube_site import Site
from tests.support.kube_workloads import CONTROLLERS, FEATURES, Namespace, install_adoption, until_held
from tests.support.waiting import wait_until

CONFIG = {
    "pools": [{"name": "gpu", "slices": {"share": False}}, {"name": "cpu"}],
    "teams": {"vision": {"limit": {"gpu": 4}}, "speech": {"limit": {"gpu": 4}}, "elsewhere": {}},
    "policy": {"grace": "2s", "min_run": "0s"},
    "kubernetes": {
        "gpus": "device_plugin",
        "teams": {"vision": {"adopt": "all"}, "speech": {"adopt": "labelled"}},
    },
}


@pytest.fixture(scope="package")
def site(tmp_path_factory, s3_server, registry_server):
    """Three nodes of two GPUs, and one without any."""
    folder = tmp_path_factory.mktemp
    with ControlPlane(folder("cluster"), CONTROLLERS, FEATURES) as cluster:
        site = Site(folder("site"), cluster, s3_server, registry_server, config=CONFIG, teams=CONFIG["teams"])
        with site.installed() as system:
            install_adoption(site, site.config)
            with system, operators(site):
                site.add_nodes(*(plugin_node(f"gpu-{n}", "gpu", 2) for n in range(3)), node("cpu-0", "cpu"))
                until_held(Namespace(site, "vision"), "vision")
                yield site


def cleared_afterwards(site, team):
    namespace = Namespace(site, team)
    yield namespace
    namespace.kubectl(
        "delete", "jobsets,pytorchjobs,rayjobs,jobs,deployments,statefulsets,pods", "--all", "--wait=false"
    )
    wait_until(lambda: not namespace.pods(), "its pods to go")
    wait_until(lambda: all(job.phase.is_final for job in site.client.all_jobs()), "every job to end")
    assert "job_fault" not in site.system.complaints()


@pytest.fixture
def vision(site):
    """All in its namespace is queued."""
    yield from cleared_afterwards(site, "vision")


@pytest.fixture
def speech(site):
    """What has its label is queued."""
    yield from cleared_afterwards(site, "speech")
