"""Moving ended jobs to the store changes no answer, whatever fails meanwhile."""

import asyncio
import random

import pytest
from redis.asyncio import Redis

from fabric_jobs.gateway.accounts import Period, UsageTotals, WaitTotals
from fabric_jobs.gateway.criteria import Criteria
from fabric_jobs.gateway.ended import bloom, cache, filing, indexes
from fabric_jobs.gateway.ended.cache import SharedCache
from fabric_jobs.gateway.ended.files import Files
from fabric_jobs.gateway.ended.filing import Filing
from fabric_jobs.gateway.errors import Refusal, as_refusal
from fabric_jobs.gateway.series import UsageSeries
from fabric_jobs.gateway.submitting import new_id
from fabric_jobs.gateway.view import View
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.storage import StorageError, Unavailable
from fabric_jobs.storage.folder import Folder
from fabric_schemas.config.teams import Team
from fabric_schemas.events.jobs import Accepted, CancelRequested, Ended, Published, Rejected, Submitted
from fabric_schemas.events.runs import Exited
from fabric_schemas.problems import Problem
from fabric_schemas.records import Phase, Stage
from fabric_schemas.units import HOUR_MS
from tests.support.builders import Log, node, spec

TEAMS = ("vision", "speech", "rare")
NEVER = 10**9


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    """A few hundred jobs make several indexes of several pages, and a filter that is sometimes wrong."""
    monkeypatch.setattr(filing, "VOLUMES_PER_INDEX", 3)
    monkeypatch.setattr(indexes, "PAGE_ROWS", 7)
    monkeypatch.setattr(bloom, "SIZE_BYTES", 128)


class Disk(Folder):
    is_down, reads = False, 0

    def stream(self, key, offset=0):
        self.reads += 1
        self._check()
        return super().stream(key, offset)

    def write(self, key, data):
        self._check()
        super().write(key, data)

    def sync(self, keys):
        """Only a power cut would tell, and it takes most of the time."""

    def _check(self):
        if self.is_down:
            raise Unavailable(self.root, "connection refused")


class NoCache:
    async def get(self, key):
        return None

    async def put(self, key, data):
        return None


class Replica:
    def __init__(self, past, store, volume_jobs=4, shared=None):
        self.past, self.store, self.volume_jobs, self.shared = past, store, volume_jobs, shared or NoCache()
        self.start(None)
        past.replicas.append(self)

    def start(self, checkpoint):
        self.filing = Filing(Files(self.store, self.shared), self.volume_jobs, checkpoint)
        self.view = View(self.past.state, self.filing)

    def restart(self):
        self.start(self.filing.checkpoint())


class Past(Log):
    """Jobs and sweeps that end in every way, in another order than they came."""

    def __init__(self, seed):
        self.replicas, self.jobs, self.random = [], {}, random.Random(seed)
        super().__init__(node(gpus=8, cpu=1000, memory="10Ti"))

    def write(self, event):
        assert super().write(event)
        for replica in self.replicas:
            replica.view.observe(self.entries[-1])
        return True

    def go_on(self, steps):
        for _ in range(steps):
            self.now_ms += self.random.randrange(HOUR_MS)
            if self.state.jobs and self.random.random() < 0.85:
                # The newest first, as a rule, so that a few live very long.
                live = list(self.state.jobs.values())
                self._move(self.random.choice(live[-4:] if self.random.random() < 0.9 else live))
            else:
                self._submit()

    def _submit(self):
        [team] = self.random.choices(TEAMS, (10, 10, 1))
        request, is_sweep = new_id(team, str(self.random.random())), self.random.random() < 0.06
        asked = {"n": 1.5, "labels": {"project": f"p{len(self.jobs) % 5}"} if len(self.jobs) % 3 else {}}
        group = request if is_sweep else None
        for job in [f"{request}-{number}" for number in range(12)] if is_sweep else [request]:
            self.write(
                Submitted(job=job, team=team, request=asked, group=group, name=f"Train[{len(self.jobs) % 7}]")
            )
            self.jobs[job] = self.state.jobs[job]

    def _move(self, job):
        luck = self.random.random()
        busy = {device for each in self.state.jobs.values() for slot in each.slots for device in slot.devices}
        if job.stage is Stage.CHECKING:
            rejected = Rejected(job=job.id, problems=(Problem(code="bad_value", message="no\nway"),))
            self.write(rejected if luck < 0.2 else Accepted(job=job.id, spec=spec(gpu=1, retries=1)))
        elif job.stage is Stage.QUEUED and luck > 0.2 and len(busy) < 8:
            self.start(job.id, devices=(min(set(range(8)) - busy),))
        elif job.stage is Stage.QUEUED:
            self.write(CancelRequested(job=job.id))
        elif job.stage is Stage.PLACED:
            self.write(Exited(job=job.id, run=job.run.number, ending="completed" if luck < 0.5 else "failed"))
        elif job.stage is Stage.PUBLISHING:
            self.write(Published(job=job.id, manifest="/manifest.json"))
        else:
            self.write(Ended(job=job.id, outcome=job.outcome))


