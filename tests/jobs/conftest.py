"""A job's own code, as its user meets it. Most of it must hold on both back ends."""

import pytest

from tests.support.kube_nodes import gpu, node
from tests.support.kube_site import Site
from tests.support.system import System

COMMON = {"policy": {"grace": "20s"}, "retention": {"cache": "1Mi"}}
MACHINE = {"cpu": 192, "memory": "1Ti", "disk": "1Ti", "gpu": {"model": "A100", "count": 8, "memory": "80Gi"}}


@pytest.fixture(scope="package")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local") / ("a-long-way-down-" * 8)
    config = COMMON | {
        "pools": [{"name": "own", "nodes": 2, "machine": MACHINE}],
        "teams": {"default": {}, "other": {}},
    }
    with System(folder, config) as system:
        yield system


@pytest.fixture(scope="package")
def site(tmp_path_factory, cluster, s3_server, registry_server):
    config = COMMON | {"pools": [{"name": "own", "slices": {"share": False}}]}
    site = Site(
        tmp_path_factory.mktemp("pods"), cluster, s3_server, registry_server, config=config, teams=["default"]
    )
    with site.installed() as system, system:
        site.add_nodes(*(node(f"own-{n}", "own", gpus=[gpu()] * 8, cpu="192", memory="1Ti") for n in (1, 2)))
        yield site


@pytest.fixture(params=["local", "kubernetes"])
def system(request):
    return (
        request.getfixturevalue("local")
        if request.param == "local"
        else request.getfixturevalue("site").system
    )
