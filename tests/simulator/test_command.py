"""`fabctl simulate`, and its agreement with a live system."""

import csv

import pytest
import yaml

from tests.support.system import System, fabctl

CONFIG = {
    "pools": [{"name": "a", "machine": {"cpu": 16, "memory": "64Gi", "gpu": {"model": "A100", "count": 2}}}],
    "teams": {"vision": {}, "speech": {}},
}
COLUMNS = "job,team,submit_s,runtime_s,timeout_s,replicas,cpu_milli,memory_mib,gpu_milli,priority"
WORKLOAD = [
    ("first", "vision", 2, 3600, "normal"),
    ("long", "speech", 2, 86400, "normal"),
    ("low", "speech", 2, 600, "low"),
    ("again", "vision", 2, 3600, "normal"),
    ("short", "speech", 2, 600, "normal"),
    ("urgent", "vision", 2, 3600, "high"),
]


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_a_workload_starts_in_the_same_order_live_simulated_and_replayed(tmp_path):
    lines = [
        f"{name},{team},{index / 10},{1 if index else 3},{timeout},1,1000,1024,{gpus * 1000},{priority}"
        for index, (name, team, gpus, timeout, priority) in enumerate(WORKLOAD)
    ]
    (tmp_path / "jobs.csv").write_text("\n".join([COLUMNS, *lines]))
    (tmp_path / "fabric.yaml").write_text(yaml.safe_dump(CONFIG))
    options = "--jobs jobs.csv --config fabric.yaml --runs runs.csv --estimates told.csv --report report.html"
    fabctl("simulate", *options.split(), cwd=tmp_path)
    simulated = [row["job"] for row in rows(tmp_path / "runs.csv")]

    with System(tmp_path / "system", CONFIG) as system:
        names, command = {}, f"until [ -e {tmp_path}/go ]; do sleep 0.5; done; sleep 0.5"
        for name, team, gpus, timeout, priority in WORKLOAD:
            job = {"team": team, "resources": {"gpu": gpus}, "timeout": f"{timeout}s", "priority": priority}
            names[job_id := system.submit(job | {"command": command})] = name
            system.until(job_id, "queued" if len(names) > 1 else "running")
        (tmp_path / "go").touch()
        assert {system.until(job).phase for job in names} == {"succeeded"}
        live = [names[each["subject"]] for each in system.client.events() if "run.placed" in each["type"]]
        system.fabctl("simulate", "--replay", "--runs", tmp_path / "replayed.csv")

    assert simulated == ["first", "urgent", "short", "again", "long", "low"]
    assert live == simulated
    assert [names[row["job"]] for row in rows(tmp_path / "replayed.csv")] == live
    assert len(rows(tmp_path / "told.csv")) == len(WORKLOAD)
    assert (tmp_path / "report.html").read_text().count("<svg") >= 3
