"""Two replicas of each service, on three NATS nodes."""

import pytest

from fabric_jobs.operations.nats_config import SERVICES
from tests.chaos.workload import CONFIG
from tests.support.system import System
from tests.support.waiting import wait_until

LEASED = [name for name in SERVICES if name != "gateway"]


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("replicated"), CONFIG, replicas=2, cluster=True) as system:
        yield system


@pytest.mark.slow
def test_no_job_suffers_from_paused_leaders_a_rolling_restart_or_the_loss_of_a_nats_node(system, under_load):
    with under_load(system, per_second=2) as load:

        def jobs_flow():
            ends = load.witness.read_text().count("end")
            wait_until(lambda: load.witness.read_text().count("end") > ends, "another job to finish")

        jobs_flow()
        leaders = {name: system.leader(name) for name in LEASED}
        for leader in leaders.values():
            leader.pause()
        for name, leader in leaders.items():
            wait_until(lambda name=name, leader=leader: system.leader(name) is not leader, f"a new {name}")
        jobs_flow()
        for leader in leaders.values():
            leader.resume()
            wait_until(lambda leader=leader: "lease_lost" in leader.log(), f"{leader.name} to stand down")

        for replica in range(2):
            wave = [system.part(name, replica) for name in SERVICES]
            for instance in wave:
                instance.stop()
                instance.start(wait=False)
            for instance in wave:
                instance.wait_ready()
            jobs_flow()

        for node in system.nats_nodes:
            node.kill()
            jobs_flow()
            node.start()
