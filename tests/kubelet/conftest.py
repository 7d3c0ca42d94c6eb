"""Jobs on the real kubelet, containerd and runc, in a QEMU guest: `make kubelet`.

If FABRIC_TEST_RECORD_PODS names a folder, each test writes there the statuses that its pods went through.
"""

import json
import os
import re
from pathlib import Path

import pytest

from tests.kubelet import images
from tests.kubelet.guest_site import GuestSite
from tests.kubelet.machine import Machine
from tests.kubelet.recorder import recording
from tests.support.kube import ControlPlane
from tests.support.kube_workloads import FEATURES

RECORDINGS = os.environ.get("FABRIC_TEST_RECORD_PODS")


@pytest.fixture(scope="session")
def guest_site(tmp_path_factory, s3_server, registry_server):
    folder = tmp_path_factory.mktemp
    with (
        ControlPlane(
            folder("cluster"), ("endpointslice", "persistentvolume-binder", "job"), FEATURES
        ) as cluster,
        Machine(folder("guest"), cluster, s3_server, registry_server) as guest,
        GuestSite(folder("site"), cluster, s3_server, registry_server, guest).running() as running,
    ):
        yield running


@pytest.fixture
def site(guest_site, request):
    """With an idle node."""
    guest_site.seen.clear()
    yield guest_site
    if RECORDINGS and guest_site.seen:
        name = re.sub(r"\W+", "_", request.node.name.removeprefix("test_")).strip("_")
        histories = recording(list(guest_site.seen), guest_site.name)
        Path(RECORDINGS).mkdir(parents=True, exist_ok=True)
        Path(RECORDINGS, f"{name}.json").write_text(json.dumps(histories) + "\n")
    guest_site.clear()


@pytest.fixture(scope="session")
def python_image(guest_site):
    return guest_site.push("python", images.python())
