"""A server that a test can stop, kill, pause and start again, on the same ports and data."""

import signal
import subprocess
from pathlib import Path

from fabric_jobs.local import programs
from fabric_jobs.local.ports import is_listening
from tests.support import containers
from tests.support.waiting import wait_until


def program(name):
    """The path of an installed program. A missing one fails the test: it is never a skip."""
    path = programs.find(name)
    assert path, f"{name} is not installed: run `make tools`"
    return path


class _Process:
    def __init__(self, server):
        with server.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [program(server.command[0]), *server.command[1:]],
                cwd=server.folder,
                env=server.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.pid = self._process.pid

    def alive(self):
        return self._process.poll() is None

    def signal(self, number):
        self._process.send_signal(number)

    def unsaved_output(self):
        return b""

    def discard(self):
        self._process.kill()
        self._process.wait()


class Server:
    """Runs its `image` if it has one and a Docker engine answers, and otherwise the installed program."""

    image = None
    entrypoint = None

    def __init__(self, folder, command, port=None, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.command = [str(word) for word in command]
        self.port = port
        self.env = env
        self.log_file = self.folder / "server.log"
        self._running = None

    @property
    def pid(self):
        return self._running.pid

    def ready(self):
        return self.port is None or is_listening(self.port)

    def start(self, wait=True):
        contained = self.image and containers.are_in_use()
        self._running = containers.Container(self) if contained else _Process(self)
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self):
        try:
            wait_until(lambda: not self.alive() or self.ready(), f"{self.command[0]} to start", 120)
            assert self.alive(), f"{self.command[0]} exited:\n{self.log()[-3000:]}"
        except BaseException:
            self.kill()
            raise

    def alive(self):
        return self._running is not None and self._running.alive()

    def stop(self):
        """Shut down cleanly."""
        if self.alive():
            self._running.signal(signal.SIGTERM)
            wait_until(lambda: not self.alive(), f"{self.command[0]} to stop")
        self.kill()

    def kill(self):
        if self._running:
            self._running.discard()
            self._running = None

    def restart(self):
        """`kill -9`, then start again."""
        self.kill()
        self.start()

    def pause(self):
        self._running.signal(signal.SIGSTOP)

    def resume(self):
        self._running.signal(signal.SIGCONT)

    def log(self):
        saved = self.log_file.read_text(errors="replace") if self.log_file.exists() else ""
        return saved + (self._running.unsaved_output().decode(errors="replace") if self._running else "")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
