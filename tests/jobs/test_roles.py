"""A job file with unlike replicas."""

import pytest

from fabric_jobs.client import RefusedError
from tests.support.jobs import printed, python

ROLES = {
    "head": {"resources": {"cpu": 3}},
    "worker": {"replicas": 2, "resources": {"gpu": 8, "cpu": 16}},
}


def test_each_replica_has_its_roles_name_and_resources(system):
    command = "echo $FABRIC_ROLE $FABRIC_REPLICA/$FABRIC_REPLICAS gpus=$FABRIC_GPUS threads=$OMP_NUM_THREADS"

    job = system.run({"command": command, "roles": ROLES})

    assert (job.phase, job.gpus) == ("succeeded", 16), job.message
    assert [printed(system, job.id, replica=replica) for replica in range(3)] == [
        "head 0/3 gpus= threads=3\n",
        "worker 1/3 gpus=0,1,2,3,4,5,6,7 threads=2\n",
        "worker 2/3 gpus=0,1,2,3,4,5,6,7 threads=2\n",
    ]


def test_each_pod_asks_for_its_own_roles_claim(site):
    job = site.system.run({"command": "true", "roles": ROLES})

    pods = sorted(site.bound_for(job.id), key=lambda pod: pod["metadata"]["name"])
    assert [pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] for pod in pods] == ["3", "16", "16"]
    assert ["resourceClaims" in pod["spec"] for pod in pods] == [False, True, True]


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ({"cpu": 500}, "role head: "),
        ({"cpu": 190}, "not all at once"),
        ({"gpu": 0.5}, "only whole GPUs"),
    ],
)
def test_roles_that_could_never_run_are_rejected(local, head, cause):
    job = local.run({"command": "true", "roles": ROLES | {"head": {"resources": head}}})

    assert job.phase == "rejected"
    assert cause in job.message


def test_running_out_of_memory_names_the_limit_that_was_passed(local):
    roles = {
        "head": {"resources": {"memory": "128Mi"}},
        "worker": {"resources": {"gpu": 1, "memory": "64Mi"}},
    }
    hungry = python("import time; held = b'x' * 2**28; time.sleep(600)")

    job = local.run({"command": hungry, "roles": roles})

    assert job.runs[0].reason.limit_bytes == 128 * 2**20


def test_replicas_beside_roles_are_refused(local):
    with pytest.raises(RefusedError, match="under each role"):
        local.submit({"command": "true", "replicas": 2, "roles": ROLES})
