"""One of each part, and each killed in turn in the middle of a batch."""

import pytest

from fabric_jobs.operations.nats_config import SERVICES
from tests.chaos.workload import CONFIG
from tests.support.system import System
from tests.support.waiting import wait_until


@pytest.mark.slow
def test_every_job_ends_once_though_each_part_is_killed(tmp_path, under_load):
    with System(tmp_path, CONFIG) as system, under_load(system) as load:
        for name in (*SERVICES, "redis", "nats"):
            starts = load.witness.read_text().count("start")
            wait_until(
                lambda starts=starts: load.witness.read_text().count("start") > starts, "a job to start"
            )
            system.part(name).restart()
