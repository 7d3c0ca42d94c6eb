"""The work that a release is given, so that its state folder holds some of everything."""

import io
import tarfile

from fabric_jobs.runtime.archive import SEGMENT_EVENTS
from tests.support.waiting import wait_until

CLOSED_NODE = "h100-1"
"""Left cordoned, so that the live jobs wait until a later release opens it."""

_WRITES_RESULTS = """
cp weights.txt "$FABRIC_OUTPUT_DIR" && cd "$FABRIC_OUTPUT_DIR"
mkdir metrics && echo 0.25 > metrics/loss.txt
ln -s weights.txt latest.txt
ln -s /dev/null outside.txt
"""
_READS_RESULTS = 'cat "$FABRIC_INPUT_DIR"/*/latest.txt > "$FABRIC_OUTPUT_DIR/read.txt"'
_LEAVES_A_PART = 'echo "run $FABRIC_RUN" | tee "$FABRIC_OUTPUT_DIR/part.txt"'
_SAVES_AND_RESUMES = """
test "$FABRIC_RUN" = 1 || exec cp "$FABRIC_CHECKPOINT_DIR/step.txt" "$FABRIC_OUTPUT_DIR/resumed.txt"
trap 'echo "saved by run 1" > "$FABRIC_CHECKPOINT_DIR/step.txt"; exit 0' TERM
echo training
sleep 600 & wait
"""


def live_through_it(up, api):
    wait_until(lambda: any(fence["sharing"] for fence in api.get("fences")), "a node to pass its probe")
    writer = _write_results(api)
    _fail_and_retry(api)
    _run_gangs(api)
    _share_gpus(api)
    _buy_a_machine(api)
    _sweep(api)
    _lose_a_run(up, api)
    _update_jobs(api)
    _resume_a_failed_job(api)
    _change_the_rules(api)
    _cancel_a_run_across_the_archives_edge(up, api)
    api.until(api.submit("reads", _READS_RESULTS, after=[writer]), phase="succeeded")
    victim, urgent = _preempt(api, "resumed")
    api.until(urgent, phase="succeeded")
    api.until(victim, phase="succeeded")
    _leave_jobs_waiting(up, api)


def _gpus(count, model):
    return {"gpu": {"count": count, "models": [model]}}


def _write_results(api):
    source, content = io.BytesIO(), b"weights\n"
    with tarfile.open(fileobj=source, mode="w:gz") as archive:
        member = tarfile.TarInfo("weights.txt")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    digest = api.call("PUT", "sources", content=source.getvalue())["digest"]
    job = api.submit("writes", _WRITES_RESULTS, source={"archive": digest}, resources=_gpus(1, "A100"))
    api.until(job, phase="succeeded")
    return job


def _fail_and_retry(api):
    gpu = _gpus(1, "A100")
    fails = api.submit("fails", f"{_LEAVES_A_PART}; exit 3", retries=1, resources=gpu)
    orphan = api.submit("after-a-failure", "echo never", after=[fails])
    flaky = api.submit("retried", f'{_LEAVES_A_PART}; test "$FABRIC_RUN" = 2', retries=2, resources=gpu)
    slow = api.submit("times-out", "sleep 600", timeout="1s", resources=gpu)
    api.until(api.submit("impossible", "echo never", resources=_gpus(64, "A100")), phase="rejected")
    api.until(fails, phase="failed")
    api.until(orphan, code="dependency_failed")
    api.until(flaky, phase="succeeded")
    api.until(slow, phase="failed")


def _run_gangs(api):
    gang = {"replicas": 2, "resources": _gpus(3, "A100"), "topology": {"within": "rack"}}
    writes = 'echo "$RANK of $WORLD_SIZE" | tee "$FABRIC_OUTPUT_DIR/rank-$RANK.txt"'
    whole = api.submit("gang", writes, **gang)
    broken = api.submit("gang-fails", 'test "$RANK" = 0 && exec sleep 600; exit 7', **gang)
    api.until(whole, phase="succeeded")
    api.until(broken, phase="failed")


def _share_gpus(api):
    slices = {"slice": _gpus(0.25, "A10"), "unfenced-slice": _gpus(0.5, "A100")}
    for job in [api.submit(name, "echo sliced", resources=gpu) for name, gpu in slices.items()]:
        api.until(job, phase="succeeded")


