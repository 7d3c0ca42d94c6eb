"""A job's buttons, also when the job moves on or the answer is lost."""

import pytest
from playwright.sync_api import expect

from tests.support.waiting import wait_until
from tests.support.web import IGNORES_TERM, api, in_days, job, lose_the_answer, press, refusal, visit, waiting


def test_hold_release_and_priority(tab, busy, submit):
    page, mine = tab("ada"), submit(waiting("steered"), "queued")
    why = visit(page, f"jobs/{mine}").get_by_label("Why")
    press(page, "Hold")
    expect(why).to_contain_text("Held by ada")
    press(page, "Release")
    expect(why).to_contain_text("its limit of 4 GPUs")

    press(page, "Priority")
    page.get_by_label("Class").select_option("debug")
    press(page, "Change it")
    expect(page.get_by_role("dialog")).to_contain_text("30m")
    page.get_by_label("Class").select_option("low")
    press(page, "Change it")
    expect(page.locator(".byline")).to_contain_text("low priority")
    assert busy.system.client.job(mine).priority == "low"


def test_a_waiting_job_is_changed_or_left_as_it_was(page, busy, submit):
    mine, dialog = submit(waiting("resized", gpus=2), "queued"), page.get_by_role("dialog")
    main = visit(page, f"jobs/{mine}")
    press(page, "Change", "Change it")
    expect(dialog).to_contain_text("Nothing has been altered")
    page.get_by_label("GPUs", exact=True).fill("64")
    press(page, "Change it")
    expect(dialog.get_by_role("alert")).to_contain_text("64")
    assert busy.system.client.job(mine).gpus == 2

    page.get_by_label("GPUs", exact=True).fill("3")
    page.get_by_label("Preemptible").select_option("Yes")
    page.get_by_label("Deadline").fill(in_days(3)[:16])
    press(page, "Change it")
    expect(dialog).to_contain_text("the queue counts its wait from now")
    press(page, "Close")
    for text in ("3 GPUs (A100), 4 cores", "timeout 4h, no retries, preemptible", "Deadline"):
        expect(main).to_contain_text(text)


@pytest.mark.slow
def test_a_way_to_start_sooner_is_carried_out_and_the_run_is_then_extended(page, busy, submit):
    on_one = {"node_labels": {"fabric.dev/node": "h100-1"}}
    submit(job("half", gpus=4, timeout="1h", **on_one), "running")
    whole = submit(job("whole", gpus=8, priority="high", team="speech", **on_one), "queued")
    wait_until(
        lambda: any(gpu.reserved_for == whole for gpu in busy.system.client.nodes(pool="h100")[0].gpus),
        "a reservation",
    )
    main = visit(page, f"jobs/{submit(job('small', **on_one), 'queued')}")
    main.locator("dd div", has_text="With timeout").get_by_role("button", name="Do it").click()
    press(page, "Change it")
    expect(page.get_by_label("Why")).to_contain_text("Running for")

    press(page, "Extend")
    page.get_by_label("Timeout").fill("5h")
    press(page, "Extend it")
    expect(page.get_by_role("alert")).to_contain_text(whole)
    busy.system.client.cancel(whole)
    press(page, "Extend it")
    expect(main).to_contain_text("timeout 5h")


def test_run_again_makes_one_job_however_many_answers_are_lost(page, busy, submit):
    first = submit(waiting("again"), "queued")
    busy.system.client.cancel(first)
    visit(page, f"jobs/{first}")
    page.route(api("jobs/.*/rerun"), lose_the_answer, times=2)
    press(page, "Run again", "Submit it")
    expect(page.get_by_role("dialog")).to_contain_text("It may have been done all the same")
    page.reload()
    press(page, "Run again", "Submit it", "Try again")
    expect(page.locator(".byline")).to_contain_text(f"rerun of {first}")

    def reruns():
        return [each.id for each in busy.system.client.jobs().items if each.rerun_of == first]

    assert reruns() == [page.url.rpartition("/")[2]]
    page.go_back()
    press(page, "Run again", "Submit it")
    expect(page.locator(".byline")).to_contain_text(f"rerun of {first}")
    assert len([busy.system.client.cancel(each) for each in reruns()]) == 2


