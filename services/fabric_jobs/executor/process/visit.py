"""Attends one visitor of a run: to a command, a port or a file. It has a process of its own."""

import fcntl
import json
import os
import queue
import select
import shutil
import signal
import socket
import struct
import subprocess
import termios
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from fabric_jobs.executor.process import browsing, frames, listeners
from fabric_jobs.executor.process.frames import HEADER, PIECE_BYTES, RefusedError, Request
from fabric_jobs.executor.process.invocation import Invocation
from fabric_jobs.executor.process.order import exit_code

_END_OF_TEXT = b"\x04"
_LAST_PIECES, _LAST_PIECE_S = 64, 0.05


class Host(NamedTuple):
    """A replica, as its visitors find it."""

    invocation: Invocation
    source: str
    spare_shell: list[str]
    """For an image that has none."""
    pids: Callable[[], Iterable[int]]


def _nothing(*_: object) -> None:
    return None


class _Visitor:
    def __init__(self, inward: int, outward: int) -> None:
        self._inward, self._outward = os.fdopen(inward, "rb", closefd=False), outward
        self._sending = threading.Lock()

    def receive(self) -> tuple[bytes, bytes]:
        """The kind is empty once the visitor has gone."""
        with suppress(OSError, struct.error):
            kind, length = HEADER.unpack(self._inward.read(HEADER.size))
            return kind, self._inward.read(length)
        return b"", b""

    def send(self, kind: bytes, content: bytes = b"") -> None:
        with self._sending, suppress(OSError):  # that it has gone is seen by reading
            _write_all(self._outward, frames.frame(kind, content))

    def admit(
        self,
        sink: int | None = None,
        end: Callable[[], object] = _nothing,
        resize: Callable[[list[int]], object] = _nothing,
        hang_up: Callable[[], object] = _nothing,
    ) -> None:
        """From here on its input goes to `sink`, and this process ends when the visitor goes."""
        # The executor sends only so much that is not yet TAKEN, which bounds this queue.
        waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

        def listen() -> None:
            while (received := self.receive())[0]:
                if received[0] == frames.RESIZE:
                    with suppress(OSError):
                        resize(json.loads(received[1]))
                elif received[0] in (frames.INPUT, frames.END_OF_INPUT):
                    waiting.put(received[1] if received[0] == frames.INPUT else None)
            with suppress(OSError):
                hang_up()
            os._exit(0)

        def feed() -> None:
            while (piece := waiting.get()) is not None:
                with suppress(OSError):  # it need not read its input
                    _write_all(-1 if sink is None else sink, piece)
                self.send(frames.TAKEN, b"%d" % len(piece))
            with suppress(OSError):
                end()

        self.send(frames.OPENED)
        for work in (listen, feed):
            threading.Thread(target=work, daemon=True).start()

    def pass_on(self, descriptor: int, kind: bytes = frames.STDOUT) -> bool:
        """Send one piece, and say whether there was one."""
        try:
            piece = os.read(descriptor, PIECE_BYTES)
        except OSError:  # which is how a terminal ends
            return False
        if piece:
            self.send(kind, piece)
        return bool(piece)


def attend(host: Host, inward: int, outward: int) -> None:
    visitor = _Visitor(inward, outward)
    request: Request = json.loads(visitor.receive()[1])
    try:
        if (action := _ACTIONS.get(request["action"])) is None:
            raise RefusedError("unsupported", "This run was started by a release that cannot do that.")
        visitor.send(frames.EXITED, b"%d" % action(visitor, host, request))
        threading.Event().wait()  # until the visitor has all of it, and hangs up
    except RefusedError as error:
        visitor.send(frames.REFUSED, json.dumps(error.args).encode())


