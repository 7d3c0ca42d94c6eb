"""Placement with the other services' rules, on the virtual clock."""

import pytest

from fabric_jobs.gateway.fleet import node_views
from fabric_jobs.placement.fences import taken_as_fenced
from fabric_schemas.events.nodes import NodeCordoned, NodeRemoved, NodeReported, NodeUncordoned
from fabric_schemas.events.runs import ActivityChanged, Exited
from fabric_schemas.records import Phase
from tests.support.builders import node
from tests.support.simulation import Scenario, ms


def fenced(*nodes, config=None):
    scenario = Scenario(config=config)
    for each in nodes:
        for event in taken_as_fenced(each):
            scenario.tell(event)
    return scenario


def view(scenario, name="n1"):
    return node_views(scenario.state, [scenario.state.ledger.nodes[name]], scenario.now_ms)[0]


def test_k4a_a_job_that_fits_no_node_says_so_and_holds_nothing_against_one_that_does():
    fleet = Scenario(
        node("n1", gpus=4), node("n2", gpus=4), config={"teams": {"vision": {"limit": {"gpu": 8}}}}
    )
    for job in ("a", "b"):
        fleet.submit(job, "vision", gpu=3, timeout="2h")
    pair = fleet.submit("pair", "vision", gpu=2)
    fleet.submit("single", "vision", gpu=1, timeout="30m")

    assert fleet.running() == {"a", "b", "single"}
    fleet.until("1h")
    assert "2 GPUs are free, but no node has more than 1" in pair.reason.message
    assert (pair.phase, pair.runs) == (Phase.QUEUED, ())


def test_k5a_a_gang_that_loses_a_node_restarts_whole_and_keeps_its_age():
    fleet = Scenario(node("n1", gpus=4), node("n2", gpus=4))
    gang = fleet.submit("gang", gpu=4, replicas=2, retries=1, timeout="4h")
    fleet.until("10m")
    for job in ("newer", "newest"):
        fleet.submit(job, gpu=4, timeout="4h")
    fleet.until("20m")

    fleet.lose_node("n2")
    assert gang.phase is Phase.QUEUED
    assert "gang" not in fleet.state.ledger.holdings
    fleet.until("25m")
    fleet.restore_node("n2")
    fleet.run()

    assert gang.outcome == "succeeded"
    assert [set(run.nodes) for run in gang.runs] == [{"n1", "n2"}] * 2
    assert fleet.started_ms("gang", run=2) <= ms("4h20m")
    assert fleet.started_ms("newest") == gang.run.ended_ms


def test_two_gangs_never_hold_half_each():
    fleet = Scenario(*(node(f"n{index}", gpus=8) for index in range(4)))
    for index in range(4):
        fleet.submit(f"single{index}", gpu=8, timeout=f"{index + 1}h")
    gangs = [fleet.submit(job, gpu=8, replicas=3) for job in ("a", "b")]
    fleet.run()
    assert [(len(gang.runs), gang.run.placed_ms) for gang in gangs] == [(1, ms("3h")), (1, ms("4h"))]


def test_the_next_run_avoids_the_node_that_broke_the_last():
    fleet = Scenario(*(node(f"n{index}", gpus=8) for index in (1, 2, 3)))
    gang = fleet.submit("gang", gpu=8, replicas=2)
    fleet.tell(Exited(job="gang", run=1, ending="lost", bad_nodes=("n1",)))
    assert gang.phase is Phase.QUEUED
    fleet.advance("1m")
    assert [run.nodes for run in gang.runs] == [("n1", "n2"), ("n2", "n3")]


def test_k10a_a_slice_says_whether_it_is_enforced():
    shared, bare = fenced(node(gpus=1)), Scenario(node(gpus=1))
    for fleet in (shared, bare):
        fleet.submit("a", gpu=0.25), fleet.submit("b", gpu=0.25)

    assert (shared.running(), bare.running()) == ({"a", "b"}, {"a"})
    assert (
        shared.jobs["a"].notes[0].message
        == "its slice is 0.25 of a GPU (20Gi), enforced by a fence that has been probed"
    )
    assert bare.jobs["a"].notes[0].message == (
        "its slice of 0.25 is not enforced, since n1 has no verified fence: "
        "it has a whole GPU to itself, metered as 0.25"
    )


def test_k10b_whole_cards_are_never_made_of_slices():
    fleet = fenced(node(gpus=2), config={"pools": [{"name": "a100", "slices": {"min": 0.25, "step": 0.25}}]})
    fleet.submit("first", gpu=0.25, timeout="2h")
    pair = fleet.submit("pair", gpu=2)
    second = fleet.submit("second", gpu=0.25, timeout="30m")

    assert (pair.runs, second.run.slots[0].devices) == ((), (0,))
    assert [(gpu.state, gpu.free_milli) for gpu in view(fleet).gpus] == [("held", 500), ("reserved", 1000)]
    fleet.run()
    assert (pair.run.placed_ms, pair.run.slots[0].devices, pair.run.slots[0].device_milli) == (
        ms("2h"),
        (0, 1),
        1000,
    )


@pytest.mark.parametrize(
    ("build", "meter", "milli"), [(fenced, "whole", 250), (Scenario, "slice", 250), (Scenario, "whole", 1000)]
)
def test_the_meter_counts_the_rounded_slice_unless_the_operator_says_otherwise(build, meter, milli):
    slices = {"min": 0.25, "meter_unfenced": meter}
    job = build(node(gpus=1), config={"pools": [{"name": "a100", "slices": slices}]}).submit("a", gpu=0.1)
    assert job.run.metered_gpu_milli == milli
    assert ("rounded up from 0.1" in job.notes[0].message) == (build is fenced)


