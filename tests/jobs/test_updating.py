"""A job that is changed while it waits, or given more time while it runs."""

import pytest

from tests.support.jobs import printed


@pytest.mark.slow
def test_a_run_goes_on_to_its_new_timeout(system):
    job = system.submit({"command": "sleep 11; echo still here; sleep 600", "timeout": "10s", "replicas": 2})
    system.until(job, "running")
    system.client.update(job, {"timeout": "15s"})

    ended = system.until(job)
    assert (ended.code, len(ended.runs)) == ("timeout", 1)
    assert "timeout of 15s" in ended.message
    assert [printed(system, job, replica=replica) for replica in (0, 1)] == ["still here\n"] * 2


@pytest.mark.slow
def test_a_job_that_waits_for_another_runs_as_updated(system):
    first = system.submit({"command": "sleep 600"})
    second = system.submit({"command": "true", "after": first, "when": "any", "resources": {"gpu": 1}})
    before = system.until(second, "queued").spec
    system.client.update(second, {"resources": {"gpu": 2}})
    system.client.cancel(first)

    ended = system.until(second)
    assert (ended.phase, ended.runs[0].slots[0].gpu_milli) == ("succeeded", 2000)
    assert ended.spec.claim == system.client.check({"command": "true", "resources": {"gpu": 2}}).spec.claim
    assert ended.spec.model_copy(update={"claim": before.claim}) == before
