"""Steps that hand their outputs on, fail and are repaired."""

import json

import pytest

from fabric_jobs.client import RefusedError
from fabric_jobs.executor.kubernetes.pod import commands
from fabric_schemas.files.job import MAX_STRING_BYTES

pytestmark = pytest.mark.slow

SMALL = {"resources": {"cpu": "100m", "memory": "512Mi"}}
TRAIN = """
test "$FABRIC_JOB_ID" != "${FABRIC_JOB_ID%%-*}-train-1" || exit 3
top=$(cat "$FABRIC_INPUT_DIR/prepare/top")
echo "{\\"loss\\": $((top - FABRIC_PARAM_X))}" > "$FABRIC_OUTPUT_DIR/metrics.json"
"""


def pipeline(size, max_parallel):
    steps = {
        "prepare": {"command": f'echo {size} > "$FABRIC_OUTPUT_DIR/top"'},
        "train": {
            "after": "prepare",
            "command": TRAIN,
            "sweep": {"x": list(range(size))},
            "max_parallel": max_parallel,
        },
        "gather": {
            "after": "train",
            "command": 'cat "$FABRIC_INPUT_DIR"/train/*/metrics.json > "$FABRIC_OUTPUT_DIR/all"',
        },
        "clean-up": {"after": "gather", "when": "any", "command": 'ls "$FABRIC_INPUT_DIR/gather"'},
    }
    return SMALL | {"steps": steps}


def fail_and_repair(system, tmp_path, size, max_parallel):
    client = system.client
    (tmp_path / "steps.yaml").write_text(json.dumps(pipeline(size, max_parallel)))
    first = system.fabctl("submit", tmp_path / "steps.yaml", "--wait", "--json", expect=1, timeout=280).json()
    name = first["id"]
    assert [(step["name"], step["phase"]) for step in first["steps"]] == [
        ("prepare", "succeeded"),
        ("train", "failed"),
        ("gather", "failed"),
        ("clean-up", "succeeded"),
    ]

    repaired = system.fabctl("rerun", name, "--failed", "--wait")
    assert f"{name}-train-1-r2, {name}-gather-r2 and {name}-clean-up-r2 were submitted" in repaired.stderr
    assert client.sweep(name).counts == {"succeeded": size + 3}
    losses = [json.loads(line)["loss"] for line in client.read(f"{name}-gather-r2", "all").splitlines()]
    assert sorted(losses) == list(range(1, size + 1))
    assert "".join(client.logs(f"{name}-clean-up-r2")) == "all\n"
    assert client.job(f"{name}-gather").repaired_as == f"{name}-gather-r2"
    assert not client.repair(name).created

    runs = [run for job in client.all_jobs(sweep=f"{name}-train") for run in job.runs]
    assert (
        max(sum(other.placed <= run.placed < other.ended for other in runs) for run in runs) == max_parallel
    )
    return name


def test_one_command_repairs_a_pipeline(system, tmp_path):
    name = fail_and_repair(system, tmp_path, 3, 2)
    table = system.client.table(f"{name}-train", sort="loss")
    assert [(row.id, row.params, row.metrics) for row in table.rows] == [
        (f"{name}-train-2", {"x": 2}, {"loss": 1}),
        (f"{name}-train-1-r2", {"x": 1}, {"loss": 2}),
        (f"{name}-train-0", {"x": 0}, {"loss": 3}),
    ]


@pytest.mark.timeout(900)
def test_the_same_with_a_sweep_of_300(local, tmp_path):
    fail_and_repair(local, tmp_path, 300, 8)


def test_a_job_follows_a_sweep_of_the_largest_size(local):
    made = local.client.submit(
        SMALL | {"command": 'echo > "$FABRIC_OUTPUT_DIR/f"', "sweep": {"x": list(range(1000))}}
    )
    job = local.run(
        SMALL | {"after": made.id, "command": 'cat "$FABRIC_INPUT_DIR"/*/f | wc -l'}, timeout_s=280
    )
    assert "".join(local.client.logs(job.id)).strip() == "1000"


def test_a_pod_gets_an_order_of_any_length():
    order = {"inputs": {f"train/{n}": "s3://results/" + "x" * 200 for n in range(1000)}}
    words = commands.agent("prepare", order)
    assert max(map(len, words)) <= MAX_STRING_BYTES
    assert json.loads("".join(words[words.index("prepare") + 1 :])) == order


FAILS_AT_FIRST = 'case $FABRIC_JOB_ID in *-r2) ;; *) test "$FABRIC_PARAM_X" = 0 ;; esac'


