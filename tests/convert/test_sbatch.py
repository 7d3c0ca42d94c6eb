import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabric_jobs.convert.formats import convert
from fabric_jobs.executor.process.invocation import expanded
from fabric_schemas.files.job import read_job
from tests.support.conversions import converted, left_out, refusal

TRAINING = """\
#!/bin/bash
#SBATCH --job-name=train --account=Vision -p a100,h100
#SBATCH -N 2 --gres=gpu:a100:4   # for each node
#SBATCH --cpus-per-task 32
#SBATCH --mem=64G --time=90
#SBATCH --mail-type=END
module load cuda
HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --label \\
  torchrun --node-rank $SLURM_NODEID train.py
"""


def script(directives, body="true"):
    return f"#!/bin/bash\n#SBATCH {directives}\n{body}\n"


def test_a_training_script_becomes_a_gang_and_the_rest_is_listed_by_line():
    conversion = converted(TRAINING)
    assert conversion.content == {
        "name": "train",
        "team": "vision",
        "source": {"path": "."},
        "env": {"SLURM_NODEID": "$FABRIC_REPLICA"},
        "expand": True,
        "resources": {"gpu": {"count": 4, "models": ["a100"]}, "cpu": 32, "memory": "64Gi"},
        "replicas": 2,
        "topology": {"one_per_node": True},
        "pools": ["a100", "h100"],
        "timeout": "1h30m",
        "command": '#!/bin/bash\nmodule load cuda\nHEAD=$(echo "$MASTER_ADDR")\n'
        "torchrun --node-rank $SLURM_NODEID train.py\n",
    }
    assert [(note.line, note.subject) for note in conversion.not_carried] == [
        (6, "--mail-type=END"),
        (7, "module"),
        (9, "srun"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_reads_like_a_clean_one(encoding):
    assert convert(TRAINING.replace("\n", "\r\n").encode(encoding), "original") == converted(TRAINING)


@pytest.mark.parametrize(
    ("directives", "key", "value"),
    [
        ("-t 10:30", "timeout", "11m"),
        ("-t 2-3", "timeout", "2d3h"),
        ("-t 1-0:5", "timeout", "1d5m"),
        ("--mem=4000", "resources", {"cpu": 1, "memory": "4000Mi"}),
        ("-n 3 -c 5 --mem-per-cpu=2G --tmp=1T", "resources", {"cpu": 15, "memory": "30Gi", "scratch": "1Ti"}),
        ("-G 4 --cpus-per-gpu=6 --mem-per-gpu=20G", "resources", {"gpu": 4, "cpu": 24, "memory": "80Gi"}),
        ("-N 2 --gpus=5", "resources", {"gpu": 3, "cpu": 1}),
        ("--gres=gpu:1g.10gb:1 --exclusive", "resources", {"gpu": {"count": 1, "mig": "1g.10gb"}}),
        ("-G1 -C a100|h100", "resources", {"gpu": {"count": 1, "models": ["a100", "h100"]}, "cpu": 1}),
        ("-n 12 --ntasks-per-node=4", "replicas", 3),
        ("--nodes=2-4", "replicas", 2),
        ("--array=1-7:3,20%2", "max_parallel", 2),
        ("--array=1-7:3,20%2", "sweep", {"index": [1, 4, 7, 20]}),
        ("-Hv --job 'two words'", "name", "two words"),
        ("--export=ALL,PRICE=$5", "env", {"PRICE": "$5"}),
        ("-w gpu-07", "node_labels", {"fabric.dev/node": "gpu-07"}),
        ("--container-image='nvcr.io#nvidia/pytorch:24.01'", "image", "nvcr.io/nvidia/pytorch:24.01"),
    ],
)
def test_options_have_slurms_meaning(directives, key, value):
    assert converted(script(directives)).content[key] == value


@pytest.mark.parametrize(
    ("directives", "body", "subjects"),
    [
        ("--mem=0 -t UNLIMITED", "true", ["--time=UNLIMITED", "--mem=0"]),
        ("--gres=gpu:1,lscratch:50 -C ib", "true", ["--gres=lscratch:50", "--constraint=ib"]),
        ("--array=0-9%2 -d afterok:12", "true", ["--dependency=afterok:12"]),
        ("--sites-own value", "true", ["--sites-own"]),
        ("-t 5", "nohup srun a\nsrun b\n./srun c", ["srun"]),
        ("-t 5 -t 6", "true", ["--time=5"]),
        ("-t 5", " #SBATCH -c 2\ntrue\n#SBATCH -c 3", ["#SBATCH -c 2", "#SBATCH -c 3"]),
        ("-n 4", "echo $SLURM_PROCID $SLURM_NODELIST\n# $SLURM_CONF", ["$SLURM_PROCID", "$SLURM_NODELIST"]),
    ],
)
def test_nothing_is_dropped_in_silence(directives, body, subjects):
    assert left_out(converted(script(directives, body))) == subjects


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("time srun -n 2 --mpi pmix ./a.out > log", "time ./a.out > log"),
        ("cd x && srun bash -c 'a; b' | tee log", "cd x && bash -c 'a; b' | tee log"),
        ('ARGS="--wait=60"\nsrun $ARGS python a.py', 'ARGS="--wait=60"\npython a.py'),
        ("RUN=torchrun\nsrun $RUN a.py", "RUN=torchrun\n$RUN a.py"),
        ("srun $UNKNOWN a.py", "srun $UNKNOWN a.py"),
        ("srun -N1 -w $head ray start", "srun -N1 -w $head ray start"),
        ("cat <<E\n#SBATCH -t 1\nE", "cat <<E\n#SBATCH -t 1\nE"),
        ("echo srun a\n# srun b", "echo srun a\n# srun b"),
    ],
)
def test_srun_is_removed_only_where_each_replica_can_take_its_place(before, after):
    assert converted(script("-N 2", before)).content["command"] == f"#!/bin/bash\n{after}\n"


