"""Checkpoints in the store: what a replica saves, and what the next run or job is given."""

import os
from contextlib import suppress

import pytest

from fabric_jobs.executor.kubernetes.pod import checkpointing
from fabric_jobs.executor.kubernetes.pod.checkpointing import ChangedError, Checkpointer
from fabric_jobs.storage import checkpoints, open_store
from fabric_jobs.storage.checkpoints import Record, Snapshot
from fabric_jobs.storage.layout import Replica
from fabric_schemas.manifest import File, Receipt

STOPPED = {"cause": "stopped", "status": -15}


class Clock:
    """Stands in for the `time` module."""

    seconds = 1000

    def monotonic(self):
        return self.seconds

    def time_ns(self):
        return self.seconds * 10**9


class Gang:
    """The pods of one run: each restores its folder, and has a checkpointer."""

    def __init__(self, store, folder, clock, run=1, replicas=1):
        self.clock, self.folders, self.savers = clock, [], []
        checkpoints.supersede(store, "job", run - 1)
        start = checkpoints.latest(store, "job", run - 1, replicas) or Snapshot()
        for index in range(replicas):
            key, own = Replica("job", run, index), folder / f"{run}-{index}"
            checkpoints.restore(store, start, own)
            checkpoints.write_record(store, key, Record(snapshots=(start,), as_of_ms=clock.seconds * 1000))
            self.folders.append(own)
            self.savers.append(Checkpointer(store, key, own, (), in_gang=replicas > 1))

    def write(self, replica=0, **files):
        self.clock.seconds += 1
        for name, text in files.items():
            (self.folders[replica] / name).write_text(text)
            os.utime(self.folders[replica] / name, (self.clock.seconds,) * 2)

    def pass_time(self, seconds=4, without=None):
        for _ in range(seconds):
            self.clock.seconds += 1
            for index, saver in enumerate(self.savers):
                if index != without:
                    saver.look()

    def contents(self):
        return {file.name: file.read_text() for file in self.folders[0].iterdir()}


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


@pytest.fixture
def gang(store, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointing, "time", clock := Clock())
    return lambda **fields: Gang(store, tmp_path, clock, **fields)


def stored_files(store):
    return sorted(store.read(key).decode() for key, _ in store.walk() if key.count("/") == 4)


def test_only_what_has_changed_is_sent_and_what_is_replaced_is_dropped(gang, store):
    first = gang()
    first.write(model="one", settings="same")
    first.pass_time()
    keys = {file.path: file.key for file in checkpoints.latest(store, "job", 1, 1).files}
    first.write(model="two")
    first.pass_time()

    assert keys["settings"] in {file.key for file in checkpoints.latest(store, "job", 1, 1).files}
    assert stored_files(store) == ["same", "two"]
    assert gang(run=2).contents() == {"model": "two", "settings": "same"}


def test_a_checkpoint_waits_for_its_last_file_to_be_closed(gang):
    first = gang()
    first.write(model="one", optimizer="one")
    first.pass_time()
    first.write(model="two")

    with (first.folders[0] / "optimizer").open("w"):
        first.pass_time(60)

    assert gang(run=2).contents() == {"model": "one", "optimizer": "one"}


def test_a_file_that_is_never_closed_holds_the_others_up_only_for_a_time(gang):
    first = gang()
    with (first.folders[0] / "study.db").open("w"):
        first.write(model="one")
        first.pass_time(int(checkpointing.LEAVE_OUT_AFTER_S) + 5)
    assert gang(run=2).contents() == {"model": "one"}


def test_a_job_that_is_never_quiet_is_saved_all_the_same(gang):
    first = gang()
    for step in range(20):
        first.write(model=str(step))
        first.pass_time(1)
    assert int(gang(run=2).contents()["model"]) >= 10


def test_a_gang_goes_back_to_the_last_checkpoint_of_which_every_part_arrived(gang):
    first = gang(replicas=2)
    for step in ("one", "two"):
        first.write(0, shard0=step)
        first.write(1, shard1=step)
        first.pass_time(without=1 if step == "two" else None)
    first.savers[0].finish(STOPPED)

    assert gang(run=2, replicas=2).contents() == {"shard0": "one", "shard1": "one"}


