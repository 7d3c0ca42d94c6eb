"""What an update or an extension may do to the queue."""

import random

import pytest

from fabric_jobs.admission.extensions import objection_to
from fabric_jobs.policy.queue import Queue
from fabric_schemas.claim import Slot
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.jobs import Admitted
from fabric_schemas.events.policy import Reserved
from fabric_schemas.events.updates import Extended, Updated
from fabric_schemas.records import Stage
from fabric_schemas.updating import asks_for_more
from tests.support.builders import Log, node, spec
from tests.support.simulation import Scenario, ms

FIFO = {"policy": {"order": "fifo"}}


def update_of(job, **fields):
    new = spec(**fields)
    keeps_age = not asks_for_more(job.spec, new)
    return Updated(job=job.id, update=job.updates + 1, changes={}, spec=new, keeps_age=keeps_age)


def extend(fleet, job, timeout):
    """As the gateway does. Gives the objection, if there is one."""
    with fleet.advisor.at(fleet.now_ms) as context:
        objection = objection_to(context, job, ms(timeout))
    by_ms = ms(timeout) - job.spec.timeout_ms
    assert objection or fleet.tell(
        Extended(job=job.id, run=job.run.number, timeout_ms=ms(timeout), by_ms=by_ms)
    )
    return objection


@pytest.mark.parametrize(
    ("change", "is_more"),
    [
        ({"timeout": "59m"}, False),
        ({"gpu": 1}, False),
        ({"models": []}, False),
        ({"models": ["A100", "L4", "H100"]}, False),
        ({"deadline_ms": 1}, False),
        ({"timeout": "61m"}, True),
        ({"gpu": 4}, True),
        ({"memory": "1Ti"}, True),
        ({"models": ["A100"]}, True),
        ({"models": ["H100"]}, True),
        ({"nvlink": True}, True),
        ({"preemptible": False}, True),
    ],
)
def test_what_counts_as_asking_for_more(change, is_more):
    asked = {"gpu": 2, "models": ["A100", "L4"], "preemptible": True}
    assert asks_for_more(spec(**asked), spec(**asked | change)) is is_more


@pytest.mark.parametrize("order", ["fifo", "learnt", "fair_share", "by_timeout"])
@pytest.mark.parametrize(("at_first", "goes_first"), [("2h", "old"), ("30m", "young")])
def test_a_job_keeps_its_place_only_if_it_asks_for_no_more(order, at_first, goes_first):
    fleet = Scenario(node(gpus=1), config={"policy": {"order": order}})
    fleet.submit("running", gpu=1)
    old = fleet.submit("old", gpu=1, timeout=at_first)
    fleet.until("10m")
    fleet.submit("young", gpu=1)
    fleet.until("20m")
    assert fleet.tell(update_of(old, gpu=1))
    fleet.until("61m")
    assert fleet.running() == {goes_first}


def test_what_was_decided_for_the_old_spec_takes_no_effect():
    log = Log(node(gpus=1))
    job, room = log.queue("a", gpu=1, timeout="5m"), (Slot(node="n1", devices=(0,), device_milli=1000),)
    longer = update_of(job, gpu=1, timeout="7d")
    assert not log.write(longer)  # release 0.1.0 could not follow it
    assert log.write(UpgradeFinished(rules=2))
    assert log.write(longer)

    assert not log.write(longer)
    assert not log.write(Reserved(job="a", run=1, slots=room, start_ms=1))
    assert not log.write(Admitted(job="a", run=1, room=room))
    assert log.write(Admitted(job="a", run=1, room=room, updates=1))


def test_a_run_may_grow_up_to_a_reservation_and_no_further():
    fleet = Scenario(node(gpus=4), config=FIFO)
    fleet.submit("long", gpu=2, timeout="3h")
    short = fleet.submit("short", gpu=2, timeout="1h", runtime="9h")
    fleet.submit("large", gpu=4)

    objection = extend(fleet, short, "181m")
    assert objection.startswith("its room is reserved for large")
    assert objection.endswith("a timeout of 3h would do")
    assert extend(fleet, short, "3h") is None
    fleet.until("4h")
    assert (short.run.ended_ms, fleet.started_ms("large")) == (ms("3h"), ms("3h"))


def test_a_reservation_that_can_move_does_not_suffer():
    fleet = Scenario(node("n1", gpus=2), node("n2", gpus=2), config=FIFO)
    running = {job.run.nodes[0]: job for job in (fleet.submit(n, gpu=2, runtime="9h") for n in "ab")}
    fleet.submit("next", gpu=1, replicas=2)
    in_the_way = running.pop(fleet.state.reservations.by_job["next"].slots[0].node)

    assert extend(fleet, in_the_way, "9h") is None
    fleet.advance("1s")
    assert "reserved for next" in extend(fleet, *running.values(), "9h")
    fleet.until("2h")
    assert fleet.started_ms("next") == ms("1h")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"teams": {"default": {"limit": {"gpu": 1}}}}, "its quota is kept for next"),
        ({"teams": {"default": {"budget": {"gpu_hours": 5.5}}}}, "GPU-hours"),
        ({"policy": {"classes": {"normal": {"rank": 0, "max_timeout": "2h"}}}}, "at most 2h"),
        (
            {
                "maintenance": [
                    {"nodes": ["n1"], "starts": "1970-01-01T03:00:00Z", "ends": "1970-01-02T00:00:00Z"}
                ]
            },
            "n1 is due for maintenance from 1970-01-01T03:00:00Z; a timeout of 3h would do",
        ),
    ],
)
def test_an_extension_passes_no_limit(config, words):
    fleet = Scenario(node(gpus=4), config=config)
    job = fleet.submit("running", gpu=1)
    fleet.submit("next", gpu=1)
    assert words in extend(fleet, job, "5h")


@pytest.mark.parametrize("seed", range(10))
def test_any_updates_and_extensions_leave_the_books_right(seed):
    draw = random.Random(seed)
    fleet = Scenario(
        node("n1", gpus=4), node("n2", gpus=4), config={"teams": {"a": {"limit": {"gpu": 6}}, "b": {}}}
    )

    def asked():
        return {
            "gpu": draw.choice([0, 1, 2, 4]),
            "cpu": draw.choice([1, 30]),
            "timeout": f"{draw.randint(5, 200)}m",
        }

    for number in range(30):
        fleet.submit(f"j{number}", draw.choice("ab"), runtime=f"{draw.randint(5, 300)}m", **asked())
        fleet.advance("5m")
        job = draw.choice(list(fleet.state.jobs.values()) or [None])
        if job and job.stage is Stage.QUEUED:
            assert fleet.tell(update_of(job, **asked()))
        elif job:
            extend(fleet, job, 3 * job.spec.timeout_ms)
        kept, rebuilt = fleet.rules_of("admission").indexes.queue.backlog, Queue(fleet.state).backlog
        assert (+kept.load_milli, +kept.class_load_milli) == (+rebuilt.load_milli, +rebuilt.class_load_milli)
    assert fleet.events(Updated)
    assert fleet.events(Extended)

    fleet.run()
    usage = fleet.state.usage
    assert not fleet.state.jobs
    assert not any(use.gpu_milli_until_ms or use.load_milli for use in usage.teams.values())
    assert not any(kind.running for kind in usage.run_times.by_kind.values())
