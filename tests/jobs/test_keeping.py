"""Checkpoints, results and sources: none is lost, and what cannot be kept is named."""

import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

import pytest

from fabric_jobs.storage import checkpoints, open_store
from tests.support.jobs import output_of, printed, python, started
from tests.support.kube_nodes import node
from tests.support.repositories import committed, git_home, write  # noqa: F401
from tests.support.waiting import wait_until

SAVES_ON_TERM = """
cd $FABRIC_CHECKPOINT_DIR
if [ -e last ]; then cat last/step; echo again >> last/step; exit $ENDING; fi
save() { mkdir step-7; echo seven > step-7/step; ln -s step-7 last; exit $1; }
trap 'save 0' TERM
[ "$CRASH" != yes ] || save 3
echo ready; sleep 600 & wait
"""
LEAVES_ALL_KINDS = python(r"""
    import os, pathlib
    os.chdir(os.environ["FABRIC_OUTPUT_DIR"])
    saved = pathlib.Path(os.environ["FABRIC_CHECKPOINT_DIR"])
    odd = ("a\ttab", "two\nlines", "back\\slash", "100% #1?")
    for path in (*odd, "step-2/model", "run.sh", saved / "best/weights"):
        pathlib.Path(path).parent.mkdir(exist_ok=True)
        pathlib.Path(path).write_text(os.path.basename(path))
        os.utime(path, (1e9, 1e9))
    os.chmod("run.sh", 0o755)
    os.makedirs("empty/too")
    os.symlink("step-2", "latest")
    os.symlink(os.path.abspath("step-2/model"), "model")
    os.symlink(saved / "best/weights", "best.pt")
    os.symlink(saved / "best", "best")
""")
AS_LEFT = {
    **{name: (name, False, 10**9) for name in ("a\ttab", "two\nlines", "back\\slash", "100% #1?")},
    "step-2/model": ("model", False, 10**9),
    "run.sh": ("run.sh", True, 10**9),
    "best.pt": ("weights", False, 10**9),
    "best/weights": ("weights", False, 10**9),
    "empty/too": "empty",
    "latest": "-> step-2",
    "model": "-> step-2/model",
}


def described(root):
    def describe(path):
        if path.is_symlink():
            return f"-> {path.readlink()}"
        if path.is_dir():
            return None if any(path.iterdir()) else "empty"
        return path.read_text(), bool(path.stat().st_mode & 0o100), path.stat().st_mtime

    return {str(path.relative_to(root)): what for path in root.rglob("*") if (what := describe(path))}


