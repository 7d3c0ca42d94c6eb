"""Entering a running job and seeing inside it, on both back ends."""

import fcntl
import hashlib
import os
import pty
import random
import re
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager

import httpx
import psutil
import pytest

from fabric_jobs.client import AsyncClient, RefusedError, inside
from fabric_jobs.client.inside import InterruptedRunError, Stream, execute
from tests.support.jobs import printed, python, started
from tests.support.waiting import wait_until

MIB = 2**20
SERVE = """
    import http.server, os, pathlib
    out, replica = pathlib.Path(os.environ["FABRIC_OUTPUT_DIR"]), os.environ["FABRIC_REPLICA"]
    (out / "plots").mkdir()
    (out / "plots/loss é.txt").write_text(f"loss of {replica}")
    (out / "large").write_bytes(bytes(range(256)) * 8192)
    (out / "away").symlink_to("/etc/passwd")
    held = bytearray(b"x") * (100 * 2**20)
    os.chdir(out)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    server.RequestHandlerClass.log_message = lambda *_: None
    print(server.server_port, *(f"line {n} of {replica}" for n in range(5)), "ready", sep="\\n")
    server.serve_forever()
"""


@pytest.fixture(scope="module", params=["local", pytest.param("kubernetes", marks=pytest.mark.slow)])
def system(request):
    found = request.getfixturevalue("local" if request.param == "local" else "site")
    return getattr(found, "system", found)


@pytest.fixture(scope="module")
def gang(system):
    request = {"env": {"GREETING": "hello"}, "resources": {"gpu": 1, "memory": "2Gi"}, "replicas": 2}
    job = started(system, command=python(SERVE), **request)
    wait_until(lambda: "ready" in printed(system, job, replica=1), "the second replica")
    yield job
    system.client.cancel(job)
    system.until(job)


def port_of(system, job, replica=0):
    return int(printed(system, job, replica=replica).split()[0])


def entries(system, job):
    return [event for event in system.client.events(job) if event["type"] == "fabric.run.entered.v1"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Terminal:
    """`fabctl` under a pseudo-terminal, as a person has it."""

    def __init__(self, system, *arguments):
        self.near, self.far = pty.openpty()
        self.resize(30, 100)
        self.seen = ""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "fabric_jobs.cli", *arguments],
            env=os.environ | {"FABRIC_STATE": str(system.folder), "TERM": "xterm-256color"},
            preexec_fn=self._log_in,
            pass_fds=[self.far],
        )

    def _log_in(self):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
        os.login_tty(self.far)

    def resize(self, rows, columns):
        fcntl.ioctl(self.near, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.near, keys.encode())

    def shows(self, text):
        while select.select([self.near], [], [], 0.05)[0]:
            self.seen += os.read(self.near, 65536).decode(errors="replace")
        return text in self.seen

    def expect(self, text):
        try:
            wait_until(lambda: self.shows(text), text)
        except AssertionError:
            pytest.fail(f"no {text!r} in {self.seen[-600:]!r}")


@contextmanager
def terminal(system, *arguments):
    opened = Terminal(system, *arguments)
    try:
        yield opened
    finally:
        opened.process.kill()
        opened.process.wait()
        os.close(opened.near)
        os.close(opened.far)


def test_a_command_has_its_replicas_environment_and_gives_its_streams_and_exit_code(system, gang):
    script = 'echo "$GREETING $FABRIC_REPLICA $(cat)"; echo oops >&2; [ -t 0 ] || exit 7'
    done = system.fabctl("exec", gang, "--replica", 1, "--", "sh", "-c", script, input="typed", expect=7)

    assert (done.stdout, done.stderr) == ("hello 1 typed\n", "oops\n")
    event = entries(system, gang)[-1]
    assert (event["actor"], event["data"]["replica"]) == ("operator", 1)
    assert event["data"]["command"].startswith("sh -c 'echo")


def test_a_command_sees_just_what_the_jobs_own_process_does(system, gang):
    compare = """
        import os, psutil
        me = psutil.Process()
        [job] = [p for p in me.parent().parent().children() if p.environ().get("FABRIC_REPLICA") == "0"
                 and "serve_forever" in p.cmdline()[-1]]
        assert job.environ() == me.environ() and job.uids() == me.uids()
        print(sorted(os.listdir("/dev/fd")))
    """
    done = execute(system.client, gang, python(compare))
    assert (done.stderr, done.stdout) == (b"", b"['0', '1', '2', '3']\n")


def test_a_program_that_is_not_there_exits_as_in_a_shell(system, gang):
    done = execute(system.client, gang, ["no-such-program"])
    assert (done.returncode, done.stderr) == (127, b"no-such-program: No such file or directory\n")


