import pytest

from fabric_jobs.publisher.reported_metrics import parse_metrics
from fabric_schemas.api.sweeps import SweepRow, SweepTable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_numbers_of_a_metrics_file_are_flattened(encoding):
    text = '{"loss": [3, 0.5], "eval": {"f1": 1}, "ok": true, "note": "x", "bad": NaN, "huge": 1e999}'
    assert parse_metrics(text.encode(encoding)) == ({"loss": 0.5, "eval.f1": 1}, None)


@pytest.mark.parametrize("data", [b"", b"[1]", b'{"a": 1}\n{"a": 2}', b"\xff", b"[" * 100_000], ids=len)
def test_a_file_that_is_no_object_is_explained(data):
    numbers, problem = parse_metrics(data)
    assert not numbers
    assert "one JSON object" in problem


def test_numbers_past_the_limit_are_said_to_be_left_out():
    numbers, problem = parse_metrics(str({f"n{n}": n for n in range(70)}).replace("'", '"').encode())
    assert (len(numbers), problem) == (64, "only the first 64 numbers of metrics.json are shown")


def row(job, rate, /, **metrics):
    fields = {"step": None, "attempt": 1, "phase": "succeeded", "code": "", "message": "", "run_seconds": 1}
    return SweepRow(id=job, params={"rate": rate}, metrics=metrics, **fields)


TABLE = SweepTable(
    params=("rate",),
    metrics=("loss", "rate"),
    rows=(row("a", "1e-2", loss=1e-9), row("b", "=1+1"), row("c", "0.002", loss=-2, rate=5)),
)


@pytest.mark.parametrize(
    ("column", "descending", "order"),
    [("loss", False, "cab"), ("loss", True, "acb"), ("rate", False, "cab"), ("metrics.rate", True, "cab")],
)
def test_rows_sort_as_numbers_and_gaps_come_last(column, descending, order):
    assert "".join(each.id for each in TABLE.sorted_by(column, descending=descending).rows) == order


def test_an_unknown_column_gets_a_hint():
    with pytest.raises(ValueError, match="Did you mean 'loss'"):
        TABLE.sorted_by("los")


def test_csv_keeps_small_numbers_and_runs_no_formula():
    assert TABLE.to_csv().splitlines() == [
        "id,phase,run_seconds,rate,loss,metrics.rate",
        "a,succeeded,1.0,1e-2,1e-09,",
        "b,succeeded,1.0,'=1+1,,",
        "c,succeeded,1.0,0.002,-2.0,5.0",
    ]
