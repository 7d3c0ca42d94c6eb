import pytest

from tests.support.conversions import converted, left_out, refusal

TASK = """
name: tune
num_nodes: 2
workdir: code
resources:
  infra: aws
  accelerators: {A100-80GB:8, H100:8, L4:1}
  cpus: 16+
  memory: 64GB+
  disk_size: 256
  use_spot: true
  image_id: docker:python:3.12
envs: {BUCKET: corpus, HF_TOKEN: null}
secrets: {WANDB_KEY: hunter2}
file_mounts:
  /data: s3://${BUCKET}/v3
  /checkpoints: {name: new-bucket, mode: MOUNT}
setup: pip install -r requirements.txt
run: |
  HEAD=$(echo "$SKYPILOT_NODE_IPS" | head -n1)
  torchrun --nproc_per_node=$SKYPILOT_NUM_GPUS_PER_NODE tune.py $SKYPILOT_CLUSTER_INFO
"""


def test_a_task_becomes_a_gang_and_the_rest_is_listed_by_line():
    conversion = converted(TASK)
    assert conversion.content == {
        "name": "tune",
        "source": {"path": "code"},
        "image": "python:3.12",
        "env": {"BUCKET": "corpus", "SKYPILOT_NUM_GPUS_PER_NODE": "8"},
        "resources": {
            "gpu": {"count": 8, "models": ["A100-80GB", "H100"]},
            "cpu": 16,
            "memory": "64Gi",
            "scratch": "256Gi",
        },
        "replicas": 2,
        "topology": {"one_per_node": True},
        "inputs": {"data": "s3://corpus/v3"},
        "preemptible": True,
        "setup": "#!/bin/bash\npip install -r requirements.txt\n",
        "command": '#!/bin/bash\nHEAD=$(echo "$MASTER_ADDR")\n'
        "torchrun --nproc_per_node=$SKYPILOT_NUM_GPUS_PER_NODE tune.py $SKYPILOT_CLUSTER_INFO\n",
    }
    assert [(note.line, note.subject) for note in conversion.not_carried] == [
        (5, "resources.infra"),
        (6, "resources.accelerators"),
        (12, "envs.HF_TOKEN"),
        (13, "secrets.WANDB_KEY"),
        (16, "file_mounts./checkpoints"),
        (20, "$SKYPILOT_CLUSTER_INFO"),
    ]
    assert "hunter2" not in conversion.text()


def test_of_several_choices_the_first_counts_with_the_models_of_all():
    conversion = converted("""
        run: train
        resources:
          memory: 1.5
          job_recovery: {max_restarts_on_errors: 2, recover_on_exit_codes: 33}
          ordered: [{accelerators: H100, cpus: 8}, {accelerators: "A100:1", cpus: 4, memory: 1.5}]
    """)
    gpu = {"count": 1, "models": ["H100", "A100"]}
    assert conversion.content["resources"] == {"gpu": gpu, "cpu": 8, "memory": "1536Mi"}
    assert (conversion.content["retries"], conversion.content["always_retry_on"]) == (2, [33])
    assert left_out(conversion) == ["resources.ordered[1].cpus"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_nodes: 2", "has no `run`"),
        ("name: both\n---\nrun: a\n---\nrun: b", "it is a pipeline"),
        ("run: a\nresources: {memory: 4x}", "original:2: resources.memory: '4x' is not a size"),
        ("run: a\nresources: {accelerators: tpu-v3-8}", "TPUs"),
        ("command: a", "this is not an sbatch script"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(text, message):
    assert message in refusal(text)
