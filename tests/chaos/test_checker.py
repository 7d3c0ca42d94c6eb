"""The checker passes a clean history, and names each thing that can be wrong with one."""

import hashlib
import json

import pytest

from tests.chaos import checker
from tests.chaos.past import agree
from tests.chaos.workload import Order

WITNESS = "start a 1 0 n1 0 10\nend a 1 0 n1 0 20\nstart b 1 0 n1 0 30\nend b 1 0 n1 0 40\n"


def event(kind, job, **data):
    return {"type": f"fabric.job.{kind}.v1", "subject": job, "data": data}


def published(job, content):
    manifest = {"files": [{"path": "result", "sha256": hashlib.sha256(content).hexdigest()}]}
    return {(job, "manifest.json"): json.dumps(manifest).encode(), (job, "result"): content}


EVENTS = [event(kind, job, outcome="succeeded") for job in "ab" for kind in ("submitted", "ended")]
RESULTS = published("a", b"a 1") | published("b", b"b 1")


def check(witness=WITNESS, events=EVENTS, results=RESULTS, limit=2, **second):
    orders = {"a": Order("a", "red", gpus=1), "b": Order("b", "red", gpus=1, **second)}
    processes = checker.read_witness(witness)
    return list(checker.violations(orders, events, processes, lambda *key: results.get(key), {"red": limit}))


def test_a_clean_history_passes():
    assert check() == []


def test_a_retried_job_must_run_once_more_and_publish_what_its_last_run_wrote():
    retried = {"witness": WITNESS + "start b 2 0 n1 0 50\nend b 2 0 n1 0 60\n", "failures": 1}
    assert check(**retried, results=RESULTS | published("b", b"b 2")) == []
    assert "not what it wrote" in check(**retried)[0]
    assert "ran 1 times, not 2" in check(failures=1)[0]


def test_a_failing_run_may_be_missing_only_if_the_log_says_that_it_was_lost():
    second = {"witness": WITNESS.replace("b 1", "b 2"), "results": RESULTS | published("b", b"b 2")}
    lost = {"type": "fabric.run.exited.v1", "subject": "b", "data": {"run": 1, "ending": "lost"}}
    assert check(**second, failures=1) == ["b (b) ran 1 times, not 2"]
    assert check(**second, failures=1, events=[*EVENTS, lost]) == []
    second["witness"] += "start b 3 0 n1 1 50\n"
    assert "ran more than once" in check(**second, failures=1, events=[*EVENTS, lost])[0]


def test_a_job_that_always_fails_spends_its_retry_though_its_first_run_was_lost():
    lost = {"type": "fabric.run.exited.v1", "subject": "b", "data": {"run": 1, "ending": "lost"}}
    order = {"failures": 1, "status": 3, "events": [*EVENTS[:3], lost, event("ended", "b", outcome="failed")]}
    once = WITNESS.replace("b 1", "b 2")
    assert check(once + "start b 3 0 n1 1 50\n", **order) == []
    assert check(once, **order) == ["b (b) ran 1 times, not 2"]


def test_answers_about_the_past_may_differ_only_in_a_field_that_one_lacks():
    first = [{"phase": "queued", "start": 1}]
    assert agree(first, [{"phase": "queued", "start": 1, "new": 2}])
    assert not any(agree(first, other) for other in ([], None, [{"phase": "queued", "start": 2}]))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"events": EVENTS[:2]}, "is not in the log"),
        ({"events": EVENTS[:3]}, "never ended"),
        ({"events": [*EVENTS, event("ended", "b", outcome="failed")]}, "ended failed and succeeded"),
        ({"events": [*EVENTS, event("submitted", "c")]}, "nobody was told its id"),
        ({"witness": WITNESS + "start b 1 0 n1 1 50\n"}, "started one run twice"),
        ({"witness": WITNESS + "start b 2 0 n1 1 50\n"}, "ran more than once"),
        ({"witness": WITNESS.replace("n1 0 20", "n1 0 35")}, "n1/0 had 2 holders"),
        ({"witness": WITNESS.replace("n1 0 30", "n2 0 15"), "limit": 1}, "red had 2 holders"),
        ({"witness": WITNESS.replace("n1 0 30", "n1 0,1 30")}, "did not get 1 GPUs"),
        ({"results": published("a", b"a 1")}, "without a manifest"),
        ({"results": RESULTS | published("b", b"a 1")}, "not what it wrote"),
    ],
)
def test_each_wrong_history_is_named(change, complaint):
    [found] = check(**change)
    assert complaint in found
