"""Who goes first, who reserves and who fills the gaps."""

import pytest

from fabric_schemas.events.jobs import CancelRequested, Held, Released, Reprioritised
from fabric_schemas.events.policy import Reserved
from fabric_schemas.records import Phase
from tests.support.builders import node
from tests.support.simulation import Scenario, ms


def start_order(fleet):
    started = [job for job in fleet.jobs if fleet.started_ms(job) is not None]
    return sorted(started, key=fleet.started_ms)


def test_k1a_a_large_job_starts_within_one_timeout_however_many_small_ones_follow():
    fleet = Scenario(node("a100", gpus=8), node("l4", gpus=1, model="L4"))
    for index in range(8):
        fleet.submit(f"first{index}", at=f"{index * 7}m", gpu=1, models=["A100"], timeout="1h")
    fleet.until("50m")
    fleet.submit("large", gpu=8, models=["A100"], timeout="1h")
    fleet.submit("other", gpu=1, models=["L4"])
    for index in range(1, 289):
        fleet.submit(f"later{index}", at=ms("50m") + index * ms("5m"), gpu=1, models=["A100"], timeout="1h")
    fleet.submit("brief", at="65m", gpu=1, models=["A100"], timeout="20m")
    fleet.run()

    assert fleet.started_ms("other") == ms("50m")
    assert fleet.started_ms("large") == ms("49m") + ms("1h")
    assert fleet.started_ms("brief") == ms("65m")
    assert fleet.started_ms("later1") > fleet.started_ms("large")
    assert {job.outcome for job in fleet.jobs.values()} == {"succeeded"}


def test_k1b_short_jobs_start_at_once_from_any_depth_and_nothing_is_written_about_those_they_pass():
    fleet = Scenario(node(gpus=4))
    fleet.submit("running", gpu=3, timeout="4h")
    for index in range(1000):
        fleet.submit(f"large{index}", gpu=4, timeout="4h")
    fleet.until("1m")
    before = len(fleet.entries)

    fleet.submit("cpu", timeout="10m")
    fleet.submit("single", gpu=1, timeout="10m")

    assert fleet.running() == {"running", "cpu", "single"}
    assert {entry.event.job for entry in fleet.entries[before:]} == {"cpu", "single"}
    fleet.until("4h")
    assert fleet.running() == {"large0"}


def test_an_overdue_job_reserves_room_though_younger_jobs_keep_both_reservations_of_its_band():
    fleet = Scenario(node("large1", gpus=8), node("large2", gpus=8), node("small", gpus=4))
    for index in range(2):
        fleet.submit(f"endless{index}", gpu=8, timeout="30d")
        fleet.submit(f"younger{index}", at="3h30m", gpu=8, timeout="10m")
    for index in range(135):
        fleet.submit(f"stream{index}", at=f"{index}h", gpu=1, timeout="4h")
    fleet.submit("patient", at="3h10m", gpu=4, timeout="30d")
    fleet.until("135h")

    assert fleet.started_ms("patient") == ms("135h")


@pytest.mark.parametrize(("older", "younger"), [("n1", "n2"), ("n2", "n1")])
def test_urgent_work_that_must_take_reserved_room_takes_the_younger_jobs(older, younger):
    fleet = Scenario(node("n1", gpus=4), node("n2", gpus=4))
    for name in (older, younger):
        labels = (("fabric.dev/node", name),)
        fleet.submit(f"running-{name}", gpu=3, node_labels=labels)
        fleet.submit(f"waiting-{name}", gpu=4, node_labels=labels)
        fleet.advance("1m")

    assert fleet.submit("urgent", gpu=1, timeout="1d", priority="high").run.nodes == (younger,)


def test_a_reservation_is_written_again_only_when_its_room_or_its_start_changes():
    fleet = Scenario(*(node(f"n{index}", gpus=4) for index in range(4)))
    for timeout, runtime in (("5h", "3h"), ("6h", "2h"), ("7h", "1h"), ("8h", "4h")):
        fleet.submit(f"of{timeout}", gpu=4, timeout=timeout, runtime=runtime)
    fleet.submit("gang", gpu=4, replicas=4)
    fleet.run()

    assert [each.start_ms for each in fleet.events(Reserved, "gang")] == [ms("8h")]
    assert fleet.started_ms("gang") == ms("4h")


