import json

import pytest

from fabric_jobs.cli.main import main
from fabric_jobs.simulator.sacct import is_sacct, read_history
from fabric_schemas.config import Config
from fabric_schemas.files.config import read_config
from fabric_schemas.files.table import TableError
from fabric_schemas.units import GIB, HOUR_MS, MINUTE_MS

HEADER = "JobID|JobName|Account|Partition|QOS|Submit|Eligible|Start|End|Timelimit|AllocTRES"
FLEET = b"""
pools: [{name: a100, nodes: 2, machine: {cpu: 64, memory: 512Gi, gpu: {model: A100, count: 8}}}]
teams: {vision: {}, speech: {}}
"""


def record(job, start, end, *, name="train", team="vision", eligible="00:00", limit="04:00:00", tres=None):
    """Every job is submitted at midnight."""
    times = (f"2027-01-02T{at}:00" if ":" in at else at for at in ("00:00", eligible, start, end))
    tres = "billing=8,cpu=8,gres/gpu=8,mem=64G,node=1" if tres is None else tres
    return "|".join([job, name, team, "A100", "high", *times, limit, tres])


def table(*records):
    return "\n".join([HEADER, *records, ""])


def history(text, config=Config()):  # noqa: B008
    return read_history(text.encode(), "sacct.txt", config)


def test_a_jobs_totals_are_divided_among_its_nodes():
    tres = "cpu=33,gres/gpu:a100=8,gres/gpu=8,gres/gpumem=0,mem=62.50G,node=2"
    (job,) = history(table(record("7_2", "01:00", "03:30", tres=tres)), read_config(FLEET)).jobs
    assert (job.replicas, job.cpu_milli, job.gpu_milli, job.memory_bytes) == (2, 16_500, 4000, 31.25 * GIB)
    assert (job.gpu_models, job.pools, job.priority, job.one_per_node) == (("a100",), ("a100",), "high", True)
    assert (job.name, job.team, job.runtime_ms, job.timeout_ms) == (
        "7_2",
        "vision",
        150 * MINUTE_MS,
        4 * HOUR_MS,
    )


def test_every_kind_of_record_is_either_a_job_or_counted():
    read = history(
        table(
            record("1", "01:00", "02:00", eligible="00:45"),
            record("1.batch", "01:00", "02:00", limit=""),
            record("1", "03:00", "04:01", limit="01:00:00"),
            record("2", "None", "00:10", tres=""),
            record("3", "00:10", "00:10", tres=""),
            record("4_[0-9%2]", "Unknown", "Unknown", eligible="Unknown", tres=""),
            record("5", "02:01", "Unknown", limit="UNLIMITED"),
            record("6+1", "00:00", "00:30", limit="Partition_Limit"),
        )
    )
    waits = (job.waited_ms for job in read.as_it_ran(()).jobs)
    assert {
        job.name: (waited_ms // MINUTE_MS, job.runtime_ms // MINUTE_MS, job.timeout_ms // MINUTE_MS)
        for job, waited_ms in zip(read.jobs, waits, strict=True)
    } == {"1": (15, 60, 240), "1#2": (180, 61, 61), "5": (121, 120, 120), "6+1": (0, 30, 120)}
    assert (read.never_started, read.still_running, read.without_limit, read.most_gpus_held) == (3, 1, 2, 16)


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda text: "\ufeff" + text.replace("\n", "\r\n"), id="on Windows"),
        pytest.param(lambda text: text.replace("\n", "|\n"), id="with --parsable"),
        pytest.param(lambda text: text.replace("|", ";").replace("T0", " 0"), id="by a spreadsheet"),
        pytest.param(lambda text: f"$ sacct -P\n{text.lower()}\n{HEADER}\n", id="pasted twice in lower case"),
        pytest.param(lambda text: text.replace("2027-01-02T01:00:00", "1798851600"), id="with seconds"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    text = table(record("1", "01:00", "02:00"))
    assert is_sacct(saved(text).encode())
    assert history(saved(text)) == history(text)


def test_an_export_without_tres_has_its_amounts_in_plain_columns():
    times = "2027-01-02T00:00:00|2027-01-02T00:00:00|10:00"
    rows = [f"1|{times}|2|24|1Gc|gpu:v100:4", f"2|{times}|2|4|8Gn|PER_NODE:gpu:4", f"3|{times}|2|4|8G|"]
    read = history("\n".join(["JobID|Submit|Start|Elapsed|NNodes|NCPUS|ReqMem|ReqGRES", *rows]))
    assert [(job.cpu_milli, job.memory_bytes / GIB, job.gpu_milli) for job in read.jobs] == [
        (12_000, 12, 2000),
        (2000, 8, 4000),
        (2000, 4, 0),
    ]


def test_a_name_with_a_bar_or_a_quote_shifts_no_column():
    read = history(table(record("1", "01:00", "02:00", name='"a|b'), record("2", "01:00", "02:00")))
    assert [(job.title, job.team) for job in read.jobs] == [("'a/b", "vision"), ("train", "vision")]


def test_a_workload_of_fabrics_own_is_not_taken_for_saccts():
    assert not is_sacct(b"job,JobID,submit_s,runtime_s,timeout_s,cpu_milli,memory_mib,gpu_milli\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|JobName|Partition|State\n", "line 1: the header lacks submit, start, end, alloctres: run"),
        ("JobID    JobName  Partition\n-----", "is not what `sacct --parsable2` prints"),
        (table(), "has no job that ran"),
        (table(record("1", "01:00", "00:30")), "line 2, column start: is not between Submit and End"),
        (table(record("1", "Today", "02:00")), "line 2, column start: 'Today' is not like"),
        (table(record("1", "01:00", "02:00", tres="cpu=8,mem=6+")), "column alloctres: 'mem=6+'"),
        (table(record("1", "01:00", "02:00", name="a\nb")), "line 2: 2 cells under a header of 11"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_the_fix(text, message):
    with pytest.raises(TableError) as caught:
        history(text)
    assert message in str(caught.value)


def test_the_real_waits_stand_beside_fabrics_by_team_and_size(tmp_path, monkeypatch, capsys):
    def simulate(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["simulate", "--sacct", "sacct.txt", "--config", "fleet.yaml", *options])
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "fleet.yaml").write_bytes(FLEET)
    (tmp_path / "sacct.txt").write_text(
        table(
            record("1", "00:00", "01:00", tres="cpu=16,gres/gpu=16,node=2"),
            record("2", "03:00", "04:00", team="speech", eligible="00:15", tres="cpu=1,gres/gpu=1,node=1"),
            record("3", "None", "00:10", tres=""),
        )
    )
    answer = json.loads(simulate("--json").out)
    waits_min = {
        side: {
            group: each["mean_wait_s"] // 60 for group, each in (told["by_team"] | told["by_size"]).items()
        }
        for side, told in answer.items()
    }
    assert waits_min == {
        "under_slurm": {"vision": 0, "speech": 165, "1 GPU": 165, "9 to 32 GPUs": 0},
        "simulated": {"vision": 0, "speech": 45, "1 GPU": 45, "9 to 32 GPUs": 0},
    }

    out, err = simulate("--report", "report.html")
    assert ["speech", "1", "2h45m", "45m", "2h45m", "45m"] in [line.split() for line in out.splitlines()]
    page = (tmp_path / "report.html").read_text()
    assert "speech, under Slurm" in page
    assert all("1 job left out" in text and "held up to 16 GPUs" in text for text in (err, page))
