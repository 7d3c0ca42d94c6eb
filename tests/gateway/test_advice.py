"""The gateway beside an admission that is of another release, silent or absent."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest

from fabric_jobs.gateway import advice
from fabric_jobs.state import State
from tests.gateway.fleet import CONFIG, job, waiting
from tests.support.releases import FIRST_RELEASE, THIS_RELEASE, changed_copy, released
from tests.support.system import System
from tests.support.waiting import wait_until

LATEST_FIRST = {
    "fabric_jobs/policy/order.py": [
        ("return job.arrival_ms\n", "return -job.arrival_ms\n"),
        ("setback_ms - age_ms", "setback_ms + age_ms"),
    ],
    "fabric_jobs/advice/description.py": [
        ('"learnt": f"Otherwise jobs go by their turn', '"learnt": f"The latest job goes first')
    ],
}


@pytest.fixture(scope="module")
def queued(tmp_path_factory):
    """With no placement, an admitted job holds its team's quota for good. Three wait behind it."""
    services = ("gateway", "preflight", "admission", "executor")
    with System(tmp_path_factory.mktemp("advice"), CONFIG, services=services) as system:
        system.until(system.submit(job(gpu=2)), "admitted")
        system.jobs = [waiting(system, timeout=timeout) for timeout in ("8h", "10m", "10m")]
        yield system


@pytest.fixture
def system(queued):
    admission = queued.part("admission")
    if admission.release != THIS_RELEASE:
        admission.use(THIS_RELEASE)
    if not admission.alive():
        admission.start()
    wait_until(lambda: queued.client.why(queued.jobs[0]).estimate, "admission's answer")
    return queued


def get(system, path, **query):
    headers = {"Authorization": f"Bearer {system.token}"}
    answer = httpx.get(f"{system.url}/v1/{path}", params=query, headers=headers, trust_env=False)
    return answer.raise_for_status().json()


def order(system, **query):
    return [(row["position"], system.jobs.index(row["id"])) for row in get(system, "queue", **query)["items"]]


def assert_answers_from_the_log(system, cause):
    page = get(system, "queue")
    assert (page["order"], page["total"], cause in page["note"]) == ("submission", 3, True)
    assert {(row["code"], row["estimate"]) for row in page["items"]} == {("team_at_limit", None)}
    assert order(system) == [(1, 0), (2, 1), (3, 2)]
    assert order(system, offset=1, limit=1, team="vision") == [(2, 1)]

    policy = system.client.policy()
    assert (policy.rules, cause in policy.note) == ((), True)
    assert {team.name: team.gpus_held for team in policy.teams}["vision"] == 2

    check = system.client.check(job(gpu=1))
    assert (check.ok, check.estimate, cause in check.no_estimate) == (True, None, True)
    assert "cannot be foreseen" in check.waits_for


def test_beside_a_silent_admission_the_queue_is_in_order_of_submission(system):
    system.part("admission").pause()
    try:
        page = get(system, "queue")
    finally:
        system.part("admission").resume()
    assert (page["order"], "does not answer in time" in page["note"]) == ("submission", True)


async def test_a_silent_admission_costs_one_wait_and_not_one_for_each_caller(monkeypatch):
    asked = []

    async def never_answer(_service, name, *_):
        asked.append(name)
        await asyncio.Future()

    monkeypatch.setattr(advice, "_PATIENCE_S", 0.01)
    monkeypatch.setattr(advice, "_RESPITE_S", 600)
    asker = advice.Advice(SimpleNamespace(state=State(), ask=never_answer))
    answers = [await asker.policy(), await asker.why("job")]
    assert {answer.unavailable for answer in answers} == {"admission does not answer in time"}
    assert asked == ["policy"]


def test_the_answers_are_those_of_the_policy_that_admission_runs(system, tmp_path):
    assert order(system) == [(1, 1), (2, 2), (3, 0)]
    assert [system.client.why(each).ahead for each in system.jobs] == [2, 0, 1]

    system.part("admission").use(changed_copy(tmp_path, LATEST_FIRST))
    wait_until(lambda: system.client.why(system.jobs[0]).estimate, "the other admission")

    assert order(system) == [(1, 2), (2, 1), (3, 0)]
    assert [system.client.why(each).ahead for each in system.jobs] == [2, 1, 0]
    assert system.client.check(job(gpu=1, timeout="10m")).ahead == 0
    assert any("The latest job goes first" in rule.text for rule in system.client.policy().rules)


def test_beside_the_first_release_why_gives_the_recorded_reason(system):
    system.part("admission").use(released(FIRST_RELEASE))
    wait_until(lambda: "older release" in (system.client.why(system.jobs[0]).no_estimate or ""), "its lease")

    why = system.client.why(system.jobs[0])
    assert (why.code, why.estimate, why.ahead) == ("team_at_limit", None, None)
    assert why.message == system.client.job(system.jobs[0]).message
    assert_answers_from_the_log(system, "older release")


def test_without_admission_every_question_still_has_an_answer(system):
    system.part("admission").stop()
    wait_until(lambda: system.client.why(system.jobs[0]).code == "service_down", "the outage to show")

    why = system.client.why(system.jobs[0])
    assert (why.layer, why.no_estimate) == ("admission", "nobody can say how long the outage will last")
    assert why.notes[-1] == f"before that: {system.client.job(system.jobs[0]).message}"
    assert_answers_from_the_log(system, "admission is not running")
    assert "Note: the rules and any shortfalls are left out" in system.fabctl("policy").stdout

    system.client.hold(system.jobs[0])
    assert "it is held" in system.client.why(system.jobs[0]).no_estimate
    system.client.release(system.jobs[0])
