"""Retention on a live system."""

import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fabric_jobs.client import RefusedError
from fabric_jobs.storage import open_store
from fabric_jobs.storage.deletions import Notice
from fabric_jobs.storage.source_uses import note_use, uses_prefix
from fabric_jobs.storage.sources import archive_name, pack_folder
from fabric_schemas.units import DAY_MS
from tests.support.jobs import output_of, started
from tests.support.system import System
from tests.support.waiting import wait_until

SERVICES = ("gateway", "preflight", "admission", "placement", "executor", "publisher")
WRITE = ["sh", "-c", 'printf hello >"$FABRIC_OUTPUT_DIR/out"']


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with System(tmp_path_factory.mktemp("gc"), services=SERVICES) as system:
        yield system


@pytest.fixture
def system(live):
    yield live
    for job in list(live.client.all_jobs(phase="live")):
        live.until(live.client.cancel(job.id).id)
    retain(live)


def retain(system, **retention):
    system.client.apply_config({"retention": retention})


def expired(system, kind, *, dry_run=True):
    return {
        item.job or item.path: item for item in system.client.gc(dry_run=dry_run).items if item.kind == kind
    }


def held(system, **request):
    """A job that waits behind another for as long as the test lasts."""
    blocker = system.submit({"command": "sleep 600"})
    return system.until(system.submit({"command": "true", **request, "after": [blocker]}), "queued").id