def test_more_than_any_buffer_passes_both_ways_unchanged(system, gang):
    data = random.Random(1).randbytes(5 * MIB)
    done = execute(system.client, gang, ["cat"], stdin=data)
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()


def test_a_terminal_has_the_windows_size_and_passes_ctrl_c_on(system, gang):
    with terminal(system, "exec", gang) as person:
        before = termios.tcgetattr(person.far)
        person.type("echo $TERM $(stty size)\n")
        person.expect("xterm-256color 30 100")
        person.resize(40, 120)
        person.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done\n")
        person.type("sh -c 'echo $((6*7))x; exec sleep 600'\n")
        person.expect("42x")
        person.type("\x03")
        person.type("exit 5\n")
        wait_until(lambda: person.shows("\0") or person.process.poll() is not None, "it to exit")
        assert (person.process.returncode, termios.tcgetattr(person.far)) == (5, before)


def test_output_that_nobody_reads_holds_up_only_its_command_which_a_hang_up_ends(system, gang):
    with Stream(system.client, system.client.open_exec(gang, ["sh", "-c", "echo $$; exec yes"])) as flood:
        pid = int(next(iter(flood)).data.split()[0])
        assert execute(system.client, gang, ["echo", "through"]).stdout == b"through\n"
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_SLEEPING, "it to be held up")
        # The sockets on the way to a pod hold some megabytes too.
        assert psutil.Process(pid).io_counters().write_chars < 40 * MIB
    wait_until(lambda: is_gone(pid), "the command to end")


def test_forward_reaches_the_replicas_server_and_is_recorded_once(system, gang):
    port, before = port_of(system, gang, 1), len(entries(system, gang))
    with inside.forward(system.client, gang, port, replica=1) as here:
        get = lambda path: httpx.get(f"http://127.0.0.1:{here}/{path}", trust_env=False, timeout=60)  # noqa: E731
        assert get("plots/loss é.txt").text == "loss of 1"
        assert get("large").content == bytes(range(256)) * 8192
    assert [event["data"]["port"] for event in entries(system, gang)[before:]] == [port]


def test_forward_reaches_no_port_but_the_jobs_own(system, gang):
    port = port_of(system, gang)
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        with pytest.raises(RefusedError, match=f"They listen on {port}"):
            system.client.open_connection(gang, stranger.getsockname()[1])
        assert not select.select([stranger], [], [], 0)[0]


def test_a_port_that_the_job_shares_with_a_stranger_at_another_address_leads_to_the_job(system, gang):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        serve = f"""
            import socket
            server = socket.create_server(("127.0.0.2", {port}))
            print("up", flush=True)
            server.accept()[0].sendall(b"the job")
        """
        with Stream(system.client, system.client.open_exec(gang, python(serve))) as server:
            next(iter(server))
            with Stream(system.client, system.client.open_connection(gang, port)) as connection:
                assert b"".join(piece.data for piece in connection) == b"the job"
        assert not select.select([stranger], [], [], 0)[0]


def test_files_are_listed_and_fetched_while_it_runs(system, gang, tmp_path):
    listed = {each.name: (each.kind, each.size_bytes) for each in system.client.live_files(gang).entries}
    assert listed == {"away": ("other", 0), "large": ("file", 2 * MIB), "plots": ("folder", 0)}

    done = system.fabctl("fetch", gang, "outputs", tmp_path, "--replica", 1)
    assert (tmp_path / "outputs/plots/loss é.txt").read_text() == "loss of 1"
    assert (tmp_path / "outputs/large").read_bytes() == bytes(range(256)) * 8192
    assert "outputs/away" in done.stderr
    for path in (
        "outputs/away",
        "outputs/../log",
        "outputs/none",
        "outputs/plots",
        "/etc/passwd",
        "outputs/\0",
    ):
        with pytest.raises(RefusedError) as refused:
            list(inside.read_file(system.client, gang, path))
        assert refused.value.code == "no_such_file"


async def test_the_async_client_enters_and_reads_too(system, gang):
    async with AsyncClient(state_dir=system.folder) as fabric:
        assert (await fabric.exec(gang, "echo $GREETING; cat", stdin=b"you")).stdout == b"hello\nyou"
        assert await fabric.read_live(gang, "outputs/plots/loss é.txt", replica=1) == b"loss of 1"


def test_the_tail_of_every_replica(system, gang):
    assert printed(system, gang, tail=0) == ""
    shown = system.fabctl("logs", gang, "--tail", 2, "--all-replicas").stdout
    assert shown == "[0] line 4 of 0\n[0] ready\n[1] line 4 of 1\n[1] ready\n"


def test_live_use_is_shown_against_what_was_asked(system, gang):
    use = wait_until(lambda: (use := system.client.use(gang, replica=1)).memory and use, "a sample")
    assert (use.live, use.memory.asked, use.advice) == (True, 2048 * MIB, ())
    assert 100 * MIB < use.memory.peak < 200 * MIB


