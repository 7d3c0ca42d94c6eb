"""A node that fails everything, under real processes."""

import re

import httpx
import pytest

from tests.support.system import System
from tests.support.waiting import wait_until

CONFIG = {"pools": [{"name": "cpu", "nodes": 3, "machine": {"cpu": 4, "memory": "16Gi"}}]}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("health"), CONFIG) as system:
        system.bad = wait_until(system.client.nodes)[0].name
        system.command = f'[ "$FABRIC_NODE" != {system.bad} ] && sleep 1'
        yield system


def test_a_sweep_gets_past_it_and_everybody_is_told(system):
    client = system.client
    first = system.run({"command": system.command})
    sweep = client.submit({"command": system.command, "retries": 1, "sweep": {"n": list(range(24))}})
    jobs = [system.until(job) for job in sweep.jobs]

    assert {job.phase for job in jobs} == {"succeeded"}
    assert sum(run.slots[0].node == system.bad for job in jobs for run in job.runs) <= 12
    shown = " ".join(system.fabctl("nodes", system.bad).stdout.split())
    assert "quarantined" in shown
    assert first.id in shown
    metrics = httpx.get(system.part("placement").metrics_url).text
    assert re.search(r'^fabric_nodes_quarantined{cause="failures",pool="cpu"} 1', metrics, re.M)

    # It had no retry, and had ended before anything was known.
    (again,) = wait_until(lambda: [job for job in client.all_jobs() if job.rerun_of == first.id])
    assert (first.phase, system.until(again.id).phase) == ("failed", "succeeded")

    (team,) = client.goodput()
    assert team.trained >= 20
    assert team.redone > 0
    assert 0 < team.goodput < 1
    assert system.fabctl("goodput", first.id, "--json").json()[0]["trained"] == 0
    assert "redone" in system.fabctl("goodput", "--by", "job").stdout.lower()

    system.fabctl("uncordon", system.bad)
    assert client.nodes(node=system.bad)[0].status == "ready"
