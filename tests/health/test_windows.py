"""Maintenance windows and advance reservations."""

import pytest

from fabric_schemas.files.config import validate_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.units import HOUR_MS

TWO_TO_FOUR = {"starts": "1970-01-01T02:00:00Z", "ends": "1970-01-01T04:00:00Z"}


def test_maintenance_keeps_off_only_the_jobs_that_would_cross_it_and_estimates_know(fleet):
    fleet = fleet(maintenance=[{"pool": "a100", "note": "new drivers", **TWO_TO_FOUR}])
    long = fleet.submit("long", "vision", gpu=1, timeout="3h")
    fleet.submit("short", "vision", gpu=1, timeout="2h")
    reason, outlook = fleet.advisor.explain(long, fleet.now_ms)

    assert (long.reason.code, reason.nodes, reason.note) == ("maintenance", 3, "new drivers")
    assert (outlook.estimate.low, outlook.estimate.likely) == (4 * HOUR_MS, 4 * HOUR_MS)
    fleet.run()
    assert (fleet.started_ms("short"), fleet.started_ms("long")) == (0, 4 * HOUR_MS)


def test_a_job_goes_to_the_nodes_that_the_window_leaves(fleet):
    fleet = fleet(maintenance=[{"nodes": "n0, n1", **TWO_TO_FOUR}])
    fleet.submit("long", "vision", gpu=8, timeout="9h")
    assert fleet.nodes_of("long") == ["n2"]
    assert fleet.submit("next", "vision", gpu=8, timeout="9h").reason.code == "maintenance"


def test_a_reservation_is_backfilled_until_it_starts_and_is_then_its_teams_alone(fleet):
    fleet = fleet(reservations=[{"team": "vision", "pool": "a100", "nodes": 2, **TWO_TO_FOUR}])
    for name, timeout in (("long", "9h"), ("also-long", "9h"), ("short", "2h")):
        fleet.submit(name, "speech", gpu=8, timeout=timeout)
    assert fleet.running() == {"long", "short"}
    assert "reserved for team vision" in fleet.jobs["also-long"].reason.message

    fleet.submit("launch", "vision", at="2h", gpu=8, replicas=2, timeout="1h")
    fleet.run()
    assert (fleet.started_ms("launch"), fleet.started_ms("also-long")) == (2 * HOUR_MS, 4 * HOUR_MS)


def test_a_reservation_makes_up_for_a_node_that_goes_down(fleet):
    fleet = fleet(reservations=[{"team": "vision", "pool": "a100", "nodes": 1, **TWO_TO_FOUR}])
    assert list(fleet.state.ledger.access) == ["n2"]
    fleet.lose_node("n2")
    assert list(fleet.state.ledger.access) == ["n1"]


@pytest.mark.parametrize(
    ("section", "window", "said"),
    [
        ("maintenance", {}, "give `pool` or `nodes`"),
        ("maintenance", {"pool": "a10"}, "did you mean 'a100'"),
        ("maintenance", {"pool": "a100", "ends": "1970-01-01T01:00:00Z"}, "later than `starts`"),
        ("reservations", {"team": "default", "nodes": 1}, "needs a `pool`"),
        ("reservations", {"team": "default", "nodes": 3, "pool": "a100"}, "has only 2"),
        ("reservations", {"team": "nobody", "nodes": ["a"]}, "there is no team"),
    ],
)
def test_a_bad_window_is_refused_with_the_fix(section, window, said):
    pools = [{"name": "a100", "nodes": 2, "machine": {"cpu": 1, "memory": "1Gi"}}]
    with pytest.raises(BadFile, match=said):
        validate_config({"pools": pools, section: [TWO_TO_FOUR | window]})
