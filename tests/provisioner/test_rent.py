"""A job does not keep a dear machine alive when a cheap one would do."""

import pytest

from fabric_jobs.state.copying import copy_of
from fabric_jobs.state.projections import POLICY
from fabric_jobs.state.rent import rent_micro
from fabric_schemas.units import HOUR_MS
from tests.support.builders import node, spec
from tests.support.cloud import Burst, machine_type

CATALOGUE = [machine_type("gpu", 96, "768Gi", 8, 32.0), machine_type("cpu", 4, "16Gi", 0, 0.2)]


def training(grow=(), *nodes, timeout="2h", **settings):
    s = Burst(grow, *nodes, catalogue=CATALOGUE, **settings)
    s.submit("train", gpu=8, timeout=timeout, runtime="1h")
    return s


def type_under(s, job):
    [name] = s.jobs[job].run.nodes
    return s.live[name].order.type.name if name in s.live else name


@pytest.mark.parametrize("timeout", ["2h", "7d"])
@pytest.mark.parametrize("arrives", ["10m", "1h5m"], ids=["while it runs", "while it is idle"])
def test_a_long_small_job_gets_a_cheap_machine_and_the_dear_one_goes(arrives, timeout):
    s = training(timeout=timeout)
    s.submit("small", timeout="48h", at=arrives)
    s.until("2h")

    assert type_under(s, "small") == "cpu"
    assert [machine.order.type.name for machine in s.live.values()] == ["cpu"]


@pytest.mark.parametrize("arrives", [0, "1m"], ids=["in the same batch", "while it boots"])
def test_nor_is_it_planned_on_a_dear_machine_that_is_on_its_way(arrives):
    s = training()
    s.submit("small", timeout="48h", at=arrives)
    s.until("2h")

    assert (sorted(s.bought()), type_under(s, "small")) == (["cpu", "gpu"], "cpu")


def test_the_job_is_told_why_it_passes_over_the_room():
    s = training()
    s.until("10m")

    assert (
        "1 is far dearer to keep for it than a new machine" in s.submit("small", timeout="48h").reason.message
    )


def test_a_checkpoint_keeps_the_rent():
    s = training()
    s.until("10m")
    restored = copy_of(s.state, POLICY).ledger.nodes["burst-1"]

    assert restored.refusal(spec(timeout="48h"), "small", s.now_ms).constraint == "rent"


@pytest.mark.parametrize(
    ("grow", "settings", "job"),
    [
        pytest.param({}, {}, {"timeout": "20m"}, id="it ends first"),
        pytest.param({"max": 1}, {}, {}, id="the pool is full"),
        pytest.param({}, {"simulated": {"shortages": [{"types": "cpu"}]}}, {}, id="cheap ones are sold out"),
        pytest.param({}, {}, {"max_wait_ms": 60_000}, id="it cannot wait"),
        pytest.param(
            {}, {"reservations": [{"name": "r", "type": "gpu", "count": 1}]}, {}, id="it is paid for"
        ),
    ],
)
def test_it_shares_the_dear_machine_if(grow, settings, job):
    s = training(grow, **settings)
    s.submit("small", at="10m", **{"timeout": "48h"} | job)
    s.until("11m")

    assert type_under(s, "small") == "gpu"


def test_a_node_that_is_owned_comes_before_one_that_is_rented():
    s = training({"types": "gpu"}, node("owned", pool="own"), pools=[{"name": "own"}])
    s.submit("small", timeout="48h", at="10m")
    s.until("11m")

    assert type_under(s, "small") == "owned"


@pytest.mark.parametrize(
    ("others_h", "hours"), [((), 6), ((12,), 2), ((12, 12), 1), ((24,), 1), ((6,), 3.5), ((0,), 6)]
)
def test_rent_is_for_the_time_by_which_a_run_is_expected_to_outlast_the_others(others_h, hours):
    others_ms = [each * HOUR_MS for each in others_h]
    assert rent_micro(1, 12 * HOUR_MS, others_ms) == pytest.approx(hours, rel=0.01)
