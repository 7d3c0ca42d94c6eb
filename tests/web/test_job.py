"""What a job's page shows."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.web import job, press, row, visit, waiting


def test_waiting_job(page, busy):
    visit(page, f"jobs/{busy.limited}")
    why = page.get_by_label("Why")
    expect(why).to_contain_text(f"frees when {busy.running} ends")
    expect(why).to_contain_text("Nothing is metered")


def test_finished_job(page, busy):
    main = visit(page, f"jobs/{busy.done}")
    for text in ("Succeeded after", "epoch 1: loss 0.42", "<b>bold</b>", "publishing", "no retries"):
        expect(main).to_contain_text(text)
    with page.expect_download() as saved:
        press(page, "outputs/model.bin")
    assert saved.value.path().read_text() == "w\n"


def test_a_viewer_of_another_team_gets_no_buttons_and_no_output(tab, busy):
    main = visit(tab("bob"), f"jobs/{busy.done}")
    expect(main).to_contain_text("shown only to team vision")
    expect(main.get_by_role("button")).to_have_count(0)
    expect(main).not_to_contain_text("epoch 1")


def test_a_count_agrees_with_its_noun_and_stuck_jobs_are_not_ahead(page, submit):
    submit(waiting("stuck", priority="high"), "queued")
    mine = submit(job("mine", "speech", 4, model="A100", retries=1), "queued")
    main = visit(page, f"jobs/{mine}")
    expect(main).to_contain_text("1 retry,")
    expect(main).to_contain_text("Ahead of it1 job")


def test_every_result_can_be_reached_and_what_was_skipped_is_named(page, submit):
    command = (
        "cd $FABRIC_OUTPUT_DIR; for n in $(seq 101 230); do echo $n > part-$n; done; ln -s nowhere best.pt"
    )
    done = submit(job("shards", command=command), "succeeded")
    results = visit(page, f"jobs/{done}").locator("section[data-key=Results]")
    expect(results).to_contain_text("130 output files")
    expect(row(results, "best.pt")).to_contain_text("a broken link")
    results.get_by_role("link", name="Last").click()
    expect(row(results, "part-230")).to_be_visible()
    page.get_by_label("Find a file").fill("part-177")
    expect(results.locator("tbody tr")).to_have_count(1)
    with page.expect_download() as saved:
        press(page, "The manifest")
    assert len(json.loads(saved.value.path().read_text())["files"]) == 130


def test_the_log_of_a_failed_gang_opens_on_the_replica_that_failed(page, submit):
    command = "if [ $RANK = 1 ]; then sleep 1; echo out of luck; exit 3; fi; echo all well; sleep 600"
    gang = submit(job("gang", command=command, replicas=2, never_retry_on=[3]), "failed")
    visit(page, f"jobs/{gang}")
    expect(page.get_by_label("Output")).to_have_text("out of luck")
    page.get_by_label("Replica", exact=True).select_option("0")
    expect(page.get_by_label("Output")).to_have_text("all well")


@pytest.mark.slow
def test_a_past_wait_names_who_held_the_gpus(page, busy, submit):
    waited = submit(waiting("waited"), "queued")
    expect(visit(page, f"jobs/{waited}").get_by_label("Why")).to_contain_text("Queued for 2s")
    busy.system.client.cancel(waited)
    page.get_by_role("link", name="Who held the GPUs?").click()
    expect(page.locator(".holders")).to_contain_text(f"{busy.running} of team vision held 4 GPUs")