def _exec(visitor: _Visitor, host: Host, request: Request) -> int:
    env = host.invocation.env | ({"TERM": request["term"]} if "size" in request else {})
    shells = (shutil.which(name, path=env.get("PATH")) for name in ("bash", "sh"))
    words = request["command"] or next(([shell] for shell in shells if shell), host.spare_shell)
    start = partial(subprocess.Popen, words, cwd=host.invocation.working_dir, env=env)
    try:
        if "size" in request:
            sink, far_side = os.openpty()
            resize, end = partial(_resize, sink), partial(os.write, sink, _END_OF_TEXT)
            resize(request["size"])
            process = start(preexec_fn=partial(os.login_tty, far_side), pass_fds=[far_side])
            os.close(far_side)
            sources = {sink: frames.STDOUT}
        else:
            (stdin, sink), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            process = start(stdin=stdin, stdout=stdout, stderr=stderr, process_group=0)
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)
            sources = {out: frames.STDOUT, err: frames.STDERR}
    except OSError as error:
        visitor.admit()
        visitor.send(frames.STDERR, os.fsencode(f"{error.filename or words[0]}: {error.strerror}\n"))
        return 127 if isinstance(error, FileNotFoundError) else 126

    def hang_up() -> None:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGHUP)

    if "size" in request:
        visitor.admit(sink, end, resize, hang_up)
    else:
        visitor.admit(sink, partial(os.close, sink), hang_up=hang_up)
    _relay_until_exit(visitor, process.wait, sources)
    return exit_code(process.wait())


def _relay_until_exit(visitor: _Visitor, wait: Callable[[], object], sources: dict[int, bytes]) -> None:
    exited, ring = os.pipe()

    def watch() -> None:
        wait()
        os.close(ring)

    def relay(ready: list[int]) -> None:
        for source in ready:
            if not visitor.pass_on(source, sources[source]):
                del sources[source]

    threading.Thread(target=watch, daemon=True).start()
    while exited not in (ready := select.select([exited, *sources], [], [])[0]):
        relay(ready)
    # What it left in the background may hold its output open, and print for ever.
    for _ in range(_LAST_PIECES):
        if not sources or not (ready := select.select(list(sources), [], [], _LAST_PIECE_S)[0]):
            return
        relay(ready)


def _resize(terminal: int, size: list[int]) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))


def _connect(visitor: _Visitor, host: Host, request: Request) -> int:
    server = listeners.connect(host.pids(), request["port"])
    descriptor = os.dup(server.fileno())  # input may still come when the server has closed its side
    visitor.admit(descriptor, partial(server.shutdown, socket.SHUT_WR))
    while visitor.pass_on(descriptor):
        pass
    return 0


def _list(visitor: _Visitor, host: Host, request: Request) -> int:
    listing = json.dumps(browsing.listing(_folders(host, request), request["path"])).encode()
    visitor.admit()
    for start in range(0, len(listing), PIECE_BYTES):
        visitor.send(frames.STDOUT, listing[start : start + PIECE_BYTES])
    return 0


def _read(visitor: _Visitor, host: Host, request: Request) -> int:
    descriptor = browsing.open_file(_folders(host, request), request["path"])
    visitor.admit()
    left = os.fstat(descriptor).st_size  # or a file that grows would never end
    while left and (piece := os.read(descriptor, min(left, PIECE_BYTES))):
        visitor.send(frames.STDOUT, piece)
        left -= len(piece)
    return 0


def _folders(host: Host, request: Request) -> dict[str, str]:
    env = host.invocation.env
    places = {
        "outputs": env["FABRIC_OUTPUT_DIR"],
        "checkpoint": env["FABRIC_CHECKPOINT_DIR"],
        "scratch": env["FABRIC_SCRATCH_DIR"],
        "source": host.source,
    }
    return {name: place for name, place in places.items() if name in request["folders"]}


def _write_all(descriptor: int, content: bytes) -> None:
    while content:
        content = content[os.write(descriptor, content) :]


_ACTIONS = {"exec": _exec, "connect": _connect, "list": _list, "read": _read}