def test_losing_a_replica_that_saves_nothing_costs_no_checkpoint(gang):
    first = gang(replicas=2)
    for step in ("one", "two"):
        first.write(0, model=step)
        first.pass_time(60)
    first.savers[0].finish(STOPPED)

    assert gang(run=2, replicas=2).contents() == {"model": "two"}


def test_what_one_replica_deleted_does_not_come_back_from_another(gang):
    first = gang(replicas=2)
    first.write(0, step1="old")
    for saver in first.savers:
        saver.finish(STOPPED)
    second = gang(run=2, replicas=2)
    second.write(0, step2="new")
    (second.folders[0] / "step1").unlink()
    for saver in second.savers:
        saver.finish(STOPPED)

    assert gang(run=3, replicas=2).contents() == {"step2": "new"}


def test_a_run_that_counts_as_lost_and_is_alive_spoils_nothing(gang):
    stale = gang()
    stale.write(model="one")
    stale.pass_time()
    gang(run=2)

    stale.write(model="stale")
    stale.pass_time()

    assert gang(run=3).contents() == {"model": "one"}


def test_a_kept_checkpoint_needs_nothing_else_not_even_the_files_of_a_pod_of_0_1_0(store, tmp_path):
    old, sha256 = Replica("job", 1, 0), "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed"
    store.write(f"{old.checkpoint}/model", b"one")
    receipt = Receipt(files=(File(path="model", size_bytes=3, sha256=sha256),))
    store.write(old.checkpoint_receipt, receipt.model_dump_json().encode())

    kept = checkpoints.keep(store, "job", runs=2, replicas=1, until_ms=5)
    store.delete_tree("jobs")

    assert checkpoints.keep(store, "job", runs=2, replicas=1, until_ms=9) == kept
    checkpoints.restore(store, kept.snapshot, tmp_path / "restored")
    assert (tmp_path / "restored/model").read_text() == "one"


@pytest.mark.parametrize(
    ("ending", "last", "signs", "expected"),
    [
        pytest.param(STOPPED, "new", {"was_writing": True}, "new", id="saved on TERM, under a shell"),
        pytest.param(STOPPED, "ne", {"cut_short": "model"}, "the old", id="stopped while it wrote"),
        pytest.param({"cause": "memory"}, "ne", {}, "the old", id="killed between two looks"),
        pytest.param(
            {"cause": "exit", "status": 137}, "the new one", {"was_writing": True}, "the old", id="killed"
        ),
        pytest.param(
            {"cause": "exit", "status": 1}, "ne", {"was_writing": True}, "the old", id="an exception"
        ),
        pytest.param(
            {"cause": "exit", "status": 1},
            "the new",
            {"was_writing": True},
            "the new",
            id="saved, then failed",
        ),
        pytest.param({"cause": "exit", "status": -9}, "the new", {}, "the new", id="saved, then killed"),
    ],
)
def test_the_last_save_counts_unless_it_was_cut_short(gang, ending, last, signs, expected):
    first = gang()
    first.write(model="the old")
    first.pass_time()
    first.write(model=last)
    cut_short = [first.folders[0] / signs["cut_short"]] if "cut_short" in signs else []

    with suppress(ChangedError):
        first.savers[0].finish(ending, cut_short, was_writing="was_writing" in signs)

    assert gang(run=2).contents() == {"model": expected}


def test_work_that_is_appended_to_a_log_is_saved_too(gang):
    first = gang()
    first.write(**{"done.jsonl": "{}"})
    first.pass_time(int(checkpointing.HURRY_AFTER_S))
    assert gang(run=2).contents() == {"done.jsonl": "{}"}


def test_a_job_that_is_writing_half_of_the_time_is_saved_between_its_writes(gang):
    first = gang()
    for step in range(10):
        with (first.folders[0] / "model").open("w"):
            first.pass_time(1)
        first.write(model=str(step))
        first.pass_time(1)
    assert int(gang(run=2).contents()["model"]) >= 4


def test_a_file_that_was_open_at_the_stop_does_not_cost_the_only_checkpoint(gang):
    first = gang()
    first.write(model="one", database="open")
    first.savers[0].finish(STOPPED, [first.folders[0] / "database"])
    assert gang(run=2).contents() == {"model": "one"}
