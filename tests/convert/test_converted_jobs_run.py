from pathlib import Path

import pytest

from tests.support.up import Up

pytestmark = pytest.mark.slow

REPORT = 'echo "$0 of $1 in $(cat marker)" > "$FABRIC_OUTPUT_DIR/said"'
ORIGINALS = {
    "sbatch": f"""#!/bin/bash
#SBATCH -A default -p a100 -N 2 --gres=gpu:a100:1 --mem=1G -t 5
srun --label sh -c '{REPORT}' $SLURM_PROCID $SLURM_NTASKS
""",
    "skypilot": f"""num_nodes: 2
workdir: .
resources: {{accelerators: A100, memory: 1+}}
run: |
  sh -c '{REPORT}' $SKYPILOT_NODE_RANK $SKYPILOT_NUM_NODES
""",
    "kubernetes": f"""apiVersion: batch/v1
kind: Job
spec:
  parallelism: 2
  completionMode: Indexed
  completions: 2
  template:
    spec:
      containers:
      - command: [env, sh, -c, 'echo here > marker; {REPORT}', $(JOB_COMPLETION_INDEX), $(COUNT)]
        env: [{{name: COUNT, value: "2"}}]
""",
}


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    with Up(folder, folder / "state", "--config", Path(__file__).parents[2] / "examples/fabric.yaml") as up:
        yield up


@pytest.mark.parametrize("tool", ORIGINALS)
def test_each_replica_of_a_converted_job_knows_its_place_as_it_did_before(up, tmp_path, tool):
    (code := tmp_path / "code").mkdir()
    (code / "marker").write_text("here")
    (code / "original").write_text(ORIGINALS[tool])
    up.fabctl("convert", "original", "-o", tmp_path / "job.yaml", cwd=code)
    job = up.fabctl("submit", tmp_path / "job.yaml", "--wait", "--json").json()
    up.fabctl("download", job["id"], tmp_path / "results")

    said = [file.read_text() for file in sorted((tmp_path / "results").rglob("said"))]
    assert said == ["0 of 2 in here\n", "1 of 2 in here\n"]
