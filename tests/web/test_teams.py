"""The teams' page."""

import pytest
from playwright.sync_api import expect

from tests.support.web import job, operators_file, visit


def card(page, team):
    return page.locator(f"section[data-key={team}]")


def test_a_team_shows_its_true_peak_what_it_holds_and_what_it_waited_for(page):
    visit(page, "teams?since=30d")
    for text in ("Peak 4 GPUs", "Holds now4 GPUs", "Limits4 GPUs", "team at limit"):
        expect(card(page, "vision")).to_contain_text(text)
    plot = card(page, "vision").get_by_role("img")
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 100})
    expect(card(page, "vision")).to_contain_text("on average, 4 GPUs at most")


def test_limits_of_a_model_and_of_a_department_are_shown(page):
    visit(page, "teams")
    expect(card(page, "robots")).to_contain_text("4 H100 GPUs, 20 GPUs for all of department research")
    expect(card(page, "speech")).to_contain_text("Limitsnone")


@pytest.mark.slow
def test_a_team_that_is_removed_keeps_its_card_while_it_holds_gpus(page, busy, submit):
    file = operators_file()
    busy.system.client.apply_config(file | {"teams": file["teams"] | {"interns": {}}})
    submit(job("summer", "interns", 2), "running")
    busy.system.client.apply_config(file)
    visit(page, "teams")
    for text in ("removed", "Holds now2 GPUs"):
        expect(card(page, "interns")).to_contain_text(text)