def _buy_a_machine(api):
    job = api.submit("bought", 'echo "on $FABRIC_NODE"', team="speech", resources=_gpus(1, "L4"))
    api.until(job, phase="succeeded")
    wait_until(lambda: not api.get("nodes", pool="burst"), "the idle machine to be given back")


def _sweep(api):
    """Its third job waits for the team's limit."""
    command = 'echo "$FABRIC_PARAM_RATE" > "$FABRIC_OUTPUT_DIR/rate.txt"'
    sweep = api.submit("sweep", command, team="vision", sweep={"rate": [1, 2, 3]}, resources=_gpus(2, "A100"))
    wait_until(lambda: api.get(f"sweeps/{sweep}")["phase"] == "succeeded", "the sweep to succeed")


def _lose_a_run(up, api):
    command = 'echo started; test "$FABRIC_RUN" = 2 || sleep 600'
    job = api.submit("lost", command, resources=_gpus(1, "A100"))
    api.until_it_prints(job, "started")
    up.stop()
    up.start()
    api.until(job, phase="succeeded")


def _update_jobs(api):
    gpu = _gpus(1, "H100")
    running = api.submit("extended", "echo started; sleep 600", timeout="10m", resources=gpu)
    api.until_it_prints(running, "started")
    api.call("POST", f"jobs/{running}/update", json={"timeout": "20m"})
    waiting = api.submit("updated", "echo updated", timeout="1h", resources=gpu, labels={"study": "frozen"})
    api.until(waiting, phase="queued", code="no_room")
    api.call("POST", f"jobs/{waiting}/update", json={"timeout": "30m"})
    api.call("POST", f"jobs/{running}/cancel")
    api.until(waiting, phase="succeeded")


def _resume_a_failed_job(api):
    failed = api.submit("saves-and-fails", 'echo saved > "$FABRIC_CHECKPOINT_DIR/step.txt"; exit 3')
    api.until(failed, phase="failed")
    command = 'cp "$FABRIC_CHECKPOINT_DIR/step.txt" "$FABRIC_OUTPUT_DIR"'
    api.until(api.submit("resumes-a-failure", command, resume=failed), phase="succeeded")


def _change_the_rules(api):
    """Earlier runs must keep the earlier price."""
    config = api.get("config")["config"]
    config["pools"][0]["usd_per_hour"] = 20
    config["teams"]["vision"]["limit"] = {"gpu": 3}
    api.call("PUT", "config", json=config)


def _cancel_a_run_across_the_archives_edge(up, api):
    """Only a full segment is archived. A health check that flaps is the cheapest way to fill one."""
    job = api.submit("cancelled", f"{_LEAVES_A_PART}; sleep 3000", resources=_gpus(2, "A100"))
    api.until_it_prints(job, "run 1")
    while not api.get("events", after=SEGMENT_EVENTS)["events"]:
        for _ in range(20):
            api.call("PUT", f"nodes/{CLOSED_NODE}/cordon", json={})
            api.call("DELETE", f"nodes/{CLOSED_NODE}/cordon")
    api.call("POST", f"jobs/{job}/cancel")
    api.until(job, phase="cancelled")
    publisher_log = up.state / "logs/publisher.log"
    wait_until(lambda: '"archived"' in publisher_log.read_text(), "the first segment to leave the stream")


def _preempt(api, name, urgent_command="echo urgent"):
    gpu = _gpus(1, "H100")
    victim = api.submit(name, _SAVES_AND_RESUMES, priority="low", preemptible=True, resources=gpu)
    api.until_it_prints(victim, "training")
    return victim, api.submit(f"displaces-{name}", urgent_command, priority="high", resources=gpu)


def _leave_jobs_waiting(up, api):
    victim, urgent = _preempt(api, "preempted", urgent_command="sleep 600")
    api.until(urgent, phase="running")
    api.call("PUT", f"nodes/{CLOSED_NODE}/cordon", json={"note": "until the upgrade"})
    api.call("POST", f"jobs/{urgent}/cancel")
    api.until(urgent, phase="cancelled")
    queued, held = (
        api.submit(name, "echo at last", resources=_gpus(1, "H100")) for name in ("queued", "held")
    )
    # A restart gives each waiting job its reason afresh. Have that happen now, not when the folder is opened.
    up.stop()
    up.start()
    for job in (victim, queued, held):
        api.until(job, phase="queued", code="nodes_unavailable")
    api.call("POST", f"jobs/{held}/hold")
    api.until(held, code="held")
