"""An exception in each stage, for one job."""

import re
from pathlib import Path

import httpx
import pytest

from fabric_jobs.client import RefusedError
from fabric_jobs.runtime import job_faults
from tests.support.builders import Log
from tests.support.system import System
from tests.support.waiting import wait_until

CONFIG = {
    "pools": [
        {"name": "fixed", "nodes": 1, "machine": {"cpu": 16, "memory": "64Gi"}},
        *({"name": name, "grow": {"types": ["large"], "max": 4}} for name in ("bought", "spare")),
    ],
    "cloud": {
        "provider": "simulated",
        "simulated": {"boot": "1s"},
        "catalogue": [{"name": "large", "cpu": 64, "memory": "256Gi", "usd_per_hour": 1}],
    },
}
FAULTS = {
    "preflight": {"checking": "preflight.service:Preflight._examine"},
    "admission": {
        "admitting": "policy.cycle:AdmissionCycle._visit",
        "explaining": "advice.advisor:Advisor.explain",
    },
    "placement": {"placing": "placement.rules:_run"},
    "provisioner": {"buying": "provisioner.choosing:Choice.need_of"},
    "executor": {
        "starting": "executor.local.backend:order_for",
        "ending": "executor.local.backend:exit_of",
        "clearing": "executor.local.backend:LocalBackend.forget",
    },
    "publisher": {"publishing": "publisher.service:_publication"},
    "gateway": {"showing": "gateway.core:job_view"},
}
WAITING = {
    "checking": "preflight",
    "admitting": "admission",
    "placing": "placement",
    "buying": "provisioner",
    "publishing": "publisher",
}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    env = {
        service: {
            "PYTHONPATH": Path(__file__).with_name("injection"),
            "FAULTS": " ".join(f"{name}=fabric_jobs.{place}" for name, place in faults.items()),
        }
        for service, faults in FAULTS.items()
    }
    with System(tmp_path_factory.mktemp("faults"), CONFIG, env=env) as system:
        system.jobs = {name: submit(system, name) for name in (*WAITING, "starting", "ending", "clearing")}
        yield system


def submit(system, name, **fields):
    pools = ["bought" if name == "buying" else "fixed"]
    command = 'echo kept > "$FABRIC_OUTPUT_DIR/result"'
    return system.submit({"name": name, "command": command, "pools": pools, **fields})


def faults_counted(system, service):
    return float(
        re.search(r"^fabric_job_faults_total (.*)", httpx.get(system.part(service).metrics_url).text, re.M)[1]
    )


def explained(system, job):
    why = system.client.why(job)
    return why.code == "internal_error" and why


@pytest.mark.parametrize(("stage", "service"), WAITING.items())
def test_the_job_waits_with_the_reason_and_the_others_finish(system, stage, service):
    why = wait_until(lambda: explained(system, system.jobs[stage]), "its reason")

    assert (why.layer, why.reason.error, why.reason.tries, why.metered) == (
        service,
        "ZeroDivisionError",
        1,
        False,
    )
    assert faults_counted(system, service) == 1
    assert (
        system.until(submit(system, "healthy", pools=["spare" if stage == "buying" else "fixed"])).phase
        == "succeeded"
    )


def test_a_run_fails_with_the_reason_and_keeps_what_it_made(system):
    for stage in ("starting", "ending"):
        job = system.until(system.jobs[stage])
        assert (job.phase, job.code, len(job.runs)) == ("failed", "internal_error", 1)
    assert [file.path for file in system.client.manifest(job.id).partial] == ["partial/run-1/result"]

    assert system.until(system.jobs["clearing"]).phase == "succeeded"
    wait_until(
        lambda: f'"job":"{system.jobs["clearing"]}","event":"job_fault"' in system.part("executor").log()
    )


def test_a_job_that_cannot_be_shown_or_foretold_spoils_no_list(system):
    hidden, unforeseen = (
        submit(system, name, after=system.jobs["admitting"]) for name in ("showing", "explaining")
    )
    system.until(unforeseen, "queued")

    assert "internal error" in system.client.why(unforeseen).no_estimate
    with pytest.raises(RefusedError, match="gateway service met an internal error"):
        system.client.job(hidden)
    codes = {job.id: job.code for job in system.client.all_jobs()}
    assert codes[hidden] == "internal_error" != codes[unforeseen]


def test_a_restart_does_not_meet_them_again_and_each_can_be_cancelled(system):
    for stage in WAITING:
        wait_until(lambda stage=stage: explained(system, system.jobs[stage]), "its reason")
    parts = [system.part(service) for service in WAITING.values()]
    for part in parts:
        part.stop()
        part.start(wait=False)

    assert system.until(submit(system, "healthy")).phase == "succeeded"
    for part in parts:
        part.wait_ready()
    assert [faults_counted(system, service) for service in WAITING.values()] == [0] * len(WAITING)
    for stage in WAITING:
        system.client.cancel(system.jobs[stage])
        assert system.until(system.jobs[stage]).phase == "cancelled"


def test_each_try_waits_twice_as_long_up_to_an_hour():
    job, minutes = Log().queue("job"), []
    for _ in range(8):
        job.notes = (job_faults.suspension("admission", job, ValueError(), now_ms=0),)
        minutes.append(job_faults.suspended_until_ms(job, "admission") / 60_000)
    assert minutes == [1, 2, 4, 8, 16, 32, 60, 60]