@pytest.mark.slow
def test_a_job_runs_again_with_what_was_changed_and_all_else_as_it_was(page, busy, submit):
    first = submit(waiting("changed", gpus=2, timeout="1h14m30s"), "queued")
    busy.system.client.cancel(first)
    visit(page, f"jobs/{first}")
    press(page, "Run again")
    page.get_by_text("With changes").click()
    page.get_by_label("GPUs", exact=True).fill("3")
    page.get_by_label("Memory").fill("lots")
    press(page, "Submit it")
    expect(page.get_by_role("alert")).to_contain_text("lots")
    page.get_by_label("Memory").fill("20Gi")
    press(page, "Submit it")
    expect(page.locator("main")).to_contain_text("3 GPUs (A100), 4 cores, 20Gi of memory")
    again = page.url.rpartition("/")[2]
    assert busy.system.client.job(again).spec.timeout_ms == 4_470_000
    busy.system.client.cancel(again)


def test_a_slow_action_is_sent_once_and_one_that_fails_can_be_tried_again(page, submit):
    why, held = visit(page, f"jobs/{submit(waiting('slow'), 'queued')}").get_by_label("Why"), []
    page.route(api("jobs/.*/hold"), lambda route: held.append(route), times=2)
    press(page, "Hold", "Hold")
    expect(page.get_by_role("button", name="Hold")).to_be_disabled()
    [route] = held
    route.continue_()
    page.route(api("jobs/.*/release"), refusal(), times=1)
    press(page, "Release")
    expect(page.get_by_role("dialog")).to_contain_text("The log is not answering")
    press(page, "Try again")
    expect(why).to_contain_text("its limit of 4 GPUs")


@pytest.mark.slow
def test_the_question_before_a_cancel_follows_the_job_and_does_not_survive_back(page, busy, submit):
    blocker = submit(job("blocker", "robots", 4), "running")
    mine, dialog = submit(job("next", "robots"), "queued"), page.get_by_role("dialog")
    visit(page, f"jobs/{mine}")
    press(page, "Cancel")
    expect(dialog).to_contain_text("loses its place")
    page.go_back()
    expect(dialog).to_be_hidden()

    page.go_forward()
    press(page, "Cancel")
    busy.system.client.cancel(blocker)
    expect(dialog).to_contain_text("It has started")
    busy.system.client.cancel(mine)
    expect(dialog).to_contain_text("The phase of next is now cancelled")
    expect(dialog.get_by_role("button")).to_have_text(["Close"])


@pytest.mark.slow
def test_a_cancelled_run_that_ignores_the_signal_is_shown_as_stopping(page, submit):
    stubborn = submit(job("stubborn", command=IGNORES_TERM, node_labels={"fabric.dev/node": "h100-1"}))
    main = visit(page, f"jobs/{stubborn}")
    expect(page.get_by_label("Output")).to_have_text("ready")
    press(page, "Cancel", "Cancel the job")
    for text in ("Stopping for", "Cancelled by operator", "killed if it outlasts its grace period"):
        expect(page.get_by_label("Why")).to_contain_text(text)
    expect(main.get_by_role("button", name="Cancel")).to_be_hidden()
    expect(visit(page, "jobs").get_by_role("row").filter(has_text="stubborn")).to_contain_text("stopping")


@pytest.mark.slow
def test_resume_starts_from_the_checkpoint(page, submit):
    command = "cat $FABRIC_CHECKPOINT_DIR/step && exit; echo step 7 > $FABRIC_CHECKPOINT_DIR/step; exit 3"
    visit(page, f"jobs/{submit(job('resumable', command=command, never_retry_on=[3]), 'failed')}")
    press(page, "Resume", "Submit it")
    expect(page.get_by_label("Output")).to_have_text("step 7")