def test_the_script_runs_with_slurms_variables_and_lightning_sees_no_slurm():
    body = (
        'srun echo "$SLURM_ARRAY_TASK_ID/$SLURM_NTASKS/$SLURM_CPUS_PER_TASK/$PRICE/$(printenv SLURM_NTASKS)"'
    )
    job = read_job(converted(script("-a 3-4 -n 2 -c 8 --export=PRICE=$X", body)).text().encode())
    env = {name: expanded(text, {"FABRIC_PARAM_INDEX": "4"}) for name, text in job.env.items()}
    ran = subprocess.run(["bash", "-c", *job.command], env=env | {"PATH": os.defpath}, capture_output=True)
    assert (job.expand, ran.stdout) == (True, b"4/2/8/$X/\n")


@pytest.mark.parametrize(
    ("directives", "message"),
    [
        ("--mem=1.5G", "original:2: --mem=1.5G: '1.5G' is not a size that Slurm reads"),
        ("-t 2h", "original:2: --time=2h: '2h' is not a time that Slurm reads"),
        ("--mem=1G --mem-per-cpu=1G", "sbatch refuses it beside --mem"),
        ("--array=0-999999999", "a sweep has at most 1,000 jobs"),
        ("--gres=gpu:a100:1,gpu:v100:1", "several kinds of GPU"),
        ("--nodes = 2", "original:2: 2: is not an option"),
        ("-J 'open", "a quote that is not closed"),
        ("--time", "needs a value"),
        ("hetjob", "heterogeneous"),
        ("-N 5000", "original:2: --nodes=5000: as `replicas` here"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_line(directives, message):
    assert message in refusal(script(directives))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(" \t\n#:-'\"\\{}$aé\x1b\x85\u2028", max_size=30))
def test_any_text_stays_text_in_the_command_and_in_the_comments(text):
    comment = text.replace("\n", "").replace("'", "")
    conversion = convert(script(f"--comment='{comment}'", f"true\n{text}\nend").encode())
    job = read_job(conversion.text().encode())
    assert job.command == (f"#!/bin/bash\ntrue\n{text}\nend\n",)
    assert job.model_fields_set == {"source", "resources", "command"}
