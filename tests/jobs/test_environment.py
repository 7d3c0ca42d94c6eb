"""What a job's command finds when it starts."""

import json
import os
import subprocess
import sys
import venv

import pytest

from tests.support.jobs import output_of, printed, python, started, wheel
from tests.support.kube_pods import SECRETS
from tests.support.waiting import wait_until

PRINT_ENVIRONMENT = python("import json, os; print(json.dumps(dict(os.environ)))")


@pytest.fixture(scope="module")
def own_venv(tmp_path_factory):
    """A researcher's virtual environment, with a package that Fabric's lacks."""
    folder = tmp_path_factory.mktemp("researcher")
    venv.create(folder / "venv", with_pip=True, symlinks=True)
    subprocess.run(
        [folder / "venv/bin/pip", "install", "-q", "--no-index", wheel(folder, "mine")], check=True
    )
    return folder / "venv"


def activated(folder):
    return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin{os.pathsep}{os.defpath}"}


def test_j1_sockets_can_be_made_in_tmpdir_however_long_the_state_folders_path(local):
    program = (
        "import multiprocessing, os; print(multiprocessing.Manager().list([7])[0], os.environ['TMPDIR'])"
    )

    answer, tmpdir = output_of(local, command=python(program)).split()

    assert answer == "7"
    wait_until(lambda: not os.path.lexists(tmpdir.rsplit("/", 2)[0]), "its shortcut to go")


def test_j2_the_user_has_a_name(system):
    assert output_of(system, command=python("import os; print(os.environ['USER'])")).strip()


def test_j3_a_job_runs_in_its_submitters_virtual_environment(local, own_venv):
    command = "python -c 'import mine'; mine; command -v pip; echo $VIRTUAL_ENV"

    done = local.fabctl("run", "--source", "none", "--", command, env=activated(own_venv))

    assert done.stdout.split() == [str(own_venv), f"{own_venv}/bin/pip", str(own_venv)]


def test_j3_a_job_from_elsewhere_has_a_python_that_is_not_fabrics(local):
    executor = local.part("executor")
    path, executor.env["PATH"] = executor.env["PATH"], f"{sys.prefix}/bin{os.pathsep}{executor.env['PATH']}"
    executor.restart()
    elsewhere = {"host": "a-laptop", "env": {"PATH": "/opt/homebrew/bin"}}

    prefix = output_of(local, command=["python", "-c", "import sys; print(sys.prefix)"], shell=elsewhere)

    executor.env["PATH"] = path
    assert prefix.strip() != sys.prefix


def test_a_variable_is_passed_through_by_its_name(local):
    run = ("run", "--source", "none", "-e", "RATE", "--", "printenv", "RATE")
    assert local.fabctl(*run, env={"RATE": "a=b c"}).stdout == "a=b c\n"
    assert local.fabctl("run", "--expand", *run[1:], env={"RATE": "a$b"}).stdout == "a$b\n"
    assert "RATE: it is not set here" in local.fabctl(*run, expect=2).stderr


def test_j4_j5_j7_launchers_are_told_of_every_gpu(system):
    def seen(replica=0, **request):
        job = system.run({"command": PRINT_ENVIRONMENT, **request})
        return json.loads(printed(system, job.id, replica=replica))

    alone = seen(resources={"gpu": 4, "cpu": 2})
    assert (alone["PET_NNODES"], alone["PET_NPROC_PER_NODE"], alone["OMP_NUM_THREADS"]) == ("1", "4", "1")
    assert alone["PET_MASTER_PORT"] == alone["MASTER_PORT"]
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} & alone.keys()
    second = seen(1, replicas=2, resources={"gpu": 8, "cpu": 180})
    assert (second["OMP_NUM_THREADS"], second["NODE_RANK"], second["PL_TRAINER_NUM_NODES"]) == (
        "22",
        "1",
        "2",
    )
    assert "LOCAL_RANK" not in second
    assert seen(replicas=2, resources={"gpu": 1})["LOCAL_RANK"] == "0"


def test_j4_runs_that_share_a_machine_have_ports_of_their_own(local):
    jobs = [started(local, command="echo $MASTER_PORT ready; sleep 600") for _ in range(3)]
    assert len({printed(local, job) for job in jobs}) == 3
    for job in jobs:
        local.client.cancel(job)


def test_a_setup_has_its_own_time_and_installs_into_the_run_alone(local, own_venv, tmp_path):
    wheel(tmp_path, "extra")
    (tmp_path / "requirements.txt").write_text("./extra-1-py3-none-any.whl")
    setup = "pip install --quiet --no-index -r requirements.txt"
    options = {"env": activated(own_venv), "cwd": tmp_path}

    job = local.fabctl("run", "--json", "--setup", setup, "--", "extra && mine", **options).json()["id"]

    # A command that was installed before, such as torchrun, must see what the setup added.
    extras, mines = printed(local, job).split()[-2:]
    assert extras == mines != str(own_venv)
    assert not list(own_venv.rglob("extra*.dist-info"))
    steps = [(interval.phase, interval.code) for interval in local.client.timeline(job)]
    assert steps[-4:-2] == [("preparing", "setting_up"), ("running", "running")]


