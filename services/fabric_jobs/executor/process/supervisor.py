"""Starts a run's processes, holds them to their limits, and says how they ended."""

import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path

import psutil

from fabric_jobs.executor.process import home, invocation, usage
from fabric_jobs.executor.process.door import Door
from fabric_jobs.executor.process.invocation import Invocation
from fabric_jobs.executor.process.order import Ending, Order, Stage, is_success
from fabric_jobs.executor.process.output import Output
from fabric_jobs.executor.process.sampling import SAMPLE_INTERVAL_S, Sampler
from fabric_jobs.executor.process.termination import Termination
from fabric_jobs.executor.process.visit import Host
from fabric_jobs.executor.process.watchdog import Watchdog

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

MEMORY_INTERVAL_S = 0.25
SCRATCH_INTERVAL_S = 1.0
MEASURING_SHARE = 0.01  # of a core: a job with a million files is measured less often
STOPPING_INTERVAL_S = 0.05


class Supervisor:
    """One to a process, whose signals and children it takes over. A subclass says where it runs."""

    on_term: Ending
    """What it means when the supervisor itself gets TERM."""
    echo_to: int | None = None
    extension: Path | None = None
    """A file that holds the timeout in milliseconds, if that has grown since the order."""
    source_folder: str
    """Its name in a replica's folder."""
    spare_shell = ["/bin/sh"]

    def __init__(self, order: Order, door: str, control: int | None = None) -> None:
        """On `control` a stop may be asked for, as a grace period in milliseconds."""
        self.order = order
        self.ending: Ending | None = None  # the first cause is the one that counts
        self.cut_short: set[str] = set()
        """The files that were being written when we ended their writers."""
        self._stage: Stage = "setup" if order["setup"] else "command"
        self._control, self._timeout_ms = control, order["timeout_ms"]
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # A signal that is ignored stays so in a child, and one that is handled does not.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        if _prctl:
            # A process that leaves its group and its parent is then still our descendant.
            _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        home.hold_cache(order["cache"])
        self._outputs: list[Output] = []
        self._processes: list[subprocess.Popen[bytes]] = []  # kept, or a finaliser would reap them first
        self._leaders: dict[int, int] = {}  # process id to replica
        self._running: set[int] = set()
        self._terminations: list[Termination] = []
        self._watchdog: Watchdog | None = None
        self._door = Door(door)
        self._hosts: list[Host] = []
        self._samplers: list[Sampler] = []
        self._timeout_at = self._kill_at = self._memory_at = self._scratch_at = self._sample_at = inf

    def run(self) -> Ending:
        try:
            for replica in self.order["replicas"]:
                home.furnish(replica["home"], self.order["cache"])
            if not self.order["setup"] or self._set_up():
                self._stage = "command"
                self.before_command()
                self._supervise(self._invocations)
        except BaseException:
            self._kill()
            raise
        finally:
            for output in self._outputs:
                output.close()
        ending: Ending = self.ending or {"cause": "exit", "status": 0}
        ending["stage"] = self._stage
        return ending

    def before_command(self) -> None:
        """Every replica here is ready. This may `pause` until those elsewhere are."""

    def started(self, pids: list[int]) -> None:
        """The command is running."""

    def look_around(self) -> None:
        """Called about once a second while anything runs. It may `stop` the run."""

    def pause(self, seconds: float) -> None:
        """Wait that long at most, and take note of a request to stop."""
        sources: list[int | socket.socket] = [self._signals, *self._door.sockets]
        sources += [] if self._control is None else [self._control]
        ready, _, _ = select.select(sources, [], [], max(0, seconds))
        if self._signals in ready and signal.SIGTERM in os.read(self._signals, 4096):
            self._reap()  # an application that has already finished keeps its result
            self.stop(self.on_term.copy())
        if self._control is not None and self._control in ready:
            self._reap()
            self.stop({"cause": "stopped"}, grace_ms=min(map(int, os.read(self._control, 4096).split())))
        for each in ready:
            if isinstance(each, socket.socket):
                self._door.answer(each, () if self.ending or not self._running else self._hosts)

    def stop(self, ending: Ending, grace_ms: int | None = None) -> None:
        grace_s = (self.order["grace_ms"] if grace_ms is None else grace_ms) / 1000
        self._kill_at = min(self._kill_at, time.monotonic() + grace_s)
        # A stop that comes just as a step of the setup ends must still keep the next from starting.
        if self.ending is None or (self._stage == "setup" and is_success(self.ending)):
            self.ending = ending

    def scratch_overrun(self) -> Ending | None:
        if limit := self.order["scratch_bytes"]:
            for index, replica in enumerate(self.order["replicas"]):
                if (used := usage.disk_bytes(replica["folder"])) > limit:
                    return {"cause": "scratch", "replica": index, "used_bytes": used}
        return None

    def _set_up(self) -> bool:
        makers = [each for each in map(invocation.of_virtualenv, self.order["replicas"]) if each]
        if makers:
            self._supervise(lambda: makers)
            if self.ending and is_success(self.ending):
                self.ending = None
        self._supervise(self._invocations)
        if self.ending and is_success(self.ending):
            self.ending = None
        return self.ending is None

    def _invocations(self) -> list[Invocation]:
        return [invocation.of_stage(self.order, each, self._stage) for each in self.order["replicas"]]

    def _supervise(self, invocations: Callable[[], Sequence[Invocation]]) -> None:
        """Start one process for each replica, unless a stop came first, and return when nothing is left."""
        self.pause(0)
        if self.ending:
            return
        now = time.monotonic()
        self._leaders, self._kill_at, self._timeout_at = {}, inf, now + self._timeout_ms / 1000
        self._memory_at, self._scratch_at = now + MEMORY_INTERVAL_S, now + SCRATCH_INTERVAL_S
        self._hosts, self._sample_at = [], now + SAMPLE_INTERVAL_S
        self._samplers = self._samplers or [Sampler(each["log"]) for each in self.order["replicas"]]
        try:
            self._outputs = self._outputs or [
                Output(each["log"], self.echo_to) for each in self.order["replicas"]
            ]
            for index, each in enumerate(invocations()):
                self._start(index, each)
        except (OSError, ValueError) as error:
            self.stop({"cause": "not_started", "replica": len(self._leaders), "detail": _cause(error)}, 0)
        else:
            if self._stage == "command":
                self.started(list(self._leaders))
                self._watchdog = Watchdog.of(self.order["replicas"][0]["env"], self._outputs[0])
        while self._reap():
            self._enforce()
            due = min(self._timeout_at, self._memory_at, self._scratch_at, self._sample_at) - time.monotonic()
            self.pause(STOPPING_INTERVAL_S if self.ending else due)

    def _start(self, index: int, what: Invocation) -> None:
        if not Path(what.working_dir).is_dir():
            raise ValueError(f"there is no folder {what.working_dir} to start in; correct `workdir`")
        output = self._outputs[index].descriptor
        process = subprocess.Popen(
            what.words,
            cwd=what.working_dir,
            env=what.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self._processes.append(process)
        self._leaders[process.pid] = index
        self._running.add(process.pid)
        source = f"{self.order['replicas'][index]['folder']}/{self.source_folder}"
        self._hosts.append(Host(what, source, self.spare_shell, partial(self._pids_of, os.getpid(), index)))

    def _trees(self, supervisor: int | None = None) -> dict[int, list[psutil.Process]]:
        return usage.descendants(self._leaders | self._door.visitors, supervisor)

    def _pids_of(self, supervisor: int, replica: int) -> list[int]:
        """Called in a visitor's process, which does not know of those that came after it."""
        return [process.pid for process in self._trees(supervisor)[replica]]

    def _reap(self) -> bool:
        """Collect the processes that have ended, and say whether any are left."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                if not _prctl:
                    self._kill()
                return False
            if pid == 0:
                return True
            self._door.visitors.pop(pid, None)
            if pid in self._running:
                self._running.remove(pid)
                self._replica_ended(self._leaders[pid], os.waitstatus_to_exitcode(wait_status))

    def _replica_ended(self, replica: int, status: int) -> None:
        if self.ending is not None:
            if self.ending.get("replica", 0) == replica:
                self.ending.setdefault("status", status)
        elif not self._running:
            # The application is over, and what it left behind gets no grace.
            self.stop({"cause": "exit", "replica": replica, "status": status}, grace_ms=0)
        elif status != 0:
            self.stop({"cause": "exit", "replica": replica, "status": status})  # a gang fails as one

    def _enforce(self) -> None:
        now = time.monotonic()
        if self.ending is None:
            if now >= self._timeout_at:
                self._time_out_or_extend()
            elif self._is_stuck():
                self.stop({"cause": "stuck"})
            elif now >= self._memory_at:
                self._memory_at = _measure(self._check_memory, MEMORY_INTERVAL_S)
            elif now >= self._scratch_at:
                self._scratch_at = _measure(self._check_scratch, SCRATCH_INTERVAL_S)
            elif now >= self._sample_at:
                self._sample_at = _measure(self._sample, SAMPLE_INTERVAL_S)
        if self.ending is None:
            return
        if time.monotonic() >= self._kill_at:
            if self.ending["cause"] != "exit" or self._running:
                for tree in self._trees().values():
                    self.cut_short |= usage.being_written(tree)
            self._kill()
        else:
            self._terminate()

    def _time_out_or_extend(self) -> None:
        longer_ms = 0
        with suppress(OSError, ValueError):
            longer_ms = int(self.extension.read_bytes()) if self.extension else 0
        if longer_ms > self._timeout_ms:
            self._timeout_at += (longer_ms - self._timeout_ms) / 1000
            self._timeout_ms = longer_ms
        else:
            self.stop({"cause": "timeout", "timeout_ms": self._timeout_ms})

    def _is_stuck(self) -> bool:
        first_is_running = any(self._leaders[pid] == 0 for pid in self._running)
        return self._watchdog is not None and first_is_running and self._watchdog.has_run_out()

    def _terminate(self) -> None:
        # Again once those have gone, for any that was being forked at that very moment.
        if all(termination.is_over for termination in self._terminations):
            grace_s = self._kill_at - time.monotonic()
            trees = self._trees().values()
            self._terminations = [Termination(tree, grace_s) for tree in trees]
        for termination in self._terminations:
            termination.advance()
            self.cut_short |= termination.cut_short

    def _kill(self) -> None:
        # Without a subreaper, what a replica left behind can be found only by its group.
        strays = [process.pid for tree in self._trees().values() for process in tree]
        for group in self._running if _prctl else self._leaders:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        for pid in strays:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def _check_memory(self) -> None:
        if limit := self.order["memory_bytes"]:
            for replica, processes in self._trees().items():
                if (used := usage.memory_bytes(processes, limit)) > limit:
                    self.stop({"cause": "memory", "replica": replica, "used_bytes": used}, grace_ms=0)

    def _sample(self) -> None:
        trees = self._trees()
        for replica, sampler in enumerate(self._samplers):
            sampler.sample(trees[replica])

    def _check_scratch(self) -> None:
        self.look_around()
        if overrun := self.scratch_overrun():
            self.stop(overrun, grace_ms=0)


def _measure(check: Callable[[], None], interval_s: float) -> float:
    began = time.thread_time()
    check()
    return time.monotonic() + max(interval_s, (time.thread_time() - began) / MEASURING_SHARE)


def _cause(error: OSError | ValueError) -> str:
    return error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)
