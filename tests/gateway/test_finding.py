"""Labels, searches, actions on many jobs, and totals by user and label."""

import pytest

from fabric_jobs.client import Client, RefusedError
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import read_job
from tests.gateway.fleet import fill_vision, job, token_of, waiting


@pytest.fixture
def vera(system):
    with Client(system.url, token_of("vera")) as client:
        yield client


def test_jobs_are_found_live_or_ended_with_their_owner_and_their_end(system, vera, fabctl):
    def found(*options):
        return [each["id"] for each in fabctl("list", "--label", "journal", *options, "--json").json()]

    failed = vera.submit(
        job(["sh", "-c", "exit 7"], gpu=1, name="Eval-1", labels={"Journal": "nips", "v": 1.5})
    ).id
    node = system.until(failed).runs[0].slots[0].node
    done = system.run(job(gpu=1, name="eval-2", labels={"journal": "=icml"})).id
    fill_vision(system)
    live = vera.submit(job(gpu=1, name="train", labels=["journal=nips"])).id

    assert found() == [live, done, failed]
    assert found("--name", "EVAL-*") == [done, failed]
    assert found("--name", "eval") == []
    assert found("-l", "journal=nips", "-l", "v=1.5") == [failed]
    assert found("--user", "vera") == [live, failed]
    assert found("--mine") == [done]
    assert found("--node", node, "--user", "vera") == [failed]
    assert found("--since", "1h", "--phase", "waiting") == [live]
    assert found("--until", "1h") == []
    assert [each.id for each in vera.all_jobs(mine=True, label={"journal": "nips"})] == [live, failed]
    assert "KEY=VALUE" in fabctl("list", "--label", "journal=", expect=2).err

    row = next(line for line in fabctl("list", "-l", "journal").out.splitlines() if failed in line)
    assert all(words in row for words in ("vera", "journal=nips, v=1.5", "code 7")), row

    by_user = {row.user: row.gpu_seconds for row in vera.usage(by="user", team="vision")}
    assert min(by_user["vera"], by_user["operator"]) > 0
    by_label = {row.label: row for row in vera.usage(by="label", key="Journal", team="vision")}
    assert set(by_label) == {None, "journal=nips", "journal==icml"}
    assert by_label["journal=nips"].gpu_seconds == pytest.approx(vera.job(failed).runs[0].gpu_seconds)
    assert "v=1.5" in fabctl("usage", "--by", "label").out
    assert fabctl("usage", "--by", "user", "--csv").out.splitlines()[0].endswith("cost,user")
    assert fabctl("usage", "--csv").out.splitlines()[0].endswith("gpu_seconds,cost")


def test_many_jobs_are_held_released_and_cancelled_at_once(system, vera, fabctl):
    running = fill_vision(system)
    one, two = (waiting(system, labels={"batch": name}) for name in "ab")
    sweep = vera.submit(job(gpu=1, labels={"batch": "a"}, sweep={"n": [1, 2]}))
    theirs = system.until(system.submit(job("sleep 600", "speech", labels={"batch": "a"})), "running").id

    held = fabctl("hold", one[:8], sweep.id, running, expect=2)
    assert "Held 3 jobs" in held.out
    assert f"(it no longer waits): 1 job: {running}" in held.err
    assert [vera.job(each).code for each in (one, two)] == ["held", "team_at_limit"]
    assert fabctl("release", "--sweep", sweep.id, "--json").json()["changed"] == list(sweep.jobs)

    with pytest.raises(RefusedError, match="may not cancel jobs of team speech"):
        vera.bulk("cancel", one, theirs)
    assert "No job's id" in fabctl("cancel", one, "zzzzzzzz", expect=2).err
    assert "say which jobs" in fabctl("cancel", expect=2).err
    fabctl("cancel", "--name", "", expect=2)
    assert "Would cancel 4 jobs" in fabctl("cancel", "-l", "batch=a", "--dry-run").out
    assert len(vera.jobs(phase="live").items) == 6

    result = vera.bulk("cancel", label="batch=a")
    assert (set(result.changed), result.forbidden) == ({one, *sweep.jobs}, 1)
    assert {each.id for each in vera.all_jobs(phase="live")} == {running, two, theirs}
    # The waiting job goes first, or it would start in the room that the other leaves.
    assert fabctl("cancel", running, two, one, "--json").json()["changed"] == [two, running]
    assert not system.until(two).runs


@pytest.mark.parametrize("body", [{}, {"ids": []}, {"mine": False}, {"lable": "a"}, {"label": [" "]}])
def test_a_request_that_chooses_nothing_does_not_choose_everything(http, body):
    assert http.post("/v1/bulk/cancel", json=body).status_code == 422


@pytest.mark.parametrize(
    ("labels", "words"),
    [("{a: 1, A: 2}", "letter case"), ("{'a b': 1}", "is not a label"), ("[a=1, a=2]", "given twice")],
)
def test_bad_labels_are_refused(labels, words):
    with pytest.raises(BadFile, match=words):
        read_job(f"command: x\nlabels: {labels}".encode())
