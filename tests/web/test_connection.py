"""Signing in, and a gateway that fails, is slow or hangs."""

import pytest
from playwright.sync_api import expect

from tests.support.web import api, press, refusal, row, visit


def test_nothing_is_shown_without_a_token(tab, busy):
    page = tab()
    page.goto(busy.system.url)
    for token, then in (("wrong", "does not know this token"), (busy.system.token, "vit-large")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(then)
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_first_request_that_fails_is_explained_and_made_again(tab, busy):
    page = tab(has_own_clock=True)
    for path in ("web/sign-in", "whoami", "summary"):
        page.route(api(path), refusal(f"No {path}."), times=1)
    page.goto(f"{busy.system.url}/#/queue?ticket={busy.system.client.web_ticket().ticket}")
    for path in ("web/sign-in", "whoami", "summary"):
        expect(page.get_by_role("alert")).to_contain_text(f"No {path}. Trying again.")
        page.clock.fast_forward(1500)
    expect(row(page, "vit-large")).to_be_visible()


@pytest.mark.slow
def test_a_revoked_token_is_named_as_the_reason_for_signing_in_again(tab, busy):
    page = tab("eve")
    busy.admit("ada", "bob")
    with page.expect_response(lambda response: response.status == 401):
        page.evaluate("setInterval(() => (location.hash = `#/jobs?team=${Math.random()}`), 300)")
    expect(page.get_by_role("alert")).to_contain_text("your token has been revoked, or has expired")


@pytest.mark.slow
def test_a_gateway_that_hangs_is_not_live(tab):
    page = tab("ada", has_own_clock=True)
    expect(page.locator("#top .badge")).to_have_text("live")
    with page.expect_request(api("summary")):
        page.route(api("summary"), lambda _: None)
        page.clock.fast_forward(2000)
    page.clock.fast_forward(16_000)
    expect(page.locator("#top .badge")).to_have_text("not live")
    expect(page.locator("#notice")).to_contain_text("has not answered in time")
    page.unroute(api("summary"))
    expect(page.locator("#top .badge")).to_have_text("live")


def test_a_slow_page_shows_nothing_of_the_last_one(page, busy):
    main, held = visit(page, f"jobs/{busy.limited}"), []
    expect(main.get_by_role("button", name="Cancel")).to_be_visible()
    with page.expect_request(api(f"jobs/{busy.done}")):
        page.route(api(f"jobs/{busy.done}"), lambda route: held.append(route), times=1)
        visit(page, f"jobs/{busy.done}")
    expect(main).to_have_text("Loading…")

    visit(page, "policy")
    expect(main).to_contain_text("Entitlements")
    with page.expect_response(api(f"jobs/{busy.done}/manifest")):
        held[0].continue_()
    expect(main.get_by_role("heading", level=1)).to_have_text("Policy")


def test_each_page_says_why_it_failed_and_can_be_tried_again(page, busy):
    for path, asked, text in (
        ("jobs", "jobs", "The newest first"),
        ("queue", "queue", "vit-large"),
        (f"jobs/{busy.limited}", "jobs/.*/why", "Likely start"),
        ("fleet", "capacity", "Stranded"),
        ("fleet/a100-1", "fences", "Its resources"),
        ("teams", "waits", "Holds now"),
        ("policy", "policy", "Entitlements"),
    ):
        page.route(api(asked), refusal())
        main = visit(page, path)
        expect(main.get_by_role("alert")).to_contain_text("The log is not answering")
        page.unroute(api(asked))
        page.evaluate("document.querySelector('.failure button')?.click()")  # unless it has, by itself
        expect(main).to_contain_text(text)


@pytest.mark.slow
def test_a_part_that_fails_leaves_the_rest_and_comes_back_by_itself(page, busy):
    parts = api("jobs/.*/(logs|use|manifest)")
    page.route(parts, refusal("The store is away."))
    main = visit(page, f"jobs/{busy.done}")
    expect(main.get_by_text("The store is away.")).to_have_count(3)
    expect(main).to_contain_text("Succeeded after")
    page.unroute(parts)
    expect(main).to_contain_text("loss 0.42")

    page.route(api("jobs/.*/files/.*"), lambda route: route.abort())
    press(page, "outputs/model.bin")
    expect(page.get_by_role("dialog")).to_contain_text("The gateway does not answer")
