"""The statuses that a real kubelet wrote, from a pod's creation to its end. `make kubelet` records them."""

import json
from pathlib import Path

import pytest

from fabric_jobs.executor.kubernetes import verdicts
from fabric_jobs.executor.kubernetes.status import PodStatus, Step
from tests.support.builders import spec


def recorded(name):
    [(pod, history)] = json.loads(
        Path(__file__).with_name("recorded").joinpath(f"{name}.json").read_text()
    ).items()
    return [PodStatus(each | {"metadata": each["metadata"] | {"name": pod}}, "guest") for each in history]


def test_a_pod_with_a_setup_takes_each_step_in_turn_and_succeeds_once_its_outputs_have_left():
    history = recorded("setup")
    assert [each.step for each in history] == sorted(each.step for each in history)
    assert {each.step for each in history} == set(Step)
    assert not any(verdicts.trouble(each, spec(), 0) or each.obstacle for each in history)
    assert [verdicts.has_succeeded(each) for each in history] == [
        bool(each.ended("collect")) for each in history
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("failure", ("failed", "exit_code")),
        ("timeout", ("failed", "timeout")),
        ("out_of_memory", ("failed", "out_of_memory")),
        ("evicted", ("failed", "out_of_scratch")),
        ("deleted_at_start", ("lost", "pod_deleted")),
    ],
)
def test_the_verdict_is_the_same_whichever_status_the_executor_first_sees(name, expected):
    found = [verdicts.trouble(each, spec(), 0) for each in recorded(name)]
    assert found[-1]
    assert {(verdict.ending, verdict.reason.code) for verdict in found if verdict} == {expected}