@pytest.fixture
def s3_settings(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("end", ["timeout", "cancelled_by", "exit_code"])
@pytest.mark.slow
def test_j8_the_last_checkpoint_is_kept_and_can_be_resumed_more_than_once(system, end):
    request = {"command": SAVES_ON_TERM, "env": {"ENDING": 0, "CRASH": "yes" if end == "exit_code" else "no"}}
    if end == "cancelled_by":
        system.client.cancel(job := started(system, **request))
    else:
        job = system.submit(request | {"timeout": "3s"})

    assert f"`fabctl rerun {job} --resume`" in system.fabctl("wait", job, expect=1).stdout
    assert "6B, kept until" in system.fabctl("status", job).stdout
    for _ in range(2):
        again = system.fabctl("rerun", job[:8], "--resume", "--wait", "--json").json()["id"]
        assert printed(system, again) == "seven\n"
    assert f"from the checkpoint of {job}" in system.fabctl("status", again).stdout
    assert "succeeded, so its checkpoint" in system.fabctl("rerun", again, "--resume", expect=2).stderr


def test_a_resumed_job_that_fails_passes_on_what_it_added(system):
    first = system.run({"command": SAVES_ON_TERM, "env": {"CRASH": "yes"}})
    second = system.run({"command": SAVES_ON_TERM, "env": {"ENDING": 1}, "resume": first.id[:8]})
    assert output_of(system, command=SAVES_ON_TERM, env={"ENDING": 0}, resume=second.id) == "seven\nagain\n"


def test_retries_cover_a_timeout(local):
    job = local.run({"command": SAVES_ON_TERM, "env": {"ENDING": 0}, "timeout": "2s", "retries": 1})
    assert (job.phase, job.runs[0].reason.code, printed(local, job.id)) == ("succeeded", "timeout", "seven\n")


def test_only_a_teams_own_kept_checkpoint_can_be_resumed(local):
    saved = local.run({"command": SAVES_ON_TERM, "env": {"CRASH": "yes"}})
    unsaved = local.run({"command": "false"})

    stranger = local.run({"command": "true", "team": "other", "resume": saved.id})

    assert [problem.code for problem in stranger.problems] == ["no_checkpoint"]
    assert (
        "left nothing in FABRIC_CHECKPOINT_DIR"
        in local.fabctl("rerun", unsaved.id, "--resume", expect=2).stderr
    )


def test_a_checkpoint_goes_when_its_time_is_over(system, s3_settings):
    config = system.client.config().config
    system.client.apply_config(config | {"retention": {"checkpoints": "1s"}})
    job = system.run({"command": SAVES_ON_TERM, "env": {"CRASH": "yes"}}).id
    store = open_store(system.part("executor").env["FABRIC_STORE"])

    def remains():
        return [*store.walk(f"checkpoints/{job}"), *system.work.glob(f"checkpoints/{job}*")]

    def is_overdue():
        with suppress(FileNotFoundError, ValueError):  # it may be coming or going
            marks = system.work.glob(f"checkpoints/{job}*.until")
            return any(int(mark.read_text()) < time.time() * 1000 for mark in marks)

    assert remains()
    wait_until(lambda: system.client.job(job).checkpoint is None)
    assert "was kept until" in system.fabctl("rerun", job, "--resume", expect=2).stderr

    if system.work.exists():
        # On disk, its time counts from when the executor sees the outcome, at the latest in a start's sweep.
        system.part("executor").stop()
        system.part("executor").start()
        wait_until(lambda: not remains() or is_overdue())
        system.part("executor").stop()
        system.part("executor").start()
    else:
        system.client.gc()
    wait_until(lambda: not remains(), "the sweep that a start brings, or the collection")
    system.client.apply_config(config)


def test_a_lost_node_costs_only_the_checkpoint_that_was_not_finished(site, s3_settings):
    program = """
        import os, time
        os.chdir(os.environ["FABRIC_CHECKPOINT_DIR"])
        if os.environ["FABRIC_RUN"] == "2":
            raise SystemExit(print(open("model").read()))
        events = open("events.out.tfevents.1", "w")
        open("model", "w").write("first")
        print("ready", flush=True)
        while not os.path.exists(os.environ["GO"]):
            print("step", file=events, flush=True)
            time.sleep(0.1)
        half = open("model", "w")
        print("sec", end="", file=half, flush=True)
        time.sleep(4)
        print("stalled", flush=True)
        time.sleep(600)
    """
    go, store = site.folder / "go", open_store(f"{site.bucket}/store")
    site.add_nodes(node("mortal", "own", labels={"rack": "r7"}))
    site.configure(silent_node="1s")
    job = started(site.system, command=python(program), env={"GO": str(go)}, node_labels={"rack": "r7"})
    wait_until(lambda: checkpoints.latest(store, job, 1, 1), "the first checkpoint")
    go.touch()
    wait_until(lambda: "stalled" in printed(site.system, job))
    site.add_nodes(node("spare", "own", labels={"rack": "r7"}))

    site.kubelet.lose("mortal")

    assert [run.ending for run in site.system.until(job).runs] == ["lost", "completed"]
    assert printed(site.system, job) == "first\n"
    site.configure()
    wait_until(lambda: not list(store.walk(f"checkpoints/{job}")), "the checkpoint to be cleared")


def test_j9_outputs_reach_the_download_and_the_next_job_as_they_were_left(system, tmp_path):
    job = system.run({"command": LEAVES_ALL_KINDS})
    assert (job.message, job.unpublished) == ("its results are durable", 0)

    for _ in range(2):
        system.fabctl("download", job.id, tmp_path / "download")
    inputs = {"all": f"job:{job.id}", "linked": f"job:{job.id}/latest", "script": f"job:{job.id}/run.sh"}
    copy = f"cd $FABRIC_INPUT_DIR && cp -a all/. {tmp_path}/next && cat linked/model && test -x script"

    assert output_of(system, command=copy, inputs=inputs) == "model"
    assert described(tmp_path / "download/outputs") == described(tmp_path / "next") == AS_LEFT


def test_j9_what_cannot_be_published_is_named(system):
    job = system.submit(
        {"command": "cd $FABRIC_OUTPUT_DIR && ln -s /etc/hostname host && mkfifo pipe && touch fine"}
    )

    waited = system.fabctl("wait", job)

    for text in (
        waited.stdout + waited.stderr,
        system.fabctl("status", job).stdout,
        system.fabctl("why", job).stdout,
    ):
        assert "are durable" not in text
        assert "outputs/host (a link that leads out of the run's folders), outputs/pipe (a pipe" in text


@pytest.mark.parametrize("deleted", ["everything", "outputs/b"])
def test_j10_a_job_after_one_whose_results_are_gone_fails(system, s3_settings, deleted):
    earlier = system.run({"command": "cd $FABRIC_OUTPUT_DIR && touch a b"})
    root, name = earlier.outputs.rsplit("/", 1)
    store = open_store(root)
    store.delete_tree(name) if deleted == "everything" else store.delete(f"{name}/{deleted}")

    later = system.run({"command": "true", "after": earlier.id})

    assert (later.phase, later.code) == ("failed", "preparation_failed")


def test_a_job_after_one_that_left_nothing_gets_an_empty_folder(system):
    earlier = system.run({"command": "true"}).id
    assert output_of(system, command=f"ls -A $FABRIC_INPUT_DIR/{earlier}/", after=earlier) == ""


@pytest.mark.usefixtures("git_home")
def test_j11_the_source_is_what_git_would_give_and_what_it_lacks_is_said(local, tmp_path):
    files = {
        ".gitignore": "data/\n",
        "pkg/data/loader.py": "",
        "job.yaml": "{source: ., command: find . -type f}",
    }
    folder = write(
        committed(tmp_path / "code", files), {"data/big": "", "private.env": "", ".git/info/exclude": "*.env"}
    )

    checked = local.fabctl("check", folder / "job.yaml").stdout
    job = local.fabctl("submit", folder / "job.yaml", "--json").json()["id"]

    for text in (checked, local.fabctl("wait", job).stderr, local.fabctl("status", job).stdout):
        assert "data/" in text
    assert sorted(map(os.path.normpath, printed(local, job).split())) == sorted(files)


def test_j12_check_says_what_a_job_would_get(local):
    checked = local.fabctl("check", "-", input="{command: ls, resources: {gpu: 8, cpu: 96}}").stdout
    assert "It would get 8 GPUs, 96 cores, 1Ti of memory" in checked


def test_v2_a_job_over_its_scratch_is_stopped_and_keeps_its_outputs_and_log(system):
    script = "trap 'exit 0' TERM; echo kept | tee $FABRIC_OUTPUT_DIR/a"
    script += "; head -c 3000000 /dev/zero > ~/big; sleep 600"

    job = system.run({"command": script, "resources": {"scratch": "2Mi"}})

    assert (job.code, printed(system, job.id)) == ("out_of_scratch", "kept\n")
    assert [Path(file.path).name for file in system.client.manifest(job.id).partial] == ["a"]


def test_a_slow_save_under_a_shell_is_kept_with_its_links(system):
    program = """
        import os, signal, time
        def save(*_):
            with open("model", "w") as file:
                time.sleep(2)
                file.write("whole")
            os.symlink("/etc", "base")
            os.symlink(os.path.abspath("model"), "last")
            raise SystemExit
        signal.signal(signal.SIGTERM, save)
        print("ready", flush=True)
        time.sleep(600)
    """
    job = started(system, command=f"cd $FABRIC_CHECKPOINT_DIR; {shlex.join(python(program))} | cat; echo on")
    system.client.cancel(job)
    system.until(job)

    resumed = output_of(
        system, command="cd $FABRIC_CHECKPOINT_DIR && readlink base last && cat last", resume=job
    )

    assert resumed == "/etc\nmodel\nwhole"


def test_a_pod_that_is_stopped_in_the_middle_of_a_save_keeps_the_one_before(site, s3_settings, tmp_path):
    rewrite = (
        f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; (echo half; echo ready >&2; exec sleep 600) > model"
    )
    job = site.system.submit({"command": f"cd $FABRIC_CHECKPOINT_DIR; echo good > model; {rewrite}"})
    wait_until(lambda: checkpoints.latest(open_store(f"{site.bucket}/store"), job, 1, 1))
    (tmp_path / "go").touch()
    wait_until(lambda: "ready" in printed(site.system, job))

    site.client.cancel(job)

    site.system.until(job)
    assert "the one before it is kept" in printed(site.system, job)
    assert output_of(site.system, command="cat $FABRIC_CHECKPOINT_DIR/model", resume=job) == "good\n"
