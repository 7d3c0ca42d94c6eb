"""Samples, the advice that they give, and a log's tail."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabric_jobs.executor.process import sampling
from fabric_jobs.gateway.sizing import advice_for
from fabric_jobs.storage.layout import use_of_month
from fabric_schemas import tail
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.events.runs import Exited
from fabric_schemas.records import Run
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import GIB, HOUR_MS, MINUTE_MS, parse_time
from fabric_schemas.use import ReplicaUse, Track


def track(load, gibibytes, seconds=600):
    steady = round(load * 1000), round(gibibytes * GIB)
    return Track(points=[(n * 1000, 1000, *steady) for n in range(seconds)], latest=steady, peak=steady)


def used(cores=6, memory=20, gpus=None, worked=1, seconds=600):
    of_gpus = track(*gpus) if gpus else None
    return ReplicaUse(
        host=track(cores, memory, seconds), gpus=of_gpus, gpus_worked=worked, gpu_bytes=80 * GIB
    )


def advice(*uses, gpu=0, ending="completed", timeout_ms=HOUR_MS, number=1):
    claim = Claim(cpu_milli=8000, memory_bytes=32 * GIB, gpu_milli=round(gpu * 1000))
    spec = JobSpec(command=("train",), claim=claim, replicas=len(uses), timeout_ms=timeout_ms)
    run = Run(number, (Slot(node="a"),) * len(uses), 0, True, 0, 0, 25 * MINUTE_MS)
    run.exit = Exited(job="job", run=number, ending=ending)
    return [line.split("`")[1] for line in advice_for(spec, run, uses)]


@pytest.mark.parametrize(
    ("uses", "run", "expected"),
    [
        pytest.param([used()], {}, [], id="a good fit"),
        pytest.param([used(1.5, 7)], {}, ["memory: 9Gi", "cpu: 2"], id="far too much of both"),
        pytest.param([used(1.5, 7), used()], {}, [], id="the hungriest replica decides"),
        pytest.param([used(1.5, 7), ReplicaUse()], {}, [], id="a replica is unknown"),
        pytest.param([used(1.5, 7)], {"ending": "failed"}, [], id="a crash may come before the peak"),
        pytest.param([used(1.5, 7, seconds=20)], {}, [], id="too short to tell"),
        pytest.param([used(memory=31)], {"ending": "failed"}, ["memory: 40Gi"], id="near its limit"),
        pytest.param([used(cores=12)], {}, ["cpu: 12"], id="over its cores"),
        pytest.param([used(8, gpus=(0.3, 60))], {"gpu": 1}, ["cpu: 16"], id="its cores starve its GPU"),
        pytest.param([used(8, gpus=(0.95, 60))], {"gpu": 1}, [], id="its cores keep up"),
        pytest.param([used(gpus=(0, 0), worked=0)], {"gpu": 1}, ["gpu: 0"], id="an unused GPU"),
        pytest.param([used(gpus=(0.9, 60))], {"gpu": 4}, ["gpu: 1"], id="one card of four"),
        pytest.param([used(gpus=(1.6, 60), worked=4)], {"gpu": 4}, [], id="four cards, each in part"),
        pytest.param([used(gpus=(0.1, 10))], {"gpu": 1}, ["gpu: 0.25"], id="a slice would do"),
        pytest.param([used(gpus=(0.1, 70))], {"gpu": 1}, [], id="it needs the card's memory"),
        pytest.param([used(gpus=(0, 0), worked=0)], {"gpu": 0.5}, [], id="a shared card says nothing"),
        pytest.param([used()], {"gpu": 1}, [], id="no meter"),
        pytest.param([used()], {"timeout_ms": 24 * HOUR_MS}, ["timeout: 50m"], id="a long timeout"),
        pytest.param([used()], {"timeout_ms": 24 * HOUR_MS, "number": 2}, [], id="it may have resumed"),
    ],
)
def test_what_to_ask_for_next_time(uses, run, expected):
    assert advice(*uses, **run) == expected


def test_a_long_runs_samples_stay_few_and_keep_its_length_mean_and_peak():
    long = sampling.Track()
    for n in range(1, 100_001):
        long.add(n * 2000, 2000, 4000 if n % 4 == 0 else 0, 999 if n == 31_337 else 5)
    kept = Track(**long.record())

    assert sampling.MOST_POINTS / 2 <= len(kept.points) <= sampling.MOST_POINTS
    assert sum(length for _, length, _, _ in kept.points) == kept.points[-1][0] == 200_000_000
    assert {load for _, _, load, _ in kept.points} == {1000}
    assert (kept.peak, [memory for *_, memory in kept.points].count(999)) == ((4000, 999), 1)


def test_months_are_counted_back_across_a_year():
    assert use_of_month(parse_time("2027-02-28T23:59:59Z"), 4) == "use/2026-10"


@given(st.lists(st.sampled_from([b"\n", b"\r\n", b"ab", b"x" * 40_000]), max_size=12), st.integers(0, 6))
def test_a_tail_starts_where_its_lines_do(pieces, lines):
    log = b"".join(pieces)
    expected = len(log) - sum(map(len, log.splitlines(keepends=True)[::-1][:lines]))
    finder = tail.TailFinder(lines)
    for piece in pieces:
        finder.add(piece)
    assert finder.start == tail.start_of_tail(lambda offset: log[offset:], len(log), lines) == expected
