"""Jobs that succeed."""

import subprocess
import sys

import yaml

from tests.support.waiting import wait_until

MEET = """
if [ "$RANK" = 0 ]; then
    nc -l -p "$MASTER_PORT" > "$FABRIC_OUTPUT_DIR/met"
else
    until echo "rank $RANK" | nc "$MASTER_ADDR" "$MASTER_PORT"; do sleep 1; done
fi
"""


def test_a_job_runs_its_source_on_its_input_and_its_outputs_are_downloaded(site, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/shout.sh").write_text(
        'find "$FABRIC_INPUT_DIR" -type f | xargs cat | tr a-z A-Z > "$FABRIC_OUTPUT_DIR/loud"; echo shouted'
    )
    inputs = {"text": site.put("corpus/text", b"quiet words")}
    request = {"source": {"path": "code"}, "command": ["sh", "shout.sh"], "inputs": inputs}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(request))

    job = site.until(site.system.fabctl("submit", tmp_path / "job.yaml", "--json").json()["id"])

    assert job.phase == "succeeded", job.message
    assert site.results(job.id)["outputs/loud"] == b"QUIET WORDS"
    assert site.log(job.id) == "shouted\n"
    phases = list(dict.fromkeys(interval.phase for interval in site.client.timeline(job.id)))
    assert phases[-5:] == ["pulling", "preparing", "running", "publishing", "succeeded"]
    wait_until(lambda: not site.left_of(job.id), "the pod to go")


def test_logs_are_followed_while_the_job_runs_and_to_its_end(site):
    job = site.system.submit({"command": "trap 'echo last; exit' TERM; echo first; sleep 3600 & wait"})
    site.until(job, "running")
    command = [sys.executable, "-m", "fabric_jobs.cli", "logs", "-f", job]
    env = {"FABRIC_STATE": str(site.system.folder)}

    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline() == "first\n"
            assert site.client.job(job).phase == "running"
            site.client.cancel(job)
            assert follower.stdout.read() == "last\n"
        finally:
            follower.kill()


def test_a_gang_of_two_meets_through_the_clusters_dns(site):
    job = site.run({"command": MEET, "replicas": 2})

    assert job.phase == "succeeded", job.message
    assert site.results(job.id)["outputs/replica-0/met"] == b"rank 1\n"


def test_a_job_writes_to_its_volume(site):
    site.add_volume("cache")

    job = site.run({"command": "id -u > /cache/writer", "volumes": {"cache": "/cache"}})

    assert job.phase == "succeeded", job.message
    assert site.read_volume("cache", "writer") == "1000\n"
    assert site.read_volume("cache", "other") is None
