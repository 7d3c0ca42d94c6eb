import csv
import io
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabric_jobs.gateway.accounts import (
    Account,
    Held,
    Period,
    UsageTotals,
    WaitTotals,
    account_of,
)
from fabric_jobs.gateway.series import UsageSeries
from fabric_schemas.api.accounts import UsageRow, to_csv
from fabric_schemas.config.teams import Team
from fabric_schemas.events.jobs import Held as HeldByHand
from fabric_schemas.events.jobs import Released
from fabric_schemas.events.runs import Exited
from fabric_schemas.units import DAY_MS, HOUR_MS, parse_time
from tests.support.builders import Log, node

EVER = Period(0, 10**14)
PRICED = {"pools": [{"name": "a100", "usd_per_hour": 8}]}


def account(*spans, gpu_milli=1000):
    held = tuple(
        Held(run, start, end, gpu_milli, ("n1",), 10**6) for run, (start, end) in enumerate(spans, 1)
    )
    return Account("j", "vision", "train", gpu_milli, held, ())


def usage(period, *accounts, by="team"):
    totals = UsageTotals(period, by)
    for each in accounts:
        totals.add(each)
    return totals.rows()


@pytest.mark.parametrize(
    ("needs", "devices", "gpu_seconds", "cost"),
    [
        pytest.param({"gpu": 2}, (0, 1), 7200, 4, id="half of the GPUs"),
        pytest.param({"cpu": 16}, (), 0, 2, id="a quarter of the cores"),
        pytest.param({"memory": "256Gi"}, (), 0, 4, id="half of the memory"),
    ],
)
def test_only_the_time_that_compute_is_held_is_charged(needs, devices, gpu_seconds, cost):
    log = Log(node(gpus=4), config=PRICED)
    job = log.queue("j", **needs)
    log.now_ms = 5 * HOUR_MS
    log.start("j", devices=devices)
    log.now_ms = 6 * HOUR_MS
    log.write(Exited(job="j", run=1, ending="completed"))

    [row] = usage(EVER, account_of(job, 9 * HOUR_MS))
    assert (row.runs, row.gpu_seconds, row.cost) == (1, gpu_seconds, cost)


def test_a_run_is_split_at_the_end_of_a_month():
    midnight = parse_time("2027-02-01T00:00:00Z")
    rows = usage(EVER, account((midnight - HOUR_MS, midnight + 2 * HOUR_MS), gpu_milli=250), by="month")
    assert [(row.period, row.gpu_seconds, row.cost) for row in rows] == [
        ("2027-01", 900, 1),
        ("2027-02", 1800, 2),
    ]


def test_a_run_that_ends_as_a_period_starts_is_not_in_it():
    assert usage(Period(1000, 2000), account((0, 1000), (2000, 3000))) == []


moments = st.integers(0, 3 * DAY_MS)


@given(
    st.lists(st.lists(moments, min_size=2, max_size=2).map(sorted)), st.lists(moments), st.integers(1, 8000)
)
def test_the_parts_of_any_period_add_up_to_the_whole(spans, cuts, gpu_milli):
    used = account(*spans, gpu_milli=gpu_milli)
    whole = sum(end - start for start, end in spans) * gpu_milli
    edges = [0, *sorted(cuts), 3 * DAY_MS]
    cut_up = [row for period in pairwise(edges) for row in usage(Period(*period), used)]
    for rows in (cut_up, *(usage(EVER, used, by=by) for by in ("team", "job", "day", "month"))):
        assert sum(round(row.gpu_seconds * 10**6) for row in rows) == whole


def test_a_series_gives_the_average_held_in_each_step():
    series = UsageSeries(Period(1000, 5000), 4)
    series.add(account((0, 500), (0, 1500), (3000, 9000), (6000, 7000), gpu_milli=2000))
    assert series.of("vision", Team()).gpus == (1, 0, 2, 2)


def test_a_series_peaks_at_what_was_held_at_once_however_briefly():
    series = UsageSeries(Period(0, 3000), 3)
    series.add(account((100, 200), (150, 160), (1500, 1600), (1600, 2000), gpu_milli=2000))
    assert series.of("vision", Team()).peaks == (4, 2, 0)


def test_waits_are_totalled_by_reason_and_cut_at_the_period():
    log = Log()
    job = log.queue("j", gpu=2)
    for log.now_ms, event in ((10_000, HeldByHand), (20_000, Released), (25_000, HeldByHand)):
        log.write(event(job="j"))
    totals = WaitTotals(Period(4000, 40_000))
    totals.add(account_of(job, 60_000))
    assert [(row.layer, row.code, row.jobs, row.seconds, row.gpu_seconds) for row in totals.rows()] == [
        ("gateway", "held", 1, 25, 50),
        ("admission", "queued", 1, 11, 22),
    ]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1"])
def test_a_formula_stays_text_in_csv(name):
    row = UsageRow(team="vision", name=name, runs=1, gpu_seconds=0.00001, cost=100)
    [read] = csv.DictReader(io.StringIO(to_csv(UsageRow, [row])))
    assert (read["name"], read["gpu_seconds"], read["cost"]) == (f"'{name}", "0.00001", "100")
