"""Redis and a service's own folder are caches: without them the same answers come back."""

import shutil

import nats
import pytest
import redis

from fabric_schemas import subjects
from tests.gateway.fleet import job
from tests.support.waiting import wait_until


def answers(client):
    jobs = list(client.all_jobs())
    return jobs, [client.timeline(each.id) for each in jobs[:20]], client.usage(by="job"), client.waits()


def test_every_answer_is_the_same_after_redis_is_flushed_or_killed(system, second):
    for request in (job(gpu=1), job("false", gpu=1), job(gpu="H100")):
        system.run(request)
    before = answers(system.client)

    with redis.Redis.from_url(system.redis.url) as cache:
        cache.flushall()
    assert answers(second) == answers(system.client) == before

    system.redis.kill()
    meanwhile = system.submit(job("sleep 600"))
    system.until(meanwhile, "running")
    assert system.client.why(meanwhile).code == "running"
    assert list(system.client.all_jobs())[1:] == before[0]
    system.client.cancel(meanwhile)
    system.redis.start()
    assert system.client.wait(meanwhile).phase == "cancelled"
    jobs, timelines, *_ = answers(system.client)
    assert (jobs[1:], timelines[1:20]) == (before[0], before[1][:19])


async def deliver_again(system, jobs):
    """Each event once more, as after the broker's window for duplicates has passed."""
    for each in jobs:
        for event in system.client.events(each):
            writer = event["source"].removeprefix("/fabric/")
            async with await nats.connect(system.nats_url(writer), inbox_prefix=f"_INBOX.{writer}") as bus:
                stored = await bus.jetstream().get_msg(subjects.STREAM, int(event["sequence"]))
                await bus.jetstream().publish(stored.subject, stored.data)


async def test_k3a_restarts_lost_caches_and_redelivery_neither_rerun_nor_recharge(system):
    client = system.client
    old = [system.submit(job(f"sleep 1; exit {code}", "metered", gpu=1)) for code in (0, 1)]
    ended = [client.wait(each) for each in old]
    assert [each.phase for each in ended] == ["succeeded", "failed"]

    def charged():
        """For these two. Other modules charge the same team."""
        return sum(row.gpu_seconds for row in client.usage(team="metered", by="job") if row.job in old)

    used = charged()
    assert used == pytest.approx(sum(each.runs[0].gpu_seconds for each in ended))
    assert used >= 2
    wait_until(lambda: all(list(client.events(each))[-1]["type"].endswith("ended.v1") for each in old))
    ended = [client.job(each) for each in old]

    everyone = [instance for instances in system.instances.values() for instance in instances]
    for instance in everyone:
        instance.kill()
        shutil.rmtree(instance.folder / "snapshots", ignore_errors=True)
    system.redis.restart()
    for instance in everyone:
        instance.start(wait=False)
    for instance in everyone:
        instance.wait_ready()
    await deliver_again(system, old)

    new = system.until(system.submit(job("sleep 600", "metered", gpu=2)), "running")
    assert {each.code for each in client.timeline(new.id) if each.phase == "queued"} == {"queued"}
    assert [client.job(each) for each in old] == ended
    assert charged() == pytest.approx(used)
