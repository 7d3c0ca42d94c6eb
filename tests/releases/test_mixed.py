"""A really changed copy of a service, beside the others."""

import json
import os

import httpx
import pytest

from fabric_jobs.client import RefusedError
from fabric_jobs.local.programs import tools_folder
from fabric_jobs.operations.nats_config import SERVICES
from tests.releases import changes
from tests.support.releases import THIS_RELEASE, changed_copy
from tests.support.system import System
from tests.support.up import Up
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

POOL = {"name": "small", "nodes": 1, "machine": {"cpu": 4, "memory": "1Gi"}}
CONFIG = {"pools": [POOL]}
WHOLE_NODE = {"resources": {"cpu": 1, "memory": "1Gi"}}


@pytest.fixture
def system(tmp_path):
    with System(tmp_path / "fabric", CONFIG) as system:
        arbiter_is_in(system, "provisioner")
        yield system


def arbiter_is_in(system, service):
    def is_there():
        return 'fabric_active{component="arbiter"} 1' in httpx.get(system.part(service).metrics_url).text

    wait_until(is_there, f"the arbiter in the {service}")


def swap(system, release, *names, wait=True):
    parts = [system.part(name) for name in names]
    for part in parts:
        part.use(release, wait=False)
    for part in parts if wait else ():
        part.wait_ready()


def why_not_ready(system, name):
    def said():
        try:
            answer = httpx.get(system.part(name).metrics_url.replace("metrics", "readyz"))
        except httpx.TransportError:
            return None
        return answer.status_code == 503 and "Upgrade" in answer.text and answer.text

    return wait_until(said, f"the {name} to say why it is not ready")


def doctor(system):
    checks = system.doctor()
    return "\n".join(f"{each['status']} {each['check']}: {each['message']}" for each in checks)


def past(system, *jobs):
    client = system.client
    return [(client.timeline(job), client.job(job).runs) for job in jobs], client.usage(by="job")


