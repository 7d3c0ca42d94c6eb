"""Each page of a live system, and the ways between them."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.web import HOSTILE, job, off_screen, press, row, visit, waiting

LONG_NAME = "llama-3-70b-instruct-lora-r64-alpha128-lr3e-4-bs512-seed-017"


def test_queue(page):
    expect(row(page, "vit-large")).to_contain_text("holds 4 of its limit of 4 GPUs")
    expect(row(page, "vit-large")).to_contain_text("between")
    expect(row(page, "embeddings")).to_contain_text("provisioning")


def test_policy_in_dark_mode(page):
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press(page, "Theme")
    expect(visit(page, "policy")).to_contain_text("half-life of 1d")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    press(page, "Theme")


def test_a_new_job_appears_by_itself_stays_text_and_is_cancelled_by_keyboard(page, submit):
    hostile = submit(waiting(HOSTILE))
    expect(page.get_by_role("link", name=HOSTILE)).to_be_visible()

    page.keyboard.press("/")
    page.keyboard.type(hostile[:8] + "\n")
    expect(page.get_by_role("heading", level=1)).to_contain_text(HOSTILE)
    press(page, "Cancel", "Cancel the job")
    expect(page.get_by_label("Why")).to_contain_text("Cancelled after")

    page.keyboard.press("2")
    expect(row(page, HOSTILE)).to_contain_text("cancelled")


def test_no_page_leaves_anything_off_a_phones_screen(phone, busy, submit):
    long = submit(job(LONG_NAME), "running")
    for path, text in {
        "queue": "between",
        "jobs": LONG_NAME,
        f"jobs/{long}": "Running for",
        f"jobs/{busy.running}?folder=/": "scratch/",
        f"jobs/{busy.limited}": "Likely start",
        f"jobs/{busy.done}": "model.bin",
        "fleet": LONG_NAME,
        "fleet/a100-1": "Sharing its GPUs",
        "teams": "Holds now",
        "policy": "Entitlements",
    }.items():
        expect(visit(phone, path).get_by_text(text).first).to_be_visible()
        assert off_screen(phone) == [], path
    visit(phone, f"jobs/{busy.limited}")
    press(phone, "Change")
    expect(phone.get_by_label("Deadline")).to_be_visible()
    assert off_screen(phone) == []


@pytest.mark.slow
def test_a_long_name_is_shown_whole(page, submit):
    submit(waiting(LONG_NAME))
    name = page.get_by_role("link", name=LONG_NAME)
    expect(name).to_have_attribute("title", LONG_NAME)
    assert name.evaluate("each => each.scrollWidth <= each.clientWidth")


@pytest.mark.slow
def test_an_address_or_a_search_that_names_nothing_says_so(page):
    for text in (".", "..", "a/b", "%"):
        page.get_by_label("Find", exact=True).fill(text)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Search jobs")).to_have_value(text)
        expect(page.locator("main")).to_contain_text("No job matches")
    for path, text in {
        "jobs/.": "Nothing is called '.'",
        "jobs/%zz": "No job's id starts with '%zz'",
        "fleet/a100-9": "Did you mean a100-",
        "teams?team=gone": "There is no team called gone",
        "teams?since=soon": "soon",
        "jobs?cursor=x": "cursor",
        "jobs?phase=bogus": "There is no phase called 'bogus'. The phases are submitted, queued,",
    }.items():
        expect(visit(page, path)).to_contain_text(text)
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()


def test_jobs_are_searched_by_name_label_owner_and_node(page, busy, submit):
    submit(waiting("gemma-7b-lora", labels={"project": "atlas"}))
    submit(waiting("gemma-70b", labels={"project": "borealis", "paper": "icml"}))
    names = visit(page, "jobs").locator("[data-row]")
    for text, found in {
        "GEMMA lora": ["gemma-7b-lora"],
        "project=": ["gemma-70b", "gemma-7b-lora"],
        "gemma project=bor*": ["gemma-70b"],
        "gemma user:ada": [],
        "resnet node:a100-*": ["resnet-50"],
        "gemma-7 user:operator": ["gemma-70b", "gemma-7b-lora"],
    }.items():
        page.get_by_label("Search jobs").fill(text)
        expect(names).to_have_text(found)
    page.get_by_role("link", name="project=atlas").click()
    expect(names).to_have_text(["gemma-7b-lora"])
    expect(page.get_by_label("Search jobs")).to_have_value("project=atlas")


@pytest.mark.slow
def test_j_and_k_move_between_the_rows_of_every_list(page):
    for path in ("queue", "jobs", "fleet", "fleet/a100-1", "teams", "policy"):
        rows = visit(page, path).locator(f'[data-key="{path}"] [data-row]')
        expect(rows.nth(1)).to_be_visible()
        for key, index in zip("jjk", (0, 1, 0), strict=True):
            page.keyboard.press(key)
            expect(rows.nth(index)).to_be_focused()


@pytest.mark.slow
def test_the_next_page_starts_at_its_top_and_back_finds_the_place(page, busy, submit):
    sweep = submit(waiting("many", sweep={"n": list(range(70))}))
    busy.system.until(f"{sweep}-69", "queued")
    for path, onward, first in (("jobs", "Older", "Newest"), ("queue", "Next", "Previous")):
        visit(page, path)
        page.get_by_role("link", name=onward).click()
        expect(page.get_by_role("link", name=first)).to_be_visible()
        page.wait_for_function("() => scrollY === 0 && !document.querySelector('[aria-busy]')")
        page.go_back()
        expect(page.get_by_role("link", name=onward)).to_be_in_viewport()

        chosen = page.locator("[data-row]").nth(30)
        href = chosen.get_attribute("href")
        chosen.click()
        expect(page.get_by_label("Why")).to_be_visible()
        page.go_back()
        expect(page.locator(f'[data-row][href="{href}"]')).to_be_focused()
        expect(page.locator(f'[data-row][href="{href}"]')).to_be_in_viewport()

    page.get_by_role("link", name="Next").click()
    expect(page).to_have_url(re.compile("offset=50"))
    busy.system.client.cancel_sweep(sweep)
    expect(row(page, "vit-large")).to_be_visible()
    expect(page).to_have_url(re.compile("#/queue$"))
