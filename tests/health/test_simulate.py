"""`fabctl simulate --faults`."""

import pytest
import yaml

from tests.support.system import fabctl

NODES = "node,cpu_milli,memory_mib,gpus,gpu_model\n" + "".join(
    f"n{n},64000,500000,8,A100\n" for n in range(3)
)
JOBS = "job,team,submit_s,runtime_s,timeout_s,cpu_milli,memory_mib,gpu_milli,retries\n" + "".join(
    f"j{n},team{n % 3},{n},3600,7200,1000,1024,2000,1\n" for n in range(48)
)


@pytest.fixture
def simulate(tmp_path):
    def run(faults, health=None, **options):
        config = {"teams": {f"team{n}": {} for n in range(3)}, "health": health or {}}
        files = {"nodes": NODES, "jobs": JOBS, "faults": faults, "config": yaml.safe_dump(config)}
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        return fabctl("simulate", *(f"--{name}={name}" for name in files), "--json", cwd=tmp_path, **options)

    return run


def test_a_silent_node_fails_jobs_only_with_the_features_off(simulate):
    trace = "\ufeffNode;Start_s;End_s;Kind\r\nn0;600;90000;Silent\r\nn1;4000;4600;down\r\n"
    on = simulate(trace, {"check": {"command": "diagnose"}}).json()["simulated"]["faults"]
    off = simulate(trace, {"retry_elsewhere": False, "quarantine": False}).json()["simulated"]["faults"]
    assert on["failed_jobs"] == 0
    assert on["runs_started_on_silent_node"] <= 4
    assert off["failed_jobs"] > 20


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("n9,0,1,down", "no node 'n9'"),
        ("n0,0,1,slow", "neither down nor silent"),
        ("n0,2,1,down", "before start_s"),
    ],
)
def test_a_bad_fault_is_named(simulate, row, said):
    done = simulate(f"node,start_s,end_s,kind\n{row}\n", expect=2)
    assert said in done.stderr