def test_quota_counts_slices():
    fleet = fenced(node(gpus=2), config={"teams": {"vision": {"limit": {"gpu": 0.5}}}})
    for job in "abc":
        fleet.submit(job, "vision", gpu=0.25)
    assert fleet.running() == {"a", "b"}


def test_a_cordon_lets_runs_finish_and_outlasts_the_nodes_absence():
    fleet = Scenario(node(gpus=2))
    running = fleet.submit("running", gpu=1)
    fleet.tell(NodeCordoned(name="n1"))
    waiting = fleet.submit("waiting", gpu=1)
    fleet.until("2h")
    fleet.tell(NodeRemoved(name="n1")), fleet.tell(NodeReported(node=node(gpus=2)))
    assert (running.outcome, view(fleet).status) == ("succeeded", "cordoned")
    assert "1 is cordoned" in waiting.reason.message

    fleet.tell(NodeUncordoned(name="n1"))
    assert fleet.running() == {"waiting"}


def with_bad_card(whole, index):
    gpus = list(whole.gpus)
    gpus[index] = gpus[index].model_copy(update={"healthy": False})
    return whole.model_copy(update={"gpus": tuple(gpus)})


@pytest.mark.parametrize(
    ("event", "code", "neighbour_runs"),
    [
        (NodeCordoned(name="n1", drain=True, note="new fans"), "node_drained", 2),
        (NodeReported(node=with_bad_card(node(gpus=2), 0)), "device_unhealthy", 1),
        (NodeRemoved(name="n1"), "node_lost", 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_trouble_on_a_node_requeues_its_runs_without_spending_a_retry(event, code, neighbour_runs):
    fleet = Scenario(node(gpus=2))
    job, neighbour = fleet.submit("job", gpu=1, stop="10s"), fleet.submit("neighbour", gpu=1)
    fleet.tell(NodeReported(node=node("n2", gpus=2)))
    fleet.tell(event)
    fleet.run()

    first = job.runs[0]
    assert (first.stop or first.exit).reason.code == code
    assert (job.outcome, job.run.nodes, len(neighbour.runs)) == ("succeeded", ("n2",), neighbour_runs)


def teach(fleet, times=16, **request):
    for index in range(times):
        fleet.submit(f"past-{len(fleet.jobs)}-{index}", runtime="1s", **request)
    fleet.run()


@pytest.mark.parametrize(("usual_cpu", "expected"), [(1, "tight"), (8, "roomy")])
def test_where_a_job_goes_depends_on_the_requests_seen_so_far(usual_cpu, expected):
    fleet = Scenario(node("tight", gpus=2, cpu=16), node("roomy", gpus=4, cpu=64))
    teach(fleet, gpu=1, cpu=usual_cpu)
    fleet.restart("placement")
    assert fleet.submit("hungry", gpu=1, cpu=12).run.nodes == (expected,)


def test_slices_leave_remnants_that_the_usual_slice_can_use():
    fleet = fenced(node(gpus=2))
    teach(fleet, gpu=0.6)
    # Best fit would put the first two on one card, and leave no room for the last.
    for job, gpu in {"a": 0.3, "b": 0.3, "c": 0.6, "d": 0.6}.items():
        fleet.submit(job, gpu=gpu)
    assert fleet.running() == {"a", "b", "c", "d"}


def test_a_job_stays_on_its_model_when_quota_is_by_model():
    config = {"teams": {"default": {"limit": {"models": {"H100": 0}}}}}
    fleet = Scenario(
        node("tight", gpus=2, cpu=16), node("roomy", gpus=4, cpu=64, model="H100"), config=config
    )
    teach(fleet, gpu=1, cpu=8)
    assert fleet.submit("hungry", gpu=1, cpu=12).run.nodes == ("tight",)


@pytest.mark.parametrize(
    ("usual", "squatter", "stranded_milli", "why"),
    [
        ({"gpu": 1, "cpu": 8}, {"gpu": 1, "cpu": 62}, 3000, "only 2 of its cores are left beside idle GPUs"),
        (
            {"gpu": 1, "memory": "64Gi"},
            {"memory": "500Gi"},
            4000,
            "only 12Gi of memory is left beside idle GPUs",
        ),
        ({"gpu": 0.5}, {"gpu": 0.8}, 200, "what is left of a card is smaller than the usual requests"),
        ({"gpu": 4}, {"gpu": 1}, 3000, "the usual requests need more GPUs on one node than are left"),
        ({"gpu": 1}, {"gpu": 1}, 0, ""),
    ],
)
def test_stranded_capacity_is_shown_with_its_cause(usual, squatter, stranded_milli, why):
    fleet = fenced(node(gpus=4))
    teach(fleet, **usual)
    held_milli = fleet.submit("squatter", **squatter).run.metered_gpu_milli

    shown = view(fleet)
    assert (shown.stranded_gpu_milli, shown.stranded_why) == (stranded_milli, why)
    assert held_milli + shown.stranded_gpu_milli + shown.free_gpu_milli == 4000


def test_blind_telemetry_is_shown_on_the_node():
    fleet = Scenario(node(gpus=1))
    fleet.submit("job", gpu=1)
    assert not view(fleet).blind
    fleet.tell(ActivityChanged(job="job", run=1, activity="blind"))
    assert view(fleet).blind
