"""Each script goes to a real Slurm and to the converter, and `sacct`'s record of it to the simulator."""

import shlex
import tempfile
from pathlib import Path

import pytest

from fabric_jobs.convert.formats import convert
from fabric_jobs.simulator.sacct import COMMAND, read_history
from fabric_schemas.config import Config
from fabric_schemas.files.job import read_job
from fabric_schemas.units import parse_bytes, parse_duration, parse_time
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
    "an array with a step and a throttle": "--array=1-7:3,20%4 --gpus=1 --mem=5G -t 0:45",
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
    assert job.max_parallel == (int(said.get("ArrayTaskThrottle", 0)) or None)
    tasks = slurm.call("squeue", "--noheader", "--array", "--format=%K", f"--jobs={submitted[name]}").split()
    assert set(map(str, job.sweep.get("index", ["N/A"]))) == set(tasks)


def history(slurm, command=COMMAND):
    return read_history(slurm.call(*shlex.split(command)).encode(), "sacct.txt", Config())


def is_recorded(slurm, job, state):
    return slurm.call("sacct", "--noheader", "--allocations", "--format=State", f"--jobs={job}").split()[
        :1
    ] == [state]


@pytest.mark.parametrize("name", DIRECTIVES)
def test_saccts_record_of_a_script_is_the_job_that_it_converts_to(slurm, submitted, name):
    job = read_job(convert(script(DIRECTIVES[name]).encode(), "job.sh").text().encode())
    wait_until(lambda: is_recorded(slurm, submitted[name], "RUNNING"), "the job to be accounted for")
    row = next(row for row in history(slurm).jobs if row.name.partition("_")[0] == submitted[name])

    assert (row.team, row.title.removesuffix(".sh")) == (job.team, job.name)
    assert totals(job) == {
        "nodes": row.replicas,
        "cpus": row.cpu_milli * row.replicas // 1000,
        "memory_bytes": row.memory_bytes * row.replicas,
        "gpus": row.gpu_milli * row.replicas // 1000,
        "timeout_ms": row.timeout_ms,
    }


@pytest.mark.parametrize(
    "command",
    [COMMAND, "sacct --parsable --units=K --format=JobID,JobName,Submit,Start,End,State,AllocTRES"],
    ids=["the manual's", "with steps, and a name in the middle"],
)
def test_the_waits_in_saccts_record_are_those_that_the_controller_saw(slurm, command):
    def submit(options):
        return slurm.sbatch(f"#!/bin/sh\n#SBATCH -p all -c 2 --mem=1 -t 1 -o /dev/null {options}\nsleep 2\n")

    jobs, cancelled = [submit("-J first"), submit("""-J '"second|b'""")], submit("--hold")
    slurm.call("scancel", cancelled)
    wait_until(lambda: is_recorded(slurm, jobs[-1], "COMPLETED"), "the jobs to be accounted for")
    read = history(slurm, command)
    results = {job.name: job for job in read.as_it_ran(()).jobs}
    runtimes_ms = {job.name: job.runtime_ms for job in read.jobs}

    assert cancelled not in results
    assert results[jobs[-1]].waited_ms >= 1000
    for job in jobs:
        said = slurm.show(job)
        submit_ms, start_ms, end_ms = (
            parse_time(f"{said[f'{key}Time']}Z") for key in ("Submit", "Start", "End")
        )
        assert (results[job].waited_ms, runtimes_ms[job]) == (start_ms - submit_ms, end_ms - start_ms)
