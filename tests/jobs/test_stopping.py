"""J6: each worker gets TERM once, and nothing that it leans on ends while it saves."""

import sys
import textwrap

import pytest

from tests.support.jobs import printed, started
from tests.support.waiting import wait_until

PRELUDE = """
import ctypes, multiprocessing, os, signal, subprocess, sys, time

def work(while_saving=lambda: None):
    terms = []
    signal.signal(signal.SIGTERM, lambda *_: terms.append(1))
    print("ready", flush=True)
    while not terms:
        time.sleep(0.01)
    time.sleep(1)
    while_saving()
    os.write(1, b"saved after %d\\n" % len(terms))

def workers(count=2, **options):
    command = [sys.executable, "-c", "import shared; shared.work()"]
    return [subprocess.Popen(command, **options) for _ in range(count)]

def pass_on(children, send=os.kill, delay_s=0):
    def handler(number, _):
        time.sleep(delay_s)
        for child in children:
            send(child.pid, number)
    signal.signal(signal.SIGTERM, handler)
    print("ready", flush=True)
    for child in children:
        child.wait()

def named(name):
    ctypes.CDLL(None).prctl(15, name.encode())

def work_with_a_loader():
    if (loader := os.fork()) == 0:
        named("pt_data_worker")
        signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
        print("ready", flush=True)
        time.sleep(600)
    def check():
        assert os.waitpid(loader, os.WNOHANG) == (0, 0)
    work(check)
"""
PYTHON = f"{sys.executable} -c"
WORKER = f"{PYTHON} 'import shared; shared.work()'"


def program(text):
    return [sys.executable, "-c", f"from shared import *\n{textwrap.dedent(text)}"]


# Each with how many say that they are ready, and how many save.
CASES = {
    "a launcher that signals its workers' sessions": (
        program("pass_on(workers(start_new_session=True), os.killpg)"),
        (3, 2),
    ),
    "a launcher that is slow about it": (program("pass_on(workers(), delay_s=0.7)"), (3, 2)),
    "a launcher under a shell": (
        f"{PYTHON} 'from shared import *; pass_on(workers())'; echo went on",
        (3, 2),
    ),
    "a parent that keeps it to itself": (program("pass_on(workers(), lambda *_: None)"), (3, 2)),
    "a parent that does not handle it": (
        program("[each.wait() for each in workers(start_new_session=True)]"),
        (2, 2),
    ),
    "a first worker that starts the others": (
        program("""
            others = workers(env=os.environ | {"LOCAL_RANK": "1"})
            work(lambda: [(each.terminate(), each.wait()) for each in others])
        """),
        (3, 3),
    ),
    "forked workers": (
        program("multiprocessing.get_context('fork').Process(target=work).start(); work()"),
        (2, 2),
    ),
    "a loader worker": (program("work_with_a_loader()"), (2, 1)),
    "a pipe": (f"{WORKER} | cat", (1, 1)),
    "a shell that passes it on and leaves": (f"trap 'kill $pid' TERM; {WORKER} & pid=$!; wait", (1, 1)),
    "workers in the background": (f"{WORKER} & {WORKER} & wait; echo went on", (2, 2)),
    "a parent that reads what it prints": (
        program("""
            talkative = "from shared import *; work(lambda: print('.' * 200_000)); time.sleep(0.5)"
            for line in subprocess.Popen([sys.executable, "-c", talkative], stdout=-1, text=True).stdout:
                print(line.strip(".\\n"), flush=True)
        """),
        (1, 1),
    ),
    "a daemon": (f"(setsid {WORKER} &); sleep 600", (1, 1)),
}


def stopped(system, tmp_path, command, ready):
    (tmp_path / "shared.py").write_text(PRELUDE)
    job = started(system, command=command, workdir=str(tmp_path))
    wait_until(lambda: printed(system, job).count("ready") == ready, "every process to be ready")
    system.client.cancel(job)
    assert system.until(job).runs[0].exit_code != 137
    return printed(system, job).replace("ready", "").split("\n")


@pytest.mark.parametrize(("command", "counts"), CASES.values(), ids=CASES)
def test_each_worker_gets_term_once(local, tmp_path, command, counts):
    ready, saving = counts
    lines = stopped(local, tmp_path, command, ready)
    assert [line for line in lines if line and "No such process" not in line] == ["saved after 1"] * saving


def test_it_is_so_in_a_pod_too(site, tmp_path):
    command, (ready, saving) = CASES["a launcher under a shell"]
    assert list(filter(None, stopped(site.system, tmp_path, command, ready))) == ["saved after 1"] * saving


def test_a_shells_own_trap_runs_though_a_process_under_it_never_ends(local, tmp_path):
    stubborn = f"{PYTHON} 'from shared import *; work(lambda: time.sleep(600))'"
    script = f"trap 'echo saved; kill -9 $pid; exit' TERM; {stubborn} & pid=$!; wait"
    assert "saved" in stopped(local, tmp_path, script, ready=1)


def test_a_job_that_goes_quiet_is_restarted_and_a_heartbeat_counts_as_life(system):
    beat = 'for _ in 1 2 3 4 5 6 7 8; do touch "$FABRIC_HEARTBEAT_FILE"; sleep 0.5; done'
    command = f'echo started; if [ "$FABRIC_RUN" = 1 ]; then sleep 600; else {beat}; fi'
    job = system.run({"command": command, "stuck_after": "3s"})

    assert (job.phase, [run.reason and run.reason.code for run in job.runs]) == ("succeeded", ["stuck", None])