def test_an_event_that_only_some_know_splits_nobodys_view(system, tmp_path):
    newer = changed_copy(tmp_path / "newer", changes.NEW_CANCELLING_EVENT)
    gate = tmp_path / "gate"
    blocker = system.submit(
        {"command": ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.1; done"], **WHOLE_NODE}
    )
    system.until(blocker, "running")
    runs, dropped = (system.submit({"command": ["true"], **WHOLE_NODE}) for _ in range(2))
    system.until(dropped, "queued")

    # The arbiter does not know it, so it has no effect, and the gateway does not claim one.
    swap(system, newer, "gateway")
    assert system.client.cancel(runs).phase == "queued"
    assert "warning set aside: 1 message(s)" in doctor(system)

    # Now it takes effect. Those who keep the queue and do not know it stop, and the others go on.
    swap(system, newer, "provisioner")
    arbiter_is_in(system, "provisioner")
    assert system.client.cancel(dropped).phase == "cancelled"
    for name in ("admission", "publisher"):
        assert "is a job.dropped, which this release does not know" in why_not_ready(system, name)
    assert "failed admission: on " in doctor(system)

    swap(system, newer, "preflight", "admission", "placement", "executor", "publisher")
    gate.touch()
    assert system.until(runs).phase == "succeeded"
    assert system.client.job(dropped).runs == ()
    assert {row.job for row in system.client.usage(by="job")} == {blocker, runs}


def test_changed_rules_leave_the_past_alone_and_the_doctor_sees_a_view_that_differs(system, tmp_path):
    newer = changed_copy(tmp_path / "newer", changes.CARELESS_RULES)
    failed = system.run({"command": ["sh", "-c", "exit 75"]}).id
    filled = system.run({"command": ["true"], **WHOLE_NODE}).id
    before = past(system, failed, filled)
    assert "ok views: 7 of 7" in doctor(system)

    swap(system, newer, "admission")
    assert "differs from the others on what is free" in next(
        line for line in doctor(system).splitlines() if line.startswith("failed views: the admission")
    )
    swap(system, newer, *(name for name in SERVICES if name != "admission"))
    later = system.run({"command": ["true"], "resources": {"cpu": 1, "memory": "100Mi"}})
    assert later.phase == "succeeded"
    timelines, usage = past(system, failed, filled)
    assert (timelines, [row for row in usage if row.job != later.id]) == before
    assert [system.client.job(job).phase for job in (failed, filled)] == ["failed", "succeeded"]


def test_new_rules_wait_for_the_operator_and_until_then_can_be_rolled_back(system, tmp_path):
    newer, client = changed_copy(tmp_path / "newer", changes.NEXT_RULES), system.client
    job = {"command": ["sh", "-c", "exit 75"]}
    swap(system, newer, "provisioner", "gateway")
    arbiter_is_in(system, "provisioner")
    earlier = system.run(job)
    assert len(earlier.runs) == 1
    with pytest.raises(RefusedError, match="Version 3 of the rules is unknown to preflight"):
        client.upgrade(finish=True)
    assert "warning rules: version 2 is in force, and version 3 is unknown to preflight" in doctor(system)

    swap(system, THIS_RELEASE, "provisioner")
    assert len(system.run(job).runs) == 1

    swap(system, newer, *(name for name in SERVICES if name != "gateway"))
    wait_until(lambda: sum(each.leads for each in client.upgrade().instances) == 6, "new leaders")
    assert "Version 3 of the rules is in force" in system.fabctl("upgrade", "--finish").stdout
    assert len(system.run(job).runs) == 2
    assert client.job(earlier.id).runs == earlier.runs

    swap(system, THIS_RELEASE, "executor", wait=False)
    assert "version 3 of the rules is in force" in why_not_ready(system, "executor")


def test_a_new_setting_waits_for_the_end_of_the_upgrade(tmp_path):
    capped = {"teams": {"default": {"max_queued": 5}}}
    with System(
        tmp_path, {}, env={"gateway": {"FABRIC_NEWEST_RULES": False}}, services=["gateway"]
    ) as system:
        client = system.client
        system.config_file.write_text(json.dumps(capped))
        refused = system.fabctl("config", "apply", system.config_file, expect=None)
        assert "teams.default.max_queued cannot be used while version 1" in " ".join(refused.stderr.split())

        system.part("gateway").restart()
        assert client.config().config == {}
        client.upgrade(finish=True)
        assert client.config().config == capped


def test_fabctl_up_finishes_an_upgrade_by_itself(tmp_path):
    newer = changed_copy(tmp_path / "newer", changes.NEXT_RULES)
    env = os.environ | {"PYTHONPATH": newer.python_path, "FABRIC_TOOLS": str(tools_folder())}
    with Up(tmp_path, tmp_path / "state", env=env) as up:
        assert up.fabctl("upgrade", "--json").json()["rules_in_force"] == 3


def test_a_new_ending_is_never_skipped(system, tmp_path):
    newer = changed_copy(tmp_path / "newer", changes.NEW_VALUES)
    swap(system, newer, "executor")
    job = system.submit({"command": ["true"], **WHOLE_NODE})
    for name in ("admission", "gateway"):
        assert "not 'evicted'" in why_not_ready(system, name)

    swap(system, newer, *(name for name in SERVICES if name != "executor"))
    wait_until(
        lambda: httpx.get(f"{system.url}/v1/jobs/{job}", headers=_as(system)).json()["phase"] == "succeeded"
    )


def test_a_new_provider_loses_no_configuration(system, tmp_path):
    newer = changed_copy(tmp_path / "newer", changes.NEW_VALUES)
    swap(system, newer, "gateway")
    config = CONFIG | {"teams": {"added": {}}, "cloud": {"provider": "nimbus"}}
    assert httpx.put(f"{system.url}/v1/config", json=config, headers=_as(system), timeout=60).is_success
    for name in ("admission", "executor"):
        assert "not 'nimbus'" in why_not_ready(system, name)

    swap(system, newer, *(name for name in SERVICES if name != "gateway"))
    assert system.run({"command": ["true"], "team": "added"}).phase == "succeeded"


def _as(system):
    return {"Authorization": f"Bearer {system.token}"}
