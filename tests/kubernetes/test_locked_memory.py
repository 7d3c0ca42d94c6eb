"""What the launcher does about the limit on locked memory, in a process that has a container's limits."""

import subprocess
import sys

import pytest

AS_A_CONTAINER = """
import os, resource, sys
from pathlib import Path
from fabric_jobs.executor.kubernetes.pod.locked_memory import raise_limit
resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 65536))
if os.getuid() == 0:
    os.setuid(1000)
print(raise_limit(Path(sys.argv[1])))
print(resource.getrlimit(resource.RLIMIT_MEMLOCK)[0])
"""


@pytest.mark.parametrize(
    ("devices", "warned", "limit"), [("/dev", True, 65536), ("/dev/absent", False, 4096)]
)
def test_a_pod_with_rdma_devices_gets_its_whole_limit_and_is_told_if_that_is_small(devices, warned, limit):
    said = subprocess.check_output([sys.executable, "-c", AS_A_CONTAINER, devices], text=True)
    assert ("may lock only 64 KiB" in said, int(said.split()[-1])) == (warned, limit)
