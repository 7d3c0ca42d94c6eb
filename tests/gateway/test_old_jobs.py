"""Jobs that every service's state has forgotten, and that only the store's history still has."""

import asyncio
import shutil

import nats
import pytest

from fabric_jobs.client import Client, RefusedError
from tests.gateway.fleet import CONFIG, job
from tests.gateway.test_requests import ask, cloudevent
from tests.support.releases import FIRST_RELEASE, changed_copy, released
from tests.support.system import System
from tests.support.waiting import wait_until

SOON = {
    "fabric_jobs/state/recent.py": [("JOBS = 20_000", "JOBS = 4"), ("AT_ONCE = 2_000", "AT_ONCE = 1")],
    "fabric_jobs/gateway/ended/filing.py": [("VOLUMES_PER_INDEX = 25", "VOLUMES_PER_INDEX = 4")],
}
WRITES = job("echo 1 > $FABRIC_OUTPUT_DIR/a", gpu=1)
SAVES = job("test -e $FABRIC_CHECKPOINT_DIR/a && exit 0; echo 1 > $FABRIC_CHECKPOINT_DIR/a; exit 1")
SWEEP = job("false", sweep={"n": [1, 2]})
REQUEST = cloudevent()


class Old:
    def __init__(self, system):
        self.system, self.client = system, system.client
        self.job, self.saver = system.submit(WRITES, key="job"), system.submit(SAVES)
        self.sweep = system.submit(SWEEP, key="sweep")

    def told(self):
        client = self.client
        return [
            client.job(self.job[:8]),
            client.timeline(self.job),
            list(client.events(self.job)),
            client.why(self.job).code,
            client.sweep(self.sweep[:8]),
            client.jobs(sweep=self.sweep, phase="failed"),
            [row for row in client.usage(by="job") if row.job == self.job],
            list(client.events(team="vision"))[:20],
        ]


def all_have_ended(system):
    def ids(kind):
        return {
            event["subject"] for event in system.client.events() if event["type"] == f"fabric.job.{kind}.v1"
        }

    wait_until(lambda: ids("submitted") == ids("ended"), "every job's last event")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    services = ("gateway", "preflight", "admission", "placement", "executor", "publisher")
    env = {"gateway": {"FABRIC_VOLUME_JOBS": 2, "FABRIC_SNAPSHOT_EVERY": 10}}
    system, forgetful = (
        System(folder, CONFIG, env=env, services=services),
        changed_copy(folder / "copy", SOON),
    )
    for name in services:
        system.part(name).use(forgetful)
    with system:
        old = Old(system)
        old.sent = asyncio.run(send(system))
        all_have_ended(system)
        old.told_then = old.told()
        system.submit(job(gpu="H100", sweep={"n": list(range(20))}))
        all_have_ended(system)
        wait_until(lambda: list(system.store.glob("history/indexes/*/contents.gz")), "an index")
        last = int(list(system.client.events())[-1]["sequence"])
        checkpoints = system.store.glob
        wait_until(
            lambda: any(int(each.name[:12]) > last - 10 for each in checkpoints("state/gateway/*/*.gz"))
        )
        system.part("gateway").restart()
        assert "checkpoint_loaded" in system.part("gateway").log()
        yield old


async def send(system, request=REQUEST):
    async with await nats.connect(system.nats_url()) as bus:
        return await ask(bus, request)


def test_they_are_told_as_before(old):
    assert old.told() == old.told_then


async def test_their_keys_make_no_second_job(old):
    again = [old.client.submit(WRITES, key="job"), old.client.submit(SWEEP, key="sweep")]
    assert [(each.id, each.phase, each.created) for each in again] == [
        (old.job, "succeeded", False),
        (old.sweep, "failed", False),
    ]
    assert await send(old.system) == old.sent | {"phase": "succeeded", "created": False}


def test_new_jobs_rerun_resume_and_follow_them_within_their_team(old):
    system, client = old.system, old.client
    later = [
        client.rerun(old.job).id,
        client.rerun(old.saver, resume=True).id,
        system.submit(job(f"cat $FABRIC_INPUT_DIR/{old.job}/a", after=[old.job[:8]])),
    ]
    assert [client.wait(each).phase for each in later] == ["succeeded"] * 3
    assert "has ended as failed" in system.run(job(after=[old.sweep])).message
    for stranger in (job(team="speech", after=[old.job]), job(after=["nobody"])):
        assert "has no earlier job" in system.run(stranger).message


def test_what_they_left_is_cleared_and_what_nobody_knows_is_spared(old):
    store = old.system.store
    late = [store / "jobs" / old.job / "1/0/log", store / "checkpoints" / f"{old.sweep}-0" / "1/0/a"]
    unknown = [store / "jobs/nobody/1/0/log", store / "checkpoints/nobody/1/0/a"]
    for file in late + unknown:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    old.system.part("publisher").restart()
    old.system.client.gc()
    wait_until(lambda: not any(file.exists() for file in late), "the sweep and the collection")
    assert all(file.exists() for file in unknown)


def test_a_history_that_is_lost_makes_no_job_again_and_can_be_rebuilt(old):
    system, gateway = old.system, old.system.part("gateway")
    gateway.stop()
    shutil.rmtree(system.store / "history")
    system.redis.restart()
    gateway.start()
    with (
        Client(system.url, system.token, retries=0) as client,
        pytest.raises(RefusedError, match="is missing"),
    ):
        client.submit(WRITES, key="job")

    gateway.stop()
    shutil.rmtree(system.store / "state/gateway")
    gateway.start()
    assert old.told() == old.told_then


def test_with_a_gateway_of_0_1_0_a_job_follows_a_recent_one_and_waits_for_an_old_one(old):
    system, gateway = old.system, old.system.part("gateway")
    forgetful = gateway.release
    gateway.use(released(FIRST_RELEASE))

    def submit(*after):
        """Over NATS, since today's client adds keys that this gateway does not know."""
        return asyncio.run(send(system, cloudevent(job(after=after))))["id"]

    recent = submit()
    wait_until(lambda: list(system.client.events(recent))[-1]["type"] == "fabric.job.ended.v1")
    assert system.until(submit(recent)).phase == "succeeded"

    waiting = submit(f"{old.sweep}-1")
    wait_until(lambda: "only a gateway later than 0.1.0" in system.client.job(waiting).message)
    gateway.use(forgetful)
    assert "has ended as failed" in system.until(waiting).message
