"""From 0.1.0 to this release, back, and forward again, one service at a time and under load.

`make upgrade` runs it. UPGRADE_SEED fixes the jobs and the order of the services.
"""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from fabric_jobs.operations.nats_config import SERVICES
from tests.chaos.past import Past
from tests.chaos.verdict import RawLog, verdict
from tests.chaos.workload import CONFIG, Order, Submitter, orders
from tests.support.releases import FIRST_RELEASE, THIS_RELEASE, released
from tests.support.system import System
from tests.support.waiting import wait_until

SEED = int(os.environ.get("UPGRADE_SEED") or random.randrange(10**6))
JOBS_A_SECOND = 2
ENDINGS_AT_EACH_STEP = 6
PATIENCE_S = 120


class Fleet:
    """A system under load, with jobs that span every step."""

    def __init__(self, system, submitter):
        self.system, self.submitter = system, submitter
        self.log, self.past = RawLog(system), Past(system)

    def start(self, order):
        """Submit a job that runs until it is let go, and wait until all of its replicas do."""
        job = self.submitter.submit(replace(order, gated=True))
        self.until(lambda: self.starts(job) == order.replicas, f"{order.key} to start")
        return job

    def hold_new(self, order):
        admission = self.system.part("admission")
        admission.stop()
        job = self.system.until(self.submitter.submit(order), "queued").id
        self.system.client.hold(job)
        admission.start()
        return job

    def starts(self, job):
        return self.submitter.witness.read_text().count(f"start {job} ")

    def switch(self, service, release):
        """A job runs across the switch and is cancelled after it, and new ones must go all the way."""
        print(f"{time.strftime('%H:%M:%S')} {service} to {release.name}", flush=True)
        running = self.start(Order(f"across-{len(self.submitter.acknowledged)}", "blue", gpus=1))
        self.system.part(service).use(release)
        earlier = set(self.submitter.acknowledged)
        self.submitter.cancel(running)
        self.until(lambda: running in self.log.ended(), "the cancel")
        self.until(lambda: len(self.log.ended() - earlier) >= ENDINGS_AT_EACH_STEP, "new jobs to end")
        self.check_past()

    def check_past(self):
        assert self.past.changes(self.log.ended()) == []

    def until(self, condition, what):
        def met():
            exited = [name for name in SERVICES if not self.system.part(name).alive()]
            assert not exited, f"{exited} exited"
            return condition() or time.sleep(0.2)

        try:
            wait_until(met, what, PATIENCE_S)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.system.complaints()}") from None


@pytest.mark.parametrize("users", ["new-users", "old-users"])
def test_no_job_is_lost_or_run_twice_and_the_past_stays(tmp_path, users):
    """With `old-users`, NATS keeps the permissions that 0.1.0 wrote."""
    print(f"UPGRADE_SEED={SEED}, in {tmp_path}", flush=True)
    old, chance, results = released(FIRST_RELEASE), random.Random(f"{SEED} {users}"), tmp_path / "results"
    users_by = old if users == "old-users" else THIS_RELEASE
    env = {"*": {"FABRIC_SNAPSHOT_EVERY": 500}}

    def read_result(job, path):
        with suppress(FileNotFoundError):
            return (results / job / path).read_bytes()
        return None

    with (
        System(tmp_path / "system", CONFIG, env=env, release=old, users_by=users_by) as system,
        Submitter(system, str(results)) as submitter,
        ThreadPoolExecutor(1) as thread,
    ):
        fleet = Fleet(system, submitter)
        held = fleet.hold_new(Order("held", "red", gpus=1))
        fleet.start(Order("long-gang", "blue", gpus=1, replicas=2))
        load = thread.submit(submitter.submit_steadily, orders(SEED, retried=0.15), JOBS_A_SECOND)
        try:
            fleet.until(lambda: len(fleet.log.ended()) >= ENDINGS_AT_EACH_STEP, "a past")
            fleet.check_past()
            for release in (THIS_RELEASE, old, THIS_RELEASE):
                for service in chance.sample(SERVICES, len(SERVICES)):
                    fleet.switch(service, release)
        finally:
            submitter.stopping.set()
            submitter.gate.unlink()
            load.result()

        assert not fleet.starts(held)
        system.client.release(held)
        assert verdict(system, submitter, read_result, PATIENCE_S) == []
        fleet.check_past()
        print(f"{len(submitter.acknowledged)} jobs, {len(fleet.past.said)} of them compared")
