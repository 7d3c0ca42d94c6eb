"""What a job's page shows."""

import json
import re

import pytest
from playwright.sync_api import expect

from fabric_schemas.claim import Claim
from fabric_schemas.spec import Role, WorkloadRef
from fabric_schemas.workload import Adoption
from tests.support.web import HOSTILE, adopt, job, press, row, visit, waiting


def test_waiting_job(page, busy):
    visit(page, f"jobs/{busy.limited}")
    why = page.get_by_label("Why")
    expect(why).to_contain_text(f"frees when {busy.running} ends")
    expect(why).to_contain_text("Nothing is metered")
    page.get_by_text("What this means").click()
    expect(why.get_by_text("Nobody has to act")).to_be_visible()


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_log_of_a_failed_gang_opens_on_the_replica_that_failed(page, submit):
    command = "if [ $RANK = 1 ]; then sleep 1; echo out of luck; exit 3; fi; echo all well; sleep 600"
    gang = submit(job("gang", command=command, replicas=2, never_retry_on=[3]), "failed")
    visit(page, f"jobs/{gang}")
    expect(page.get_by_label("Output")).to_have_text("out of luck")
    page.get_by_label("Replica", exact=True).select_option("0")
    expect(page.get_by_label("Output")).to_have_text("all well")


@pytest.mark.slow
def test_the_replicas_of_a_gang_are_named_by_their_roles(page, submit):
    roles = {"head": {"resources": {"cpu": 1}}, "worker": {"replicas": 2, "resources": {"gpu": "H100:1"}}}
    gang = submit({"team": "lab", "command": "echo $FABRIC_ROLE; sleep 600", "roles": roles}, "running")
    main = visit(page, f"jobs/{gang}")
    for text in ("head on ", "worker on h100-", "worker: 2 replicas, each with 1 GPU"):
        expect(main).to_contain_text(text)
    page.get_by_label("Replica", exact=True).select_option("2 (worker)")
    expect(page.get_by_label("Output")).to_have_text("worker")


@pytest.mark.slow
def test_a_workload_is_named_and_offers_only_what_can_be_done_to_it(page, busy):
    ref = WorkloadRef(kind="RayJob", namespace="fabric-vision", name="tune", entry="tune", key="tune/1")
    claim = Claim(gpu_milli=1000, cpu_milli=1000, memory_bytes=2**30)
    adoption = Adoption(workload=ref, roles=[Role(name="worker", replicas=2, claim=claim)], endless=True)
    main = visit(page, f"jobs/{adopt(busy.system, 'vision', adoption)}")
    for text in ("RayJob fabric-vision/tune", "2 replicas, each with 1 GPU", "no timeout", "kubectl logs"):
        expect(main).to_contain_text(text)
    expect(main.get_by_role("button")).to_have_text(["Priority", "Hold", "Cancel"])
    press(page, "Cancel", "Cancel the job")
    expect(main.get_by_role("heading", level=1)).to_contain_text("cancelled")
    expect(main.get_by_role("button")).to_have_count(0)


def test_a_runs_use_is_drawn_against_what_it_asked_for(page, busy):
    use = visit(page, f"jobs/{busy.running}").locator("section[data-key=Use]")
    expect(use.locator("[data-key=cpu]")).to_contain_text("asked 8 cores")
    expect(use.locator("[data-key=memory]")).to_contain_text(
        re.compile(r"asked 32Gi.*Peak [\d.]+[KM]i, 0% of")
    )
    expect(use).to_contain_text("Its GPUs have given no sample")


@pytest.mark.slow
def test_a_run_that_has_ended_keeps_its_charts_and_gets_advice(page, submit):
    grow = (
        "import time\nkept = []\nfor _ in range(12):\n    kept.append(b'x' * 10 * 2**20)\n    time.sleep(3)"
    )
    modest = job("modest", command=["python3", "-c", grow]) | {"resources": {"cpu": 2, "memory": "1Gi"}}
    use = visit(page, f"jobs/{submit(modest, 'succeeded')}").locator("[data-key=Use]")
    expect(use.locator("[data-key=memory]")).to_contain_text(re.compile(r"Peak 1[23]\d.*Mi, 1[234]% of"))
    expect(use.locator(".advice")).to_contain_text("Ask for cpu: 1")
    expect(use.get_by_role("img")).to_have_count(2)


@pytest.mark.slow
def test_the_files_of_a_running_job_are_listed_and_saved(page, submit):
    command = f"cd $FABRIC_OUTPUT_DIR; mkdir plots; echo half > 'plots/{HOSTILE}'; echo ready; sleep 600"
    files = visit(page, f"jobs/{submit(job('plotting', command=command))}").locator("[data-key=Files]")
    expect(page.get_by_label("Output")).to_have_text("ready")
    files.get_by_role("link", name="outputs so far").click()
    files.get_by_role("link", name="plots/").click()
    with page.expect_download() as saved:
        press(page, HOSTILE)
    assert saved.value.path().read_text() == "half\n"
    files.get_by_role("link", name="top").click()
    expect(files.get_by_role("link", name="checkpoint/")).to_be_visible()


@pytest.mark.slow
def test_a_past_wait_names_who_held_the_gpus(page, busy, submit):
    waited = submit(waiting("waited"), "queued")
    expect(visit(page, f"jobs/{waited}").get_by_label("Why")).to_contain_text("Queued for 2s")
    busy.system.client.cancel(waited)
    page.get_by_role("link", name="Who held the GPUs?").click()
    expect(page.locator(".holders")).to_contain_text(f"{busy.running} of team vision held 4 GPUs")
