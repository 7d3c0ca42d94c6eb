"""Keep a set of processes running, and record them so that none is ever left behind."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from fabric_jobs.local.folder import PROCESSES_FILE
from fabric_jobs.operations.credentials import private_folder, write_private

STOP_GRACE_S = 10.0
_STEADY_AFTER_S = 10.0
_LONGEST_PAUSE_S = 5.0
_LOG_LIMIT_BYTES = 64 * 2**20
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Part:
    """One process of the system, and how to tell that it is ready."""

    name: str
    command: Sequence[str]
    port: int
    is_ready: Callable[[], bool]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass
class _Child:
    part: Part
    process: psutil.Popen
    started_s: float
    quick_exits: int = 0
    restart_at_s: float | None = None


class Supervisor:
    def __init__(self, state: Path) -> None:
        self._record = state / PROCESSES_FILE
        self._logs = private_folder(state / "logs")
        self._children: dict[str, _Child] = {}

    def log_file(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def start(self, part: Part, quick_exits: int = 0) -> None:
        with self.log_file(part.name).open("ab") as log:
            process = psutil.Popen(
                list(part.command),
                env={**os.environ, **part.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C reaches only the supervisor, which then stops the parts in order. They stay in one
                # session, since Linux weighs priorities only within a session.
                process_group=0,
                preexec_fn=_end_with_parent,
            )
        self._children[part.name] = _Child(part, process, time.monotonic(), quick_exits)
        self._write_record()

    def exited(self) -> list[str]:
        return [name for name, child in self._children.items() if child.process.poll() is not None]

    def tend(self, report: Callable[[str], None]) -> float:
        """Restart what has exited, more slowly if it keeps exiting. Says how soon to call again."""
        now_s = time.monotonic()
        for name in self.exited():
            child = self._children[name]
            if child.restart_at_s is None:
                child.quick_exits = 0 if now_s - child.started_s > _STEADY_AFTER_S else child.quick_exits + 1
                child.restart_at_s = now_s + min(0.1 * (2 ** min(child.quick_exits, 8) - 1), _LONGEST_PAUSE_S)
                code = child.process.returncode
                ending = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
                report(f"{name} {ending}; restarting it. Its log is {self.log_file(name)}")
            if now_s >= child.restart_at_s:
                self.start(child.part, child.quick_exits)
        for name in self._children:
            _rotate(self.log_file(name))
        due = [
            child.restart_at_s - now_s for child in self._children.values() if child.restart_at_s is not None
        ]
        return min(due, default=_LONGEST_PAUSE_S)

    def stop(self, names: Sequence[str]) -> None:
        end([self._children.pop(name).process for name in names if name in self._children])
        self._write_record()

    def stop_strays(self) -> None:
        """End what a supervisor that was killed left running here."""
        try:
            recorded = json.loads(self._record.read_text())
        except (FileNotFoundError, ValueError):
            return
        strays = []
        for entry in recorded.values():
            with suppress(psutil.Error):
                process = psutil.Process(entry["pid"])
                # A pid is used again, after a reboot above all: only the start time tells whose it is.
                if abs(process.create_time() - entry["started"]) < 1:
                    strays.append(process)
        end(strays)

    def _write_record(self) -> None:
        record = {
            name: {"pid": child.process.pid, "port": child.part.port, "started": child.process.create_time()}
            for name, child in self._children.items()
        }
        write_private(self._record, json.dumps(record, indent=2) + "\n")


def end(processes: Sequence[psutil.Process]) -> None:
    """Ask each to stop, and kill those that have not after a while."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
        deadline_s = time.monotonic() + STOP_GRACE_S
        while (processes := [p for p in processes if _runs(p)]) and time.monotonic() < deadline_s:
            time.sleep(0.02)


def _runs(process: psutil.Process) -> bool:
    if isinstance(process, psutil.Popen):
        return process.poll() is None
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _end_with_parent() -> None:
    """Have Linux stop the child if the supervisor is killed. Elsewhere the next start ends it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _rotate(log: Path) -> None:
    # The child holds the file open for appending, so it is copied and emptied rather than renamed.
    with suppress(OSError):
        if log.stat().st_size > _LOG_LIMIT_BYTES:
            shutil.copyfile(log, log.with_suffix(".log.1"))
            os.truncate(log, 0)