async def answers(view, past):
    """To the same questions for as long as the past is the same."""
    chance, ids, found = random.Random(past.state.sequence), list(past.jobs), {}
    sweeps = sorted({job.group for job in past.jobs.values() if job.group})
    found["jobs"] = await view.jobs([*ids, *sweeps, *(new_id("vision", str(n)) for n in range(30))])
    assert {job.id: job async for job in view.each([*ids, *sweeps])} == past.jobs
    for job in chance.sample(ids, 25):
        for start in (job, job[:1], job[:2], job[:5].upper(), f"{job[:4]}-1", f"{job[:3]}u"):
            try:
                found[start] = await view.resolve(start)
            except Refusal as refusal:
                found[start] = refusal.details.detail
    for sweep in sweeps:
        found["members", sweep] = [(job.id, job.team, job.phase) for job in await view.members(sweep)]
    for _ in range(60):
        asked = {
            "team": chance.choice([None, *TEAMS]),
            "phase": chance.choice([None] * 6 + ["waiting", "live", *Phase]),
            "sweep": chance.choice(sweeps) if sweeps and chance.random() < 0.2 else None,
            "before": chance.choice([0, chance.choice(list(past.jobs.values())).sequence]),
            "limit": chance.choice([1, 5, 1000]),
        }
        found[str(asked)] = await view.newest(**asked)
        assert found[str(asked)] == listed(past, **asked), asked
        criteria, is_met = chance.choice(searches(past.now_ms))
        expected = list(filter(is_met, listed(past, **asked | {"limit": NEVER})))[: asked["limit"]]
        assert await view.newest(**asked, criteria=criteria) == expected, (asked, criteria)
    for _ in range(10):
        start_ms, team = chance.randrange(past.now_ms), chance.choice([None, *TEAMS])
        period = Period(start_ms, start_ms + chance.choice([1, 20 * HOUR_MS, past.now_ms]))
        totals = [WaitTotals(period), *(UsageTotals(period, by) for by in ("team", "job", "month", "label"))]
        series = UsageSeries(period, 1)
        async for account in view.accounts(period, team, past.now_ms):
            for total in (*totals, series):
                total.add(account)
        found[period, team] = [total.rows() for total in totals], series.of("vision", Team())
    return found