def test_a_repair_frees_jobs_that_were_submitted_apart(local):
    client = local.client
    sweep = client.submit(SMALL | {"command": FAILS_AT_FIRST, "sweep": {"x": [0, 1]}}).id
    gather = local.submit(SMALL | {"command": 'ls "$FABRIC_INPUT_DIR"', "after": sweep})
    unrelated = local.run(SMALL | {"command": "false"})
    assert client.wait(sweep).phase == "failed"
    assert client.wait(gather).phase in ("failed", "rejected")

    assert client.repair(sweep).jobs == (f"{sweep}-1-r2", f"{gather}-r2")
    assert client.wait(f"{gather}-r2").phase == client.wait(sweep).phase == "succeeded"
    assert "".join(client.logs(f"{gather}-r2")).split() == [f"{sweep}-0", f"{sweep}-1"]
    assert client.job(unrelated.id).repaired_as is None
    assert local.run(SMALL | {"command": "true", "after": f"{sweep}-1"}).phase == "succeeded"


def test_a_repair_while_the_rest_runs_lets_no_later_step_start_early(local, tmp_path):
    client, gate = local.client, tmp_path / "gate"
    steps = {
        "slow": {"command": f"until test -e {gate}; do sleep 0.1; done"},
        "flaky": {"command": FAILS_AT_FIRST},
        "gather": {"after": ["slow", "flaky"], "command": "true"},
        "clean": {"after": "gather", "when": "any", "command": "true"},
        "alarm": {"after": "gather", "when": "failure", "command": "true"},
        "page": {"after": "alarm", "command": "true"},
    }
    name = client.submit(SMALL | {"steps": steps}).id
    assert client.wait(f"{name}-flaky").phase == "failed"
    with pytest.raises(TimeoutError, match="is still"):
        client.wait(name, timeout_s=0.2)
    client.repair(name)
    gate.touch()

    assert client.wait(name).phase == "succeeded"
    ran = {job.id.removeprefix(f"{name}-") for job in client.all_jobs(sweep=name) if job.runs}
    assert ran == {"slow", "flaky", "flaky-r2", "gather-r2", "clean-r2"}


def test_a_key_makes_one_pipeline_and_a_rerun_another(local):
    client, request = local.client, SMALL | {"command": "true", "steps": {"a": {}, "b": {"after": "a"}}}
    first = client.submit(request, key="one pipeline")
    for other in (request, SMALL | {"command": "true"}, request | {"steps": {"c": {}}}):
        again = client.submit(other, key="one pipeline")
        assert (again.created, again.id, again.jobs) == (False, first.id, first.jobs)

    second = client.rerun(first.id, key="again")
    assert not client.rerun(first.id, key="again").created
    assert client.wait(second.id).phase == "succeeded"
    assert client.job(f"{second.id}-b").spec.after == (f"{second.id}-a",)


def test_check_names_the_step_that_could_never_run(local):
    steps = {"a": {}, "b": {"after": "a", "resources": {"gpu": 64}}}
    result = local.client.check({"command": "true", "steps": steps})
    assert [problem.message[:8] for problem in result.problems] == ["step b: "]
    with pytest.raises(RefusedError, match="is a sweep"):
        local.client.submit(
            {"command": "x", "steps": {"a": {"sweep": {"x": [1]}}, "b": {"inputs": {"i": "job:a"}}}}
        )


def test_every_command_takes_a_sweeps_id(local, tmp_path):
    program = "import sys; print('got', sys.argv[1]); print('got', sys.argv[1], file=open(sys.argv[2], 'w'))"
    command = ["python3", "-c", program, "$FABRIC_PARAM_WORD", "$FABRIC_OUTPUT_DIR/f"]
    request = SMALL | {"command": command, "expand": True, "sweep": {"word": ["a b", "$(c)"]}}
    sweep = local.client.submit(request).id
    local.client.wait(sweep)

    def says(*arguments):
        return local.fabctl(*arguments, sweep[:8]).stdout

    assert "got a b" in (logs := says("logs"))
    assert "got $(c)" in logs
    assert "2 succeeded" in says("why")
    assert says("status", "--csv").startswith("id,phase,run_seconds,word")
    for listing in ("timeline", "events", "trace", "goodput"):
        assert f"{sweep}-1" in says(listing)
    local.fabctl("download", sweep, tmp_path)
    assert (tmp_path / f"{sweep}-0/outputs/f").read_text() == "got a b\n"
