"""The executor's side of the protocol: launch a supervisor, or find one that is there, and follow it."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.local.protocol import BELL, CONTROL, JOURNAL, ORDER, TIMEOUT, Entry, LocalOrder
from fabric_jobs.storage import StorageError
from fabric_jobs.storage.folder import Folder

_MOST_JOURNAL_BYTES = 2**20


class Launcher:
    """The process that forks supervisors. It is started again if it dies."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-S",
                    "-P",
                    "-m",
                    "fabric_jobs.executor.local.launcher",
                    str(theirs.fileno()),
                ],
                # A job can read its supervisor's environment, and a pipe it held would keep readers waiting.
                env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    async def launch(self, folder: Path, order: LocalOrder) -> "Supervised":
        (folder / ORDER).write_text(json.dumps(order))
        os.mkfifo(folder / BELL)
        os.mkfifo(folder / CONTROL)
        # The FIFOs travel open, so the bell ends if the request is lost, and an early stop waits to be read.
        descriptors = [
            os.open(folder, os.O_RDONLY),
            *(os.open(folder / name, os.O_RDWR) for name in (BELL, CONTROL)),
        ]
        try:
            await self._send(descriptors)
            return Supervised(folder)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    async def _send(self, descriptors: list[int]) -> None:
        while True:
            try:
                socket.send_fds(self._socket, [b"\0"], descriptors)
                return
            except BlockingIOError:
                await asyncio.sleep(0.01)
            except ConnectionError:
                self.close()
                self._start()

    def close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()


class Supervised:
    """What a run's supervisor has said so far."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: Entry | None = None
        self.ended: Entry | None = None
        self.alive = False
        self._changed = asyncio.Event()
        self._heard = b""
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            self._bell = os.open(folder / BELL, os.O_RDONLY | os.O_NONBLOCK)
            asyncio.get_running_loop().add_reader(self._bell, self._listen)
            self.alive = True
            self._listen()
        self._read_journal()

    async def wait_started(self) -> Entry | None:
        """None if the processes never start."""
        while self.alive and not (self.started or self.ended):
            await self._next()
        return self.started

    async def wait_ended(self) -> Entry | None:
        """None if the supervisor went without a word."""
        while self.alive and not self.ended:
            await self._next()
        return self.ended

    async def kill_leftovers(self) -> None:
        await asyncio.to_thread(_kill_leftovers, self.folder, self.started["pids"] if self.started else [])

    async def _next(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    def stop(self, grace_ms: int) -> None:
        with suppress(OSError):  # the folder is gone, and so is the run
            control = os.open(self.folder / CONTROL, os.O_RDWR | os.O_NONBLOCK)
            try:
                os.write(control, b"%d\n" % grace_ms)
            finally:
                os.close(control)

    async def keep_extending(self, assignment: Assignment) -> None:
        """Pass on each longer timeout, until cancelled."""
        while await assignment.extended.wait():
            assignment.extended.clear()
            try:
                await asyncio.to_thread(
                    Folder(self.folder).write, TIMEOUT, b"%d" % assignment.spec.timeout_ms
                )
            except StorageError:  # the disk may be full
                assignment.extended.set()
                await asyncio.sleep(1)

    def close(self) -> None:
        if self.alive:
            self.alive = False
            asyncio.get_running_loop().remove_reader(self._bell)
            os.close(self._bell)

    def _listen(self) -> None:
        self._changed.set()
        with suppress(BlockingIOError):
            while heard := os.read(self._bell, 65536):
                self._heard += heard
            self.close()
        self._note(self._heard)
        if not self.ended and not self.alive:
            self._read_journal()  # a former leader may have taken the line from the bell

    def _read_journal(self) -> None:
        with suppress(StorageError):  # the job can do to it what it likes
            self._note(Folder(self.folder).read_within(JOURNAL, _MOST_JOURNAL_BYTES))

    def _note(self, lines: bytes) -> None:
        for line in lines.splitlines():
            with suppress(ValueError, TypeError):  # cut short by a full disk
                entry: Entry = json.loads(line)
                if "ending" in entry:
                    self.ended = entry
                else:
                    self.started = entry


def _kill_leftovers(folder: Path, groups: list[int]) -> None:
    """End the processes of a run whose supervisor was killed.

    A recorded id may since have gone to a stranger, so a process must show that it belongs: by the run's
    folder in its environment or as its working directory, or by sharing a recorded group with one that does.
    """
    while found := [process for process in psutil.process_iter() if _belongs(process, folder, groups)]:
        for process in found:
            with suppress(psutil.Error, OSError):
                if (group := os.getpgid(process.pid)) in groups:
                    os.killpg(group, signal.SIGKILL)
                process.kill()
        psutil.wait_procs(found, timeout=0.1)


def _belongs(process: psutil.Process, folder: Path, groups: list[int]) -> bool:
    with suppress(psutil.Error, OSError):
        if Path(process.environ().get("FABRIC_SCRATCH_DIR", "")).is_relative_to(folder):
            return True
        return os.getsid(process.pid) in groups and Path(process.cwd()).is_relative_to(folder)
    return False
