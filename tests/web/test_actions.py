"""A job's buttons, also when the job moves on or the answer is lost."""

import pytest
from playwright.sync_api import expect

from tests.support.web import IGNORES_TERM, api, job, lose_the_answer, press, refusal, visit, waiting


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
