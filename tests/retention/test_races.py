"""Something comes to be needed after a collection has chosen it, and before it is deleted."""

import time
from types import SimpleNamespace

import pytest
import structlog

from fabric_jobs.gateway.gc.collector import Collector
from fabric_jobs.storage import deletions, open_store
from fabric_jobs.storage.source_uses import claim, note_use
from fabric_jobs.storage.sources import archive_name
from fabric_schemas.events.jobs import Accepted, Submitted
from fabric_schemas.files.config import validate_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.units import DAY_MS
from tests.support.builders import Log, spec

DIGEST = f"sha256:{'0' * 64}"
ARCHIVE = archive_name("default", DIGEST)
NOW_MS = 100 * DAY_MS


class Replica:
    """As much of a gateway as a collector uses. It reads `unread` events only when it catches up."""

    def __init__(self, store):
        self.log, self.store, self.unread = Log(config={"retention": {"sources": "1d"}}), store, []
        self.state, self.bus = self.log.state, self
        self.service = SimpleNamespace(folded=self.folded, leader_of=self.nobody, log=structlog.get_logger())
        self.view = SimpleNamespace(each=self.each)
        store.write(ARCHIVE, b"archive")
        note_use(store, ARCHIVE, 0)

    def now_ms(self):
        return NOW_MS

    async def extent(self):
        return SimpleNamespace(last=0)

    async def folded(self, _):
        while self.unread:
            assert self.log.write(self.unread.pop(0))

    async def nobody(self, _):
        return None

    async def each(self, ids):
        for job in self.state.jobs.keys() & ids:
            yield self.state.jobs[job]

    def submit(self, **request):
        self.unread.append(Submitted(job="j", team="default", request={"command": ["true"], **request}))


@pytest.fixture
def replica(tmp_path):
    return Replica(open_store(tmp_path))


def just_before_the_notice(monkeypatch, happen):
    class Late(deletions.Notice):
        def __init__(self, *arguments):
            happen()
            super().__init__(*arguments)

    monkeypatch.setattr(deletions, "Notice", Late)


@pytest.mark.parametrize(
    ("happen", "is_kept"),
    [
        pytest.param(lambda it: it.submit(), False, id="a job without a source"),
        pytest.param(lambda it: it.submit(source={"archive": DIGEST}), True, id="a job that names it"),
        pytest.param(lambda it: it.submit(source={"git": "/repository"}), True, id="a job that may pack it"),
        pytest.param(lambda it: claim(it.store, ARCHIVE, NOW_MS), True, id="an upload or a rerun"),
    ],
)
async def test_what_happens_just_before_the_notice_is_seen(replica, monkeypatch, happen, is_kept):
    just_before_the_notice(monkeypatch, lambda: happen(replica))
    report = await Collector(replica).collect()
    assert (not report.items, replica.store.size(ARCHIVE) is not None) == (is_kept, is_kept)
    deletions.check_not_being_deleted(replica.store, ARCHIVE)


async def test_a_job_that_is_being_packed_puts_off_its_teams_sources_until_it_is_checked(replica):
    replica.submit(source={"path": "/folder"})
    report = await Collector(replica).plan()
    assert (report.items, "The sources of default" in report.notes[-1]) == ((), True)
    replica.unread.append(Accepted(job="j", spec=spec()))
    assert len((await Collector(replica).plan()).items) == 1


async def test_a_collector_that_stalls_deletes_nothing_under_its_old_notice(replica, monkeypatch):
    monkeypatch.setattr(deletions, "ACTED_ON_FOR_S", 0)
    assert (await Collector(replica).collect()).items == ()
    assert replica.store.size(ARCHIVE) is not None


def test_a_notice_covers_its_folders_until_it_lapses(tmp_path, monkeypatch):
    store = open_store(tmp_path)
    deletions.Notice(store, ["results/team/job"])
    deletions.check_not_being_deleted(store, "results/team/job-1")
    for key in ("results/team", "results/team/job/outputs"):
        with pytest.raises(deletions.BeingDeleted):
            deletions.check_not_being_deleted(store, key)

    later_s = time.time() + deletions.HEEDED_FOR_S
    monkeypatch.setattr(deletions, "time", SimpleNamespace(time=lambda: later_s))
    deletions.check_not_being_deleted(store, "results/team")
    deletions.clear_lapsed(store)
    assert list(store.walk()) == []


async def test_a_source_goes_from_a_bucket_with_its_uses(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    replica = Replica(open_store(f"s3://{s3_server.bucket()}/store"))
    assert [item.path for item in (await Collector(replica).collect()).items] == [ARCHIVE]
    assert list(replica.store.walk()) == []


@pytest.mark.parametrize(
    ("retention", "complaint"),
    [
        ({"sources": "5m"}, "1h or more"),
        ({"results": "0s"}, "leave it out"),
        ({"cache_idle": "0s"}, "more than"),
    ],
)
def test_an_age_that_would_delete_at_once_is_refused(retention, complaint):
    with pytest.raises(BadFile, match=complaint):
        validate_config({"retention": retention})
