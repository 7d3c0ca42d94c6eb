"""The page of a sweep or a pipeline."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.support.web import HOSTILE, PHONE, api, job, off_screen, press, refusal, row, visit, waiting

FIT = """echo "{\\"loss\\": $FABRIC_PARAM_RATE, \\"id\\": 7}" > $FABRIC_OUTPUT_DIR/metrics.json"""


@pytest.fixture(scope="module")
def fitted(busy):
    sweep = busy.system.submit(job("fit", command=FIT, sweep={"rate": [0.5, 10, 2], "note": [HOSTILE]}))
    for member in range(3):
        busy.system.until(f"{sweep}-{member}", "succeeded")
    return sweep


def test_the_table_is_sorted_by_any_column_and_saved(page, fitted):
    visit(page, f"jobs/{fitted}-1").get_by_role("link", name="part of a sweep").click()
    members = page.locator(".grid [data-row]")
    expect(members).to_have_text(["0", "1", "2"])
    for column, order in (("id", "012"), ("loss", "021"), ("loss", "120")):
        page.locator("th").get_by_role("link", name=column, exact=True).click()
        expect(page.locator("th[aria-sort]")).to_have_text(column)
        expect(members).to_have_text(list(order))
    with page.expect_download() as saved:
        press(page, "Save as CSV")
    rows = csv.DictReader(saved.value.path().read_text().splitlines())
    assert [float(each["loss"]) for each in rows] == [10, 2, 0.5]

    page.set_viewport_size(PHONE)
    assert off_screen(page) == []
    members.first.tap()
    expect(page.locator("[data-key=Results] .facts")).to_contain_text("loss10")
    expect(page.locator("main")).to_contain_text(f"note = {HOSTILE}")


@pytest.mark.slow
def test_another_team_sees_how_it_stands_and_no_more(tab, fitted):
    page = tab("bob")
    page.route(api("sweeps/.*"), refusal(), times=1)
    page.get_by_label("Find", exact=True).fill(fitted[:8])
    page.keyboard.press("Enter")
    main = page.locator("main")
    expect(main.get_by_role("alert")).to_contain_text("The log is not answering")
    for text in ("3 succeeded", "shown only to team lab"):
        expect(main).to_contain_text(text)
    expect(main.get_by_role("button")).to_have_count(0)


def test_all_its_jobs_are_held_released_changed_cancelled_and_run_again(page, busy, submit):
    client, sweep = busy.system.client, submit(waiting("grid", sweep={"n": [1, 2, 3]}))
    main = visit(page, f"sweeps/{sweep}")
    press(page, "Hold")
    expect(row(page, "Held by operator")).to_have_count(3)
    press(page, "Release")
    expect(row(page, "its limit of 4 GPUs")).to_have_count(3)

    press(page, "Priority")
    page.get_by_label("Class").select_option("low")
    press(page, "Change it")
    expect(page.get_by_role("dialog")).to_be_hidden()
    press(page, "Change")
    page.get_by_label("Timeout").fill("1h")
    press(page, "Change them")
    expect(page.get_by_role("dialog")).to_be_hidden()
    jobs = [client.job(f"{sweep}-{member}") for member in range(3)]
    assert {(each.priority, each.spec.timeout_ms, each.gpus) for each in jobs} == {("low", 3_600_000, 1)}

    press(page, "Cancel", "Cancel them")
    expect(main).to_contain_text("3 cancelled")
    press(page, "Run again", "Submit it")
    expect(main).to_contain_text("3 queued")
    assert client.cancel_sweep(page.url.rpartition("/")[2]).id != sweep


@pytest.mark.slow
def test_a_pipeline_is_repaired_as_a_whole_or_job_by_job(page, submit, tmp_path):
    steps = {
        "train": {"command": f"test -e {tmp_path}/$FABRIC_PARAM_N", "sweep": {"n": [0, 1, 2]}},
        "gather": {"after": "train", "command": "true"},
    }
    (tmp_path / "0").touch()
    pipeline = submit({"name": "study", "team": "lab", "never_retry_on": [1], "steps": steps})
    main = visit(page, f"jobs/{pipeline}")
    expect(main.get_by_role("heading", level=1)).to_have_text("studyfailed")
    expect(page.locator(f"tr[data-key='{pipeline}-train']")).to_contain_text("1 succeeded, 2 failed")

    (tmp_path / "1").touch()
    page.get_by_label("Phase", exact=True).select_option("failed")
    expect(page.locator(".grid [data-row]")).to_have_text(["train-1", "train-2", "gather"])
    page.get_by_role("link", name="train-1").click()
    press(page, "Repair", "Repair it")
    expect(page).to_have_url(re.compile("train-1-r2$"))
    expect(page.get_by_label("Why")).to_contain_text("Succeeded")
    page.go_back()
    expect(page.locator(".byline")).to_contain_text(f"repaired as {pipeline}-train-1-r2")

    (tmp_path / "2").touch()
    page.get_by_role("link", name="part of a pipeline").click()
    expect(main.get_by_role("heading", level=1)).to_have_text("studyfailed")
    press(page, "Repair", "Repair it")
    expect(main.get_by_role("heading", level=1)).to_have_text("studysucceeded")