def test_a_gangs_command_waits_for_every_setup_whose_output_can_be_followed(system, tmp_path):
    setup = f"echo ready; [ $FABRIC_REPLICA = 0 ] || until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    job = started(system, setup=setup, command=f"ls {tmp_path}", replicas=2)
    wait_until(lambda: system.client.job(job).code == "setting_up")
    assert system.client.job(job).phase == "preparing"

    (tmp_path / "go").touch()

    assert (system.until(job).phase, printed(system, job)) == ("succeeded", "ready\ngo\n")


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"setup": ["echo why", "sh -c 'exit 3' && true", "echo never"]}, "its `setup` exited with code 3"),
        ({"setup": "echo why; sleep 600", "timeout": "8s"}, "its `setup` reached its timeout of 8s"),
    ],
    ids=["fails", "hangs"],
)
def test_a_setup_that_goes_wrong_fails_the_job_before_its_command(system, request_, message):
    job = system.run({"command": "echo ran", **request_})

    assert (job.phase, job.message) == ("failed", f"{message}, so the command did not start")
    assert (job.runs[0].started, printed(system, job.id).split()[0]) == (None, "why")
    assert not {"ran", "never"} & set(printed(system, job.id).split())


def test_a_job_that_is_cancelled_in_its_setup_never_starts_its_command(system):
    job = started(system, setup="trap 'exit 0' TERM; echo ready; sleep 600 & wait", command="echo ran")
    system.client.cancel(job)
    assert (system.until(job).phase, printed(system, job)) == ("cancelled", "ready\n")


def test_a_teams_cache_outlives_its_runs_and_is_bounded(local):
    def run(command, team="default"):
        return output_of(local, command=command, team=team)

    run("head -c 600000 /dev/zero > ~/.cache/pip/old; touch -d 2020-01-01 ~/.cache/pip/old")
    assert (run("ls $FABRIC_CACHE_DIR/pip"), run("ls ~/.cache/pip/", "other")) == ("old\n", "")

    run("cd ~/.cache/huggingface/hub && mkdir new && head -c 600000 /dev/zero > new/weights")

    wait_until(lambda: not (local.work / "caches/default/pip/old").exists(), "the cache to be trimmed")
    assert run("ls ~/.cache/pip/ $FABRIC_CACHE_DIR/models/new | grep -v : | xargs") == "weights\n"


def test_a_job_chooses_its_working_directory(system, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/here").touch()

    def run(workdir, **options):
        return system.fabctl("run", "--workdir", workdir, "--", "ls", cwd=tmp_path, **options)

    assert (run("src").stdout, run(tmp_path).stdout) == ("here\n", "src\n")
    assert "to start in; correct `workdir`" in run("scr", expect=1).stderr


def test_j13_a_scripts_first_line_chooses_its_interpreter(system):
    job = system.run(
        {"command": "#!/bin/bash\nset -eo pipefail\necho ${BASH_VERSION:+bash}\nfalse | cat\necho on"}
    )
    assert (job.phase, printed(system, job.id)) == ("failed", "bash\n")
    assert output_of(system, command=f"#!{sys.executable} -u\nprint(6 * 7)\n") == "42\n"


def test_j14_variables_are_expanded_when_the_job_says_so(system):
    request = {
        "command": ["printf", "%s\\n", "$FABRIC_PARAM_RATE", "${WHERE}", "$$HOME", "$UNSET."],
        "env": {"PATH": "/opt/bin:$PATH", "WHERE": "$PATH"},
        "params": {"rate": 0.5},
    }

    rate, path, *rest = output_of(system, expand=True, **request).split()

    assert (rate, rest) == ("0.5", ["$HOME", "."])
    assert path.startswith("/opt/bin:")
    assert "/bin" in path.split(":")
    unexpanded = system.client.check(request)
    assert any(
        "expand: true" in text for text in (*unexpanded.notes, *(p.message for p in unexpanded.problems))
    )


def test_j15_the_failing_replicas_last_lines_are_shown(system):
    script = "[ $FABRIC_REPLICA = 1 ] || exec sleep 600; seq 100000; echo 'CUDA out of memory' >&2; exit 1"

    done = system.fabctl("run", "--source", "none", "--replicas", 2, "--", script, expect=1)

    assert "The last lines of replica 1" in done.stderr
    assert "  100000\n  CUDA out of memory\n" in done.stderr
    assert "  99000\n" not in done.stderr


def test_j16_no_signal_is_ignored_or_blocked_and_no_variable_is_added(system):
    masks = output_of(system, command=["grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"]).split()[1::2]
    # Those from 32 on are the C library's own, and `make` leaves one ignored.
    assert [int(mask, 16) % 2**31 for mask in masks] == [0, 0]
    names = {line.partition("=")[0] for line in output_of(system, command=["env"]).splitlines()}
    assert not names & {"SHLVL", "PWD", "PYTHONHOME", "PYTHONPATH", "PYTHONUTF8"}


def test_j16_a_pods_command_gets_variables_that_no_shell_could_name(site):
    metadata = {"name": "hub", "namespace": site.namespace("default")}
    site.admin(
        "create", SECRETS, {"metadata": metadata, "stringData": {"hf-token": "two\nlines", "a.b": "'"}}
    )
    # These are meant for the job's Python, and would break the launcher's.
    env = {"PYTHONHOME": "/nowhere", "LD_LIBRARY_PATH": "/nowhere"}

    seen = output_of(
        site.system, command=["printenv", "hf-token", "a.b", "PYTHONHOME"], secrets=["hub"], env=env
    )

    assert seen == "two\nlines\n'\n/nowhere\n"


def test_j19_the_longest_parameter_that_is_accepted_is_delivered(system):
    longest = "x" * (128 * 1024 - len("FABRIC_PARAM_P=") - 1)
    assert output_of(system, command="echo ${#FABRIC_PARAM_P}", params={"p": longest}) == f"{len(longest)}\n"


def test_writing_to_dev_stderr_keeps_what_was_printed_before(system):
    assert output_of(system, command="echo one; echo two > /dev/stderr; echo three") == "one\ntwo\nthree\n"