def test_a_job_too_long_for_the_gap_waits_and_each_decision_names_its_rule():
    fleet = Scenario(node(gpus=4))
    fleet.submit("running", gpu=2, timeout="1h")
    large = fleet.submit("large", gpu=4, timeout="1h")
    fleet.submit("long", gpu=1, timeout="61m")
    short = fleet.submit("short", gpu=1, timeout="1h")

    assert fleet.events(Reserved, "large")[0].start_ms == ms("1h")
    assert (fleet.running(), short.admission.rule) == ({"running", "short"}, "backfill")
    fleet.until("1h")
    assert (fleet.running(), large.admission.rule) == ({"large"}, "reservation")


def test_a_higher_class_goes_first_then_the_shorter_job_then_the_older():
    fleet = Scenario(node(gpus=1))
    fleet.submit("running", gpu=1, timeout="1h")
    for job, priority, timeout in [
        ("low", "low", "10m"),
        ("long", "normal", "8h"),
        ("older", "normal", "10m"),
        ("newer", "normal", "10m"),
        ("high", "high", "8h"),
    ]:
        fleet.submit(job, gpu=1, priority=priority, timeout=timeout, runtime="10m")
    fleet.run()
    assert start_order(fleet) == ["running", "high", "older", "newer", "long", "low"]


def test_the_team_that_has_used_less_of_late_goes_first_until_that_is_forgotten():
    def first_after(pause):
        fleet = Scenario(node(gpus=1), config={"teams": {"busy": {}, "quiet": {}, "other": {}}})
        fleet.submit("past", "busy", gpu=1, timeout="1d")
        fleet.until(ms("1d") + ms(pause))
        fleet.submit("running", "other", gpu=1)
        fleet.submit("busy", "busy", gpu=1)
        fleet.advance("10m")
        fleet.submit("quiet", "quiet", gpu=1)
        fleet.run()
        return start_order(fleet)[2]

    assert (first_after("1m"), first_after("30d")) == ("quiet", "busy")


def test_a_deadline_moves_a_job_up_only_as_its_slack_runs_out():
    fleet = Scenario(node(gpus=1))
    for index in range(60):
        fleet.submit(f"short{index}", gpu=1, timeout="10m")
    due = fleet.submit("due", gpu=1, timeout="2h", deadline_ms=ms("6h"))
    fleet.until("3h30m")
    assert (fleet.started_ms("due"), due.admission.rule) == (ms("3h30m"), "deadline")


def test_a_deadline_that_cannot_be_met_is_said_so_at_once():
    fleet = Scenario(node(gpus=1))
    fleet.submit("running", gpu=1)
    late = fleet.submit("late", gpu=1, timeout="2h", deadline_ms=ms("1h"))
    assert [note.code for note in late.notes] == ["deadline_at_risk"]


def test_max_wait_ends_a_job_with_what_it_waited_for():
    fleet = Scenario(node(gpus=1))
    fleet.submit("running", gpu=1, timeout="4h")
    job = fleet.submit("impatient", gpu=1, max_wait_ms=ms("30m"))
    fleet.run()
    assert (job.outcome, job.since_ms, job.runs) == ("failed", ms("30m"), ())
    assert job.outcome_reason.cause.code == "no_room"


def test_hold_release_and_a_new_priority_change_the_order():
    fleet = Scenario(node(gpus=1))
    for job in ("running", "held", "plain", "raised"):
        fleet.submit(job, gpu=1)
    fleet.tell(Held(job="held"))
    fleet.tell(Reprioritised(job="raised", priority="high"))
    fleet.until("5h")
    fleet.tell(Released(job="held"))
    assert start_order(fleet) == ["running", "raised", "plain", "held"]


@pytest.mark.parametrize(("exit_code", "outcome"), [(0, "succeeded"), (1, "failed")])
def test_a_job_waits_for_the_one_that_it_comes_after(exit_code, outcome):
    fleet = Scenario(node(gpus=4))
    fleet.submit("first", gpu=1, exit_code=exit_code)
    second = fleet.submit("second", gpu=1, after=("first",))
    assert (second.phase, second.reason.jobs) == (Phase.QUEUED, ("first",))
    fleet.run()
    assert (second.outcome, fleet.started_ms("second")) == (outcome, None if exit_code else ms("1h"))


def test_a_cancelled_job_gives_up_its_reservation():
    fleet = Scenario(node(gpus=4))
    fleet.submit("running", gpu=2)
    fleet.submit("large", gpu=4)
    fleet.submit("long", gpu=2, timeout="2h")
    fleet.tell(CancelRequested(job="large"))
    assert fleet.running() == {"running", "long"}