class Source:
    def __init__(self, system, folder):
        (folder / "which").write_text(str(folder))
        packed = io.BytesIO()
        self.digest = pack_folder(folder, packed).digest
        self.system, self.bytes, self.key = system, packed.getvalue(), archive_name("default", self.digest)
        self.store = open_store(system.store)
        self.upload()

    def upload(self):
        self.system.client.upload_source(self.bytes)

    def age(self, days):
        self.system.client.gc(dry_run=True)  # which writes the uses that the gateway has seen
        self.store.delete_tree(uses_prefix(self.key))
        note_use(self.store, self.key, time.time_ns() // 10**6 - days * DAY_MS)

    def exists(self):
        return self.store.size(self.key) is not None


@pytest.fixture
def source(system, tmp_path):
    source = Source(system, tmp_path)
    yield source
    source.store.delete(source.key)


def test_by_default_no_source_or_result_is_deleted(system, source):
    system.run({"command": WRITE, "source": {"archive": source.digest}})
    source.age(days=4000)
    assert system.client.gc().items == ()
    assert source.exists()


def test_an_unused_source_is_listed_then_deleted_and_its_rerun_refused(system, source):
    job = system.run({"command": "true", "source": {"archive": source.digest}})
    retain(system, sources="30d")
    source.age(days=29)
    assert expired(system, "source") == {}

    source.age(days=31)
    listed = system.fabctl("gc", "--dry-run").stdout
    assert source.key in listed
    assert "unused for 31d; retention.sources is 30d" in listed
    assert source.exists()

    report = system.fabctl("gc", "--json").json()
    assert [(item["path"], item["size_bytes"]) for item in report["items"]] == [
        (source.key, len(source.bytes))
    ]
    assert not source.exists()
    with pytest.raises(RefusedError, match="no longer stored") as refused:
        system.client.rerun(job.id)
    assert refused.value.code == "source_gone"

    source.upload()
    assert system.until(system.client.rerun(job.id).id).phase == "succeeded"


def test_a_waiting_job_keeps_its_source_and_its_end_is_a_use(system, source):
    retain(system, sources="30d")
    job = held(system, source={"archive": source.digest})
    system.client.hold(job)
    source.age(days=60)
    assert expired(system, "source", dry_run=False) == {}
    system.until(system.client.cancel(job).id)
    assert expired(system, "source", dry_run=False) == {}
    assert source.exists()


def test_an_upload_made_again_is_a_use(system, source):
    retain(system, sources="30d")
    source.age(days=60)
    source.upload()
    assert expired(system, "source", dry_run=False) == {}


def test_the_time_of_an_archive_with_no_recorded_use_starts_at_the_first_collection(system, source):
    retain(system, sources="1h")
    source.store.delete_tree(uses_prefix(source.key))
    os.utime(source.store.url(source.key), (0, 0))
    assert expired(system, "source", dry_run=False) == {}
    assert len(list(source.store.walk(uses_prefix(source.key)))) == 1


def test_an_upload_and_a_check_wait_for_a_deletion_that_is_under_way(system, source):
    notice = Notice(source.store, [source.key])
    job = system.submit({"command": "true", "source": {"archive": source.digest}})
    with ThreadPoolExecutor(1) as thread:
        upload = thread.submit(source.upload)
        wait_until(lambda: "about to be deleted" in system.client.why(job).message, "preflight to wait")
        assert not upload.done()
        system.client.cancel(job)
        source.store.delete(source.key)
        notice.withdraw()
        upload.result()
    assert source.exists()


def test_results_go_unless_they_are_needed_or_in_a_users_own_location(system, tmp_path):
    old, by_id, by_path, host = (system.run({"command": WRITE}) for _ in range(4))
    own = system.run({"command": WRITE, "outputs": str(tmp_path)})
    inner = system.run({"command": WRITE, "outputs": f"{host.spec.outputs}/mine"})
    held(system, inputs={"a": f"job:{by_id.id}", "b": f"{by_path.spec.outputs}/outputs/out"})
    stranger = system.store / "results/default/not-in-the-log/file"
    stranger.parent.mkdir()
    stranger.touch()
    retain(system, results="1d")
    assert expired(system, "results") == {}

    retain(system, results="1ms")
    assert old.id in expired(system, "results", dry_run=False)
    jobs = (old, by_id, by_path, host, own, inner)
    assert [job for job in jobs if not Path(job.spec.outputs, "outputs/out").exists()] == [old]
    assert stranger.exists()
    assert system.client.timeline(old.id)
    late = system.run({"command": "true", "inputs": {"a": f"job:{old.id}"}})
    assert (late.phase, "no longer has them" in late.message) == ("rejected", True)


def test_a_checkpoint_outlasts_its_time_while_a_job_waits_to_resume_it(system):
    retain(system, checkpoints="3s")
    failed = system.run({"command": ["sh", "-c", 'printf 12345 >"$FABRIC_CHECKPOINT_DIR/step"; exit 1']}).id
    resuming = held(system, resume=failed)
    in_store = system.store / "checkpoints" / failed / "file"
    in_store.parent.mkdir(parents=True, exist_ok=True)
    in_store.write_text("abc")
    assert expired(system, "checkpoint") == {}
    [until] = wait_until(lambda: list(system.work.glob(f"checkpoints/{failed}.*.until")), "its time")
    wait_until(lambda: time.time() * 1000 > int(until.read_text()), "its time to pass")
    assert expired(system, "checkpoint", dry_run=False) == {}

    system.until(system.client.cancel(resuming).id)
    deleted = {(item.place, item.size_bytes) for item in system.client.gc().items if item.job == failed}
    assert deleted == {("store", 3), ("executor", 5)}
    assert not list(system.folder.glob(f"*/checkpoints/{failed}*"))


def test_a_damaged_record_of_one_checkpoint_stops_no_collection(system):
    damaged, other = (system.run({"command": "false"}).id for _ in range(2))
    for job, name in ((damaged, "kept.json"), (other, "late")):
        open_store(system.store).write(f"checkpoints/{job}/{name}", b"not JSON")
    assert expired(system, "checkpoint", dry_run=False).keys() == {other}
    open_store(system.store).delete_tree(f"checkpoints/{damaged}")


def test_an_idle_entry_of_a_cache_goes_once_no_run_uses_the_cache(system):
    cache = Path(output_of(system, command=["sh", "-c", 'printf "$FABRIC_CACHE_DIR"']))
    for name, days in (("old", 40), ("new", 20)):
        (cache / "models" / name).write_text(name)
        os.utime(cache / "models" / name, (time.time() - days * 86400,) * 2)
    retain(system, cache_idle="30d")
    running = started(system, command=["sh", "-c", "echo ready; sleep 600"])
    assert expired(system, "cache", dry_run=False) == {}

    system.until(system.client.cancel(running).id)
    wait_until(lambda: expired(system, "cache"), "the run to let go of the cache")
    assert list(expired(system, "cache", dry_run=False)) == ["caches/default/models/old"]
    assert [each.name for each in (cache / "models").iterdir()] == ["new"]


def test_a_gateway_collects_by_itself_and_does_without_the_executor(tmp_path):
    config, env = {"retention": {"sources": "1d"}}, {"gateway": {"FABRIC_GC_EVERY": "100ms"}}
    (tmp_path / "source").mkdir()
    with System(tmp_path / "system", config, env=env, services=["gateway"]) as system:
        assert "executor" in system.client.gc().notes[0]
        source = Source(system, tmp_path / "source")
        # A pass may start the archive's time again just as its uses are replaced.
        wait_until(lambda: not source.exists() or source.age(days=2), "a collection")