def test_what_was_entered_counts_as_the_jobs_use_and_ends_with_the_run_whose_samples_stay(system):
    job = started(system, command="echo first; echo ready; sleep 600")
    burn = "import os; held = b'x' * 2**26; print(os.getpid(), flush=True)\nwhile True: pass"
    with Stream(system.client, system.client.open_exec(job, python(burn))) as stream:
        pid = int(system.client.read_stream(stream._opened).pieces[0].data)
        wait_until(lambda: (use := system.client.use(job)).cpu and use.cpu.peak > 0.1, "a busy sample")
        system.client.cancel(job)
        with pytest.raises(InterruptedRunError):
            list(stream)
    system.until(job)

    assert is_gone(pid)
    use = system.client.use(job)
    assert (use.live, use.cpu.peak > 0.1, use.memory.peak > 2**26) == (False, True, True)
    assert "memory" in system.fabctl("top", job).stdout
    assert printed(system, job, tail=1) == "ready\n"
    assert "fabctl download" in system.fabctl("exec", job, "--", "true", expect=2).stderr


def test_a_pod_is_entered_and_a_hang_up_leaves_nothing_in_it(site):
    system = site.system
    job = started(system, command="echo ready; sleep 600")
    done = system.client.exec(job, "echo $PPID; cat", stdin=b"in")
    attendant, echoed = done.stdout.split()
    assert echoed == b"in"
    wait_until(lambda: is_gone(int(attendant)), "the visit to end")
    system.client.cancel(job)
    system.until(job)


def test_what_was_entered_is_held_to_the_jobs_memory(local):
    job = started(local, command="echo ready; sleep 600", resources={"memory": "100Mi"})
    with pytest.raises(InterruptedRunError):
        execute(local.client, job, python("import time; held = b'x' * 2**28; time.sleep(600)"))
    assert local.until(job).runs[0].reason.code == "out_of_memory"
    assert local.client.use(job).advice == ("It ran out of memory. Try `memory: 256Mi`.",)


@pytest.mark.slow
def test_a_shell_is_a_job_that_ends_when_its_person_leaves(system):
    with terminal(system, "shell", "--gpu", "1", "--source", "none") as person:
        person.expect("You are in")
        person.type('echo "$FABRIC_GPUS" > "$FABRIC_OUTPUT_DIR/gpus"; exit 3\n')
        person.expect("succeeded")
        assert person.process.wait(60) == 3
    job = system.client.jobs().items[0]
    assert [(file.path, file.size_bytes) for file in system.client.manifest(job.id).files] == [
        ("outputs/gpus", 2)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGKILL], ids=["window closed", "client killed"])
def test_a_shell_that_is_abandoned_gives_its_gpu_back(local, how):
    with terminal(local, "shell", "--gpu", "1", "--source", "none") as person:
        person.type("echo $((6*7))x\n")
        person.expect("42x")
        person.process.send_signal(how)
        job = local.until(local.client.jobs().items[0].id, timeout_s=150)
    assert (job.name, job.phase) in {("shell", "cancelled"), ("shell", "succeeded")}


def test_a_shell_with_a_command_is_given_the_input_that_run_refuses(local):
    options = {"input": "a\nb\n"}
    jobs_before = len(local.client.jobs().items)
    assert "fabctl shell" in local.fabctl("run", "--source", "none", "--", "cat", expect=2, **options).stderr
    assert len(local.client.jobs().items) == jobs_before
    assert local.fabctl("shell", "--source", "none", "--", "wc", "-l", **options).stdout == "2\n"


@pytest.mark.slow
def test_a_shell_like_a_failed_gang_has_its_source_variables_and_gpus(local, tmp_path):
    (tmp_path / "code").write_text("as it was")
    request = {"source": str(tmp_path), "env": {"RATE": "3"}, "resources": {"gpu": 2}, "replicas": 2}
    failed = local.run(request | {"command": "exit 1", "retries": 0})
    (tmp_path / "code").write_text("as it is")

    script = 'echo "$(cat code) $RATE $MORE $FABRIC_REPLICAS $FABRIC_GPUS"'
    done = local.fabctl("shell", "--like", failed.id, "-e", "MORE=4", "--", "sh", "-c", script)
    assert re.fullmatch(r"as it was 3 4 1 \d,\d\n", done.stdout)


@pytest.mark.slow
def test_run_leaves_a_loops_input_to_the_loop(local):
    loop = f"seq 2 | while read n; do {sys.executable} -m fabric_jobs.cli run --source none -- echo $n; done"
    env = os.environ | {"FABRIC_STATE": str(local.folder)}
    assert subprocess.run(["sh", "-c", loop], env=env, capture_output=True, check=True).stdout == b"1\n2\n"
