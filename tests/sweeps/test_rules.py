import random

import pytest

from fabric_jobs.simulator.execution import Behaviour
from fabric_schemas.events.jobs import Accepted, Held, Released, Submitted
from fabric_schemas.records import Stage
from tests.support.builders import node, spec
from tests.support.simulation import Scenario, ms


def sweep(scenario, name, behaviours, **fields):
    for number, behaviour in enumerate(behaviours):
        job = f"{name}-{number}"
        scenario.execution.behaviours[job] = behaviour
        scenario.write(Submitted(job=job, team="default", group=name, group_size=len(behaviours)))
        scenario.write(Accepted(job=job, spec=spec(**fields)))
    scenario.settle()


def test_a_sweep_takes_turns_in_order_and_keeps_nobody_else_waiting():
    scenario = Scenario(node(gpus=8))
    sweep(scenario, "s", [Behaviour(ms(f"{n}m")) for n in (1, 5, 1, 1)], gpu=1, max_parallel=2)
    scenario.submit("other", gpu=6)
    assert scenario.running() == {"s-0", "s-1", "other"}
    last = scenario.jobs["s-3"]
    assert last.reason.message == "sweep s runs 2 at a time, and others of it come first"
    assert scenario.advisor.explain(last, scenario.now_ms)[0] == last.reason

    scenario.until("10m")
    assert [scenario.started_ms(f"s-{n}") for n in range(4)] == [0, 0, ms("1m"), ms("2m")]


def test_a_job_with_a_turn_says_what_else_it_lacks_and_gives_the_turn_up_when_held():
    scenario = Scenario(node(gpus=1))
    scenario.submit("other", gpu=1)
    sweep(scenario, "s", [Behaviour(1000)] * 2, gpu=1, max_parallel=1)

    def codes():
        return [scenario.jobs[job].reason.code for job in ("s-0", "s-1")]

    assert codes() == ["no_room", "max_parallel"]
    scenario.tell(Held(job="s-0"))
    assert codes() == ["held", "no_room"]
    scenario.tell(Released(job="s-0"))
    assert codes() == ["no_room", "max_parallel"]


@pytest.mark.parametrize("seed", range(20))
def test_no_sweep_passes_its_limit_or_stalls_through_holds_retries_and_lost_nodes(seed):
    chance, scenario = random.Random(seed), Scenario(node("n1", gpus=4), node("n2", gpus=4))
    most, peaks = chance.randint(1, 6), []
    scenario.observers.append(
        lambda _: peaks.append(sum(len(scenario.state.in_stage[s]) for s in (Stage.HAS_ROOM, Stage.PLACED)))
    )
    behaviours = [
        Behaviour(chance.randint(1, 90) * 1000, exit_code=chance.choice([0, 0, 1])) for _ in range(25)
    ]
    sweep(scenario, "s", behaviours, gpu=1, retries=1, max_parallel=most)
    for _ in range(40):
        job = chance.choice(list(scenario.jobs))
        match chance.randrange(8):
            case 0:
                scenario.lose_node("n1")
                scenario.restore_node("n1")
            case 1:
                scenario.configure({})
            case 2:
                scenario.cancel(job)
            case kind:
                scenario.tell((Held if kind % 2 else Released)(job=job))
        scenario.advance(f"{chance.randint(1, 10)}s")
    for job in scenario.jobs:
        scenario.tell(Released(job=job))
    scenario.advance("1d")
    assert max(peaks) == most
    assert not scenario.state.jobs


@pytest.mark.parametrize(
    ("when", "exit_code", "outcome", "code", "ends"),
    [
        (None, 1, "failed", "dependency_failed", "1m"),
        ("success", 1, "failed", "dependency_failed", "5m"),
        ("success", 0, "succeeded", None, "6m"),
        ("failure", 1, "succeeded", None, "6m"),
        ("failure", 0, "cancelled", "not_needed", "5m"),
        ("any", 1, "succeeded", None, "6m"),
        ("any", 0, "succeeded", None, "6m"),
    ],
)
def test_when_says_which_ends_will_do(when, exit_code, outcome, code, ends):
    scenario = Scenario(node())
    scenario.submit("quick", runtime="1m", exit_code=exit_code)
    scenario.submit("slow", runtime="5m")
    job = scenario.submit("later", runtime="1m", after=("quick", "slow"), when=when)
    assert job.reason.message.endswith("to end" if when in ("failure", "any") else "to succeed")
    scenario.until("1h")
    assert (job.outcome, job.reason and job.reason.code, job.since_ms) == (outcome, code, ms(ends))
