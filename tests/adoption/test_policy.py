"""What the queue makes of pods that it did not admit, and of work with no end."""

from fabric_jobs.admission.rules import AdmissionRules
from fabric_jobs.advice.advisor import Advisor
from fabric_jobs.state import State
from fabric_jobs.state.saved import restore_tables, save_tables
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.spec import NO_TIMEOUT_MS
from tests.support.builders import node
from tests.support.simulation import Scenario


def fleet_with(**team):
    fleet = Scenario(node(gpus=8), config={"teams": {"default": team, "other": {}}})
    fleet.tell(UpgradeFinished(rules=2))
    return fleet


def outlook(fleet, job):
    return Advisor(AdmissionRules(fleet.state).indexes).explain(job, fleet.now_ms)[1]


def test_unadmitted_pods_hold_their_teams_quota_until_they_end():
    fleet = fleet_with(limit={"gpu": 1})
    assert fleet.tell(UnadmittedUse(team="default", gpu_milli={"": 8000}, pods=("debug",)))

    job = fleet.submit("job", gpu=1)
    fleet.submit("neighbour", "other", gpu=1)

    assert fleet.running() == {"neighbour"}
    assert job.reason.message == (
        "team default holds 8 of its limit of 1 GPU, 8 of them in pods that Fabric did not admit (debug); "
        "this job needs 1"
    )
    fleet.tell(UnadmittedUse(team="default"))
    assert fleet.running() == {"neighbour", "job"}


def test_they_count_by_model_and_survive_a_checkpoint():
    fleet = fleet_with(limit={"models": {"A100": 2}})
    fleet.tell(UnadmittedUse(team="default", gpu_milli={"A100": 2000, "H100": 1000}))
    restored = State()

    restore_tables(restored, save_tables(fleet.state), [])

    assert restored.usage.of("default").held == {"gpu": 3000, "gpu/A100": 2000, "gpu/H100": 1000}
    assert fleet.submit("job", gpu=1).reason.code == "team_at_limit"


def test_no_estimate_or_reservation_rests_on_work_with_no_end():
    fleet = fleet_with()
    fleet.submit("server", gpu=6, timeout_ms=NO_TIMEOUT_MS)
    fleet.submit("batch", gpu=2, timeout="1h")

    wide, narrow = fleet.submit("wide", gpu=4), fleet.submit("narrow", gpu=2)
    fleet.until("30m")

    assert "has no timeout" in outlook(fleet, wide).no_estimate
    assert "wide" not in fleet.state.reservations.by_job
    assert outlook(fleet, narrow).estimate.high <= 3_600_000