def searches(now_ms):
    middle = Period(now_ms // 3, now_ms // 2)
    return [
        (Criteria(name="train[3]"), lambda job: job.name == "Train[3]"),
        (Criteria(labels=(("project", "*"),)), lambda job: job.labels),
        (
            Criteria(labels=(("project", "p2"),), node="n?"),
            lambda job: job.runs and job.labels == (("project", "p2"),),
        ),
        (Criteria(submitted=middle), lambda job: now_ms // 3 <= job.submitted_ms < now_ms // 2),
    ]


def listed(past, team, phase, sweep, before, limit):
    def is_in_phase(job):
        is_live = not job.phase.is_final
        is_waiting = is_live and job.phase not in (Phase.RUNNING, Phase.PUBLISHING)
        return {None: True, "live": is_live, "waiting": is_waiting}.get(phase, job.phase == phase)

    return [
        job
        for job in reversed(past.jobs.values())
        if team in (None, job.team) and sweep in (None, job.group) and job.sequence < (before or NEVER)
        if is_in_phase(job)
    ][:limit]


async def filed(folder, seed=0, steps=1000, **options):
    past = Past(seed)
    replica = Replica(past, Disk(folder), **options)
    past.go_on(steps)
    await replica.filing.file_what_is_due()
    return past, replica


@pytest.mark.parametrize("seed", range(2))
async def test_answers_are_the_same_with_and_without_filing(seed, tmp_path):
    past, store = Past(seed), Disk(tmp_path)
    plain, filer, restarted = Replica(past, store, NEVER), Replica(past, store), Replica(past, store, 3)
    for _ in range(3):
        past.go_on(450)
        expected = await answers(plain.view, past)
        assert expected["jobs"] == list(past.jobs.values())
        filing_meanwhile = asyncio.create_task(filer.filing.file_what_is_due())
        assert await answers(filer.view, past) == expected
        await filing_meanwhile
        await restarted.filing.file_what_is_due()
        restarted.restart()
        assert await answers(restarted.view, past) == expected
    assert any(part.volumes >= 24 for part in filer.filing.parts)


async def test_memory_and_the_checkpoint_hold_only_the_newest(tmp_path):
    past, replica = await filed(tmp_path, steps=3000)
    ended = [job for job in past.jobs if job not in past.state.jobs]
    checkpoint = replica.filing.checkpoint().decode()
    assert len(ended) > 400
    assert len([job for job in ended if replica.view.in_memory(job) or job in checkpoint]) < 3 * 4
    assert len(replica.filing.parts) < 8


async def test_replicas_write_the_same_files_and_another_log_writes_others(tmp_path):
    def files(name):
        return {key: (tmp_path / name / key).read_bytes() for key, _ in Folder(tmp_path / name).walk()}

    for name, seed in (("one", 0), ("same", 0), ("other", 1)):
        await filed(tmp_path / name, seed, steps=400)
    assert files("one") == files("same")
    assert files("other")
    assert not files("one").keys() & files("other").keys()


async def test_a_store_that_is_down_fails_only_what_needs_it_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(bloom, "SIZE_BYTES", 2 * bloom.PIECE_BYTES)
    past, replica = await filed(tmp_path)
    old = next(job for job in past.jobs if not replica.view.in_memory(job))
    replica.store.is_down = True
    past.go_on(200)
    with pytest.raises(StorageError):
        await replica.filing.file_what_is_due()

    assert await replica.view.locate([new_id("vision", f"new {n}") for n in range(100)]) == {}
    assert replica.view.needs_store(old.partition("-")[0])
    assert await replica.view.jobs([replica.filing.unfiled[0].id]) == replica.filing.unfiled[:1]
    with pytest.raises(StorageError) as failed:
        await replica.view.locate([old])
    assert (as_refusal(failed.value).details.status, as_refusal(failed.value).details.code) == (
        503,
        "store_down",
    )

    replica.store.is_down = False
    await replica.filing.file_what_is_due()
    assert await replica.view.jobs(list(past.jobs)) == list(past.jobs.values())


@pytest.mark.parametrize("fault", ["missing", "damaged"])
async def test_an_index_that_cannot_be_read_never_makes_an_old_id_look_new(fault, tmp_path):
    past, replica = await filed(tmp_path)
    old = next(job for job in past.jobs if not replica.view.in_memory(job))
    for file in (tmp_path / "history/indexes").rglob("*.gz"):
        file.unlink() if fault == "missing" else file.write_bytes(file.read_bytes()[:-9])
    replica.restart()
    for attempt in (replica.filing.file_what_is_due(), replica.view.locate([old])):
        with pytest.raises(StorageError, match=f"is {fault}; restore it"):
            await attempt


async def test_a_page_or_a_short_period_opens_few_files(tmp_path):
    past, replica = await filed(tmp_path, steps=3000)
    middle = list(past.jobs.values())[len(past.jobs) // 2]
    volumes, replica.store.reads = sum(part.volumes for part in replica.filing.parts), 0
    await replica.view.newest(team=None, phase=None, sweep=None, before=middle.sequence, limit=4)
    assert 0 < replica.store.reads < volumes / 8
    replica.store.reads = 0
    assert [each async for each in replica.view.accounts(Period(0, HOUR_MS), None, past.now_ms)]
    assert 0 < replica.store.reads < volumes / 4


async def test_redis_spares_reads_stays_bounded_and_may_be_wrong_or_gone(tmp_path, redis_server, monkeypatch):
    monkeypatch.setattr(cache, "_SLOTS", 16)
    monkeypatch.setattr(cache, "_PATIENCE_S", 2)
    async with Redis.from_url(redis_server.url) as redis:
        past, replica = await filed(tmp_path / "store", shared=SharedCache(redis))
        ids, jobs = list(past.jobs), list(past.jobs.values())
        assert await replica.view.jobs(ids) == jobs
        keys = await redis.keys()
        assert 8 < len(keys) <= 16
        assert all([await redis.ttl(key) > 0 for key in keys])

        for key in keys:
            await redis.set(key, (await redis.get(key))[:-9])
        replica.restart()
        assert await replica.view.jobs(ids) == jobs

        await redis.flushall()
        for expected_reads in (1, 0):
            replica.restart()
            replica.store.reads = 0
            await indexes.read_contents(replica.filing.files, replica.filing.parts[0].name)
            assert replica.store.reads == expected_reads

        redis_server.kill()
        assert await replica.view.jobs(ids) == jobs


def test_a_checkpoint_of_a_later_format_is_refused(tmp_path):
    with pytest.raises(StartError, match="format 2"):
        Filing(Files(Disk(tmp_path), NoCache()), 4, b'{"format": 2, "parts": 7}')
