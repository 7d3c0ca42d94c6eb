"""A running job that is given more time."""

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
