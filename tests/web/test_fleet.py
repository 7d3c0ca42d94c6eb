"""The fleet's page, and each node's."""

import pytest
from playwright.sync_api import expect

from tests.support.waiting import wait_until
from tests.support.web import HOSTILE, job, operators_file, press, row, visit


def node_of(busy, job_id):
    return busy.system.client.job(job_id).runs[-1].slots[0].node


def test_fleet(page):
    main = visit(page, "fleet")
    for text in ("a100-1", "g6.xlarge", "stand-in", "0 of 8 rdma/ib", "conformer is next"):
        expect(main).to_contain_text(text)
    planned = page.locator('section[data-key="Maintenance and reservations"]')
    expect(row(planned, "Maintenance")).to_contain_text("h100-3new drivers")
    expect(row(planned, "Reserved for team speech")).to_contain_text("h100-3")
    expect(main).not_to_contain_text("audit")


def test_a_gpu_leads_to_its_job_by_touch_and_by_keyboard(phone, busy):
    visit(phone, "fleet").get_by_role("link", name="GPU 2: held by resnet-50").tap()
    expect(phone.get_by_role("heading", level=1)).to_contain_text("resnet-50")

    visit(phone, "fleet").locator("[data-row]", has_text=node_of(busy, busy.running)).focus()
    phone.keyboard.press("Tab")
    phone.keyboard.press("Enter")
    expect(phone.get_by_role("heading", level=1)).to_contain_text("resnet-50")

    row(visit(phone, "fleet"), "h100-3").get_by_role("link", name="GPU 7: free").tap()
    expect(phone.get_by_role("heading", level=1)).to_contain_text("h100-3")
    expect(phone.locator("main [aria-current]")).to_have_text("7")


@pytest.mark.slow
def test_a_nodes_jobs_are_all_named_and_linked_in_the_order_of_their_gpus(page, busy, submit):
    ids = [
        submit(job(f"worker-{number}") | {"node_labels": {"fabric.dev/node": "h100-2"}})
        for number in range(5)
    ]
    jobs = [busy.system.until(each, "preparing", "running") for each in ids]
    in_order = sorted((each.runs[0].slots[0].devices[0], each.name) for each in jobs)
    lines = visit(page, "fleet").locator("tr[data-key=h100-2] .holder", has=page.get_by_role("link"))
    expect(lines).to_have_text([f"GPU {index}{name} lab" for index, name in in_order])


def test_a_node_is_found_by_its_name_or_by_a_job_on_it(page, busy):
    names = visit(page, "fleet").locator("[data-row]")
    for text, found in (("H100-2", ["h100-2"]), ("resnet", [node_of(busy, busy.running)]), ("nowhere", [])):
        page.get_by_label("Find a node").fill(text)
        expect(names).to_have_text(found)
    expect(page.get_by_label("Find a node")).to_be_focused()

    page.get_by_label("Find", exact=True).fill("h100-3")
    page.keyboard.press("Enter")
    for text in ("Maintenance from", "Reserved for team speech from", "whole GPUs only"):
        expect(page.locator("main")).to_contain_text(text)


@pytest.mark.slow
def test_a_pool_or_a_page_that_has_gone_is_said_to_have(page):
    expect(visit(page, "fleet?offset=500").locator("[data-row]").first).to_have_text("a100-1")
    expect(visit(page, "fleet?pool=old")).to_contain_text("Pool old has no nodes now")
    expect(page.get_by_label("Pool", exact=True)).to_have_value("old")
    page.get_by_label("Pool", exact=True).select_option("All")
    expect(page.locator("[data-row]").first).to_have_text("a100-1")


@pytest.mark.slow
def test_an_operator_takes_a_node_out_of_service_and_brings_it_back(page):
    visit(page, "fleet/h100-3")
    press(page, "Cordon")
    page.get_by_label("Why").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cordoned")

    expect(visit(page, "fleet").locator("[data-key=unavailable]")).to_contain_text("8 cordoned")
    expect(page.locator("tr[data-key=h100-3]")).to_contain_text(HOSTILE)

    visit(page, "fleet/h100-3")
    press(page, "Drain", "Drain it")
    expect(page.get_by_role("heading", level=1)).to_contain_text("drained")
    press(page, "Uncordon")
    expect(page.get_by_role("heading", level=1)).to_contain_text("ready")


@pytest.mark.slow
def test_a_quarantine_is_shown_with_its_evidence_and_can_be_ended(page, busy, submit):
    system, file = busy.system, operators_file()
    machine = {"cpu": 8, "memory": "32Gi", "gpu": {"model": "T4", "count": 1, "memory": "16Gi"}}
    system.client.apply_config(
        file | {"pools": [*file["pools"], {"name": "t4", "nodes": 2, "machine": machine}]}
    )
    wait_until(lambda: sum(node.pool == "t4" for node in system.client.nodes()) == 2, "the new nodes")
    for team in ("lab", "speech", "default"):
        failing = job(team, team, command=f"echo {team}; exit 1", model="T4")
        submit(failing | {"node_labels": {"fabric.dev/node": "t4-1"}})
    blamed = wait_until(
        lambda: next((node for node in system.client.nodes() if node.quarantine), None), "blame"
    )

    visit(page, "fleet").get_by_role("link", name="3 failed runs").click()
    quarantine = page.locator("section[data-key=Quarantined]")
    expect(quarantine).to_contain_text("3 runs have failed here")
    expect(quarantine.locator("td a")).to_have_text([run.job for run in blamed.quarantine.evidence])
    press(page, "End quarantine", "End it")
    expect(quarantine).to_be_hidden()
    system.client.apply_config(file)
