"""Each script goes to a real Slurm and to the converter, and `sacct`'s record of it to the simulator."""

import tempfile
from pathlib import Path

import pytest

from fabric_jobs.convert.formats import convert
from fabric_schemas.files.job import read_job
from fabric_schemas.units import parse_bytes, parse_duration
from tests.support.slurm import AccountedSlurm
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DIRECTIVES = {
    "64G is binary, and a bare time is minutes": "--mem=64G --time=90",
    "bare memory is MiB, and M:S is rounded up": "--mem 4000 -t 10:30",
    "KiB are rounded up, and days have hours": "--mem=1500000K --time=1-12",
    "terabytes, and days with minutes": "--mem=1T -t 2-03:30 -c 64",
    "letters with their values attached": "-N2 -n8 -c4 -t1:00:01 --mem=8gb -Aspeech -Jshort",
    "memory for each CPU": "--ntasks=3 --cpus-per-task=5 --mem-per-cpu=2G -t 5",
    "gres are for each node": "--nodes=3 --gres=gpu:4 --mem=100G --time=4:00:00",
    "gres with a type": "--gres=gpu:a100:2 -c 12 --mem=48G -t 30",
    "gres without a count": "--gres=gpu --mem=1G -t 30",
    "gpus are for the whole job": "--nodes=2 --gpus=16 --mem=32G -t 30",
    "a task for each GPU": "-N 2 --gpus-per-node=a100:8 --ntasks-per-node=8 -c 6 --mem=1G -t 9",
    "gpus for each task": "-N 2 --ntasks=4 --ntasks-per-node=2 --gpus-per-task=2 --mem=9G -t 30",
    "CPUs and memory for each GPU": "--gres=gpu:4 --cpus-per-gpu=6 --mem-per-gpu=20G -t 30",
    "nodes follow from tasks": "--ntasks=12 --ntasks-per-node=4 --mem-per-cpu=512 -t 30",
    "nodes follow from GPUs": "--gpus=8 --gpus-per-node=4 --mem=2G -t 30",
    "no node is without a task": "--nodes=4 --ntasks=2 --mem=2G -t 30",
    "the last of a repeated option counts": "--time=5 --mem=1G\n#SBATCH --time=50 --mem=3G",
    "a command ends the directives": "--time=5 --mem=1G\n\n# a comment\ncd /\n#SBATCH --time=50 --gres=gpu:8",
    "comments and indentation": "-t 7 --mem=1G # -c 9\n##SBATCH -c 8\n #SBATCH -N 2\n# SBATCH -c 3",
    "abbreviations": "--job='a-b' --cpus-per-t \"3\" --acco=vision --tasks-per-node 2 --mem=1G -t 8",
    "the least CPUs of a node, and its disk": "--mincpus=10 --tmp=200G --mem=1G -t 30",
    "an array with a step": "--array=1-7:3,20 --gpus=1 --mem=5G -t 0:45",
}


def script(directives):
    usual = "--partition=gpu --account=default --output=/dev/null"
    return f"#!/bin/bash\n#SBATCH {usual}\n#SBATCH {directives}\nsrun true\n"


@pytest.fixture(scope="module")
def slurm():
    # pytest's own folders make too long a path for a socket.
    with tempfile.TemporaryDirectory() as folder, AccountedSlurm(Path(folder)) as running:
        running.add_accounts("default", "speech", "vision")
        yield running


@pytest.fixture(scope="module")
def submitted(slurm):
    jobs = {name: slurm.sbatch(script(directives)) for name, directives in DIRECTIVES.items()}
    wait_until(
        lambda: not slurm.call("squeue", "--noheader", "--states=PENDING"), "every job to be allocated"
    )
    return jobs


def totals(job):
    """Of all its replicas."""
    needs, gpu = job.resources, job.resources.gpu
    return {
        "nodes": job.replicas,
        "cpus": needs.cpu_milli // 1000 * job.replicas,
        "memory_bytes": needs.memory_bytes * job.replicas,
        "gpus": gpu.count_milli // 1000 * job.replicas if gpu else 0,
        "timeout_ms": job.timeout_ms,
    }


def binary(size):
    return parse_bytes(size if size == "0" else f"{size}i")


@pytest.mark.parametrize("name", DIRECTIVES)
def test_a_converted_script_asks_for_what_slurm_allocates_it(slurm, submitted, name):
    job = read_job(convert(script(DIRECTIVES[name]).encode(), "job.sh").text().encode())
    said = slurm.show(submitted[name])
    allocated = dict(pair.split("=") for pair in said["TRES"].split(","))

    assert totals(job) == {
        "nodes": int(allocated["node"]),
        "cpus": int(allocated["cpu"]),
        "memory_bytes": binary(allocated["mem"]),
        "gpus": int(allocated.get("gres/gpu", 0)),
        "timeout_ms": parse_duration(said["TimeLimit"]),
    }
    assert (job.resources.scratch_bytes or 0) == binary(said["MinTmpDiskNode"])
    assert (job.name, job.team) == (said["JobName"].removesuffix(".sh"), said["Account"])
    tasks = slurm.call("squeue", "--noheader", "--array", "--format=%K", f"--jobs={submitted[name]}").split()
    assert set(map(str, job.sweep.get("index", ["N/A"]))) == set(tasks)
