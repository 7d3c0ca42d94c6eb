"""Commands in a running job, its ports and its files, through the gateway."""

import queue
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from subprocess import CompletedProcess
from typing import Protocol, Self

from fabric_jobs.client.calls import Call
from fabric_jobs.client.errors import FabricError
from fabric_schemas.api.inside import (
    IDLE_S,
    INPUT_BYTES,
    Input,
    Listing,
    Output,
    Piece,
    Size,
    StreamView,
    Taken,
)
from fabric_schemas.api.jobs import JobView

LOOPBACK = "127.0.0.1"


class InterruptedRunError(FabricError):
    """The run ended before the command did, or the way to it was cut."""


class _Client(Protocol):
    """`Client`, which cannot be imported: it offers some of these functions as its methods."""

    @property
    def job(self) -> Callable[..., JobView]: ...
    @property
    def logs(self) -> Callable[..., Iterator[str]]: ...
    @property
    def live_files(self) -> Callable[..., Listing]: ...
    @property
    def open_exec(self) -> Callable[..., StreamView]: ...
    @property
    def open_connection(self) -> Callable[..., StreamView]: ...
    @property
    def read_stream(self) -> Callable[..., Output]: ...
    @property
    def write_stream(self) -> Callable[..., Taken]: ...
    @property
    def close_stream(self) -> Callable[..., None]: ...
    def stream(self, call: Call[bytes]) -> Iterator[bytes]: ...


class Stream:
    """A command or a connection. One thread may read it while another writes."""

    def __init__(self, client: _Client, opened: StreamView) -> None:
        self._client, self._opened = client, opened
        self._offset = 0
        self._closed = threading.Event()
        self.exit_code: int | None = None
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def __iter__(self) -> Iterator[Piece]:
        """Its output, until it exits. Raises InterruptedRunError."""
        output = Output()
        while output.state == "open":
            output = self._client.read_stream(self._opened, after=output.next)
            yield from output.pieces
        if output.state == "broken":
            job = self._opened.job
            raise InterruptedRunError(f"The run ended, or the way to it was cut. See `fabctl status {job}`.")
        self.exit_code = output.exit_code

    def write(self, data: bytes) -> bool:
        """Wait until it has room for all of this. False if it is over."""
        start = self._offset
        while (done := self._offset - start) < len(data):
            given = Input(offset=self._offset, data=data[done : done + INPUT_BYTES])
            if (taken := self._client.write_stream(self._opened, given)).is_over:
                return False
            self._offset = taken.offset
        return True

    def end_input(self) -> None:
        self._client.write_stream(self._opened, Input(offset=self._offset, end=True))

    def resize(self, rows: int, columns: int) -> None:
        self._client.write_stream(self._opened, Input(size=Size(rows=rows, columns=columns)))

    def feed(self, read: Callable[[], bytes]) -> None:
        """From a thread of its own, write what `read` gives until that is nothing."""

        def work() -> None:
            with self._in_the_background():
                try:
                    while (data := read()) and self.write(data):
                        pass
                except (OSError, FabricError):
                    self.close()  # or the command would take a part of its input for all of it
                else:
                    self.end_input()

        threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            with self._in_the_background():
                self._client.close_stream(self._opened)

    def _keep_alive(self) -> None:
        """Its reader may be slow, as when the output goes to a pager."""
        while not self._closed.wait(IDLE_S / 4):
            with self._in_the_background():
                self._client.write_stream(self._opened, Input())

    @contextmanager
    def _in_the_background(self) -> Iterator[None]:
        # The reader reports a failure. httpx raises RuntimeError once the client is closed.
        with suppress(FabricError, RuntimeError):
            yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def execute(
    client: _Client, job: str, command: Sequence[str], *, replica: int = 0, stdin: bytes = b""
) -> CompletedProcess[bytes]:
    """Run a command in a running job, and give its exit code and all of its output."""
    printed = {"stdout": bytearray(), "stderr": bytearray()}
    with Stream(client, client.open_exec(job, command, replica=replica)) as stream:
        stream.feed(iter([stdin, b""]).__next__)
        for piece in stream:
            printed[piece.kind] += piece.data
    return CompletedProcess(
        command, stream.exit_code or 0, bytes(printed["stdout"]), bytes(printed["stderr"])
    )


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


@contextmanager
def forward(
    client: _Client,
    job: str,
    port: int,
    *,
    local_port: int = 0,
    replica: int = 0,
    on_error: Callable[[FabricError], object] = lambda error: None,
) -> Iterator[int]:
    """While the block lasts, the port that it is given, on 127.0.0.1, leads to the job's."""
    open_now: set[Stream] = set()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                stream = Stream(client, client.open_connection(job, port, replica=replica))
            except FabricError as error:
                on_error(error)
                return
            open_now.add(stream)
            with stream, suppress(OSError, FabricError, RuntimeError):
                stream.feed(lambda: self.request.recv(INPUT_BYTES))
                for piece in stream:
                    self.request.sendall(piece.data)
            open_now.discard(stream)

    with _Server((LOOPBACK, local_port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            for stream in list(open_now):
                stream.close()


def read_file(client: _Client, job: str, path: str, *, replica: int = 0) -> Iterator[bytes]:
    """A file of a running job, such as `outputs/loss.csv`, as it arrives."""
    query = {"path": path, "replica": replica}
    return client.stream(Call("GET", f"/v1/jobs/{client.job(job).id}/live/file", bytes, query, takes_s=60))


def fetch(client: _Client, job: str, path: str, destination: Path, *, replica: int = 0) -> list[str]:
    """Copy a running job's file or folder to `destination`, and say what had to be left out."""
    from fabric_jobs.storage.folder import Folder

    destination = destination.resolve()
    # The names are the job's, and a Folder lets none lead elsewhere.
    into, left_out = Folder(destination.parent), []
    waiting = [(PurePosixPath(path), destination.name)]
    while waiting:
        there, here = waiting.pop()
        listing = client.live_files(job, str(there), replica=replica)
        if listing.has_more:
            left_out.append(f"all but {len(listing.entries):,} entries of {there}")
        for entry in listing.entries:
            inner = (there, here) if listing.is_file else (there / entry.name, f"{here}/{entry.name}")
            if entry.kind == "file":
                into.write(inner[1], read_file(client, job, str(inner[0]), replica=replica))
            elif entry.kind == "folder" and not entry.is_link:
                waiting.append(inner)
            else:
                left_out.append(f"{inner[0]}, which is no plain file or folder")
    return left_out


def lines_of_all(
    client: _Client, job: str, *, run: int | None = None, follow: bool = False, tail: int | None = None
) -> Iterator[tuple[int, str]]:
    """Each line that any replica prints, with its replica. Followed lines come as they are printed."""
    view = client.job(job)
    while follow and not view.runs and not view.phase.is_final:
        view = client.job(view.id, seen=view.revision, wait_s=20)
    replicas = range(len(view.runs[0].slots) if view.runs else 0)

    def lines_of(replica: int) -> Iterator[tuple[int, str]]:
        pieces = client.logs(view.id, run=run, replica=replica, follow=follow, onward=run is None, tail=tail)
        return ((replica, line) for line in _lines(pieces))

    if follow:
        yield from _as_they_come([lines_of(replica) for replica in replicas])
    else:
        yield from (line for replica in replicas for line in lines_of(replica))


def _lines(pieces: Iterator[str]) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        *lines, rest = (rest + piece).split("\n")
        yield from lines
        if len(rest) > INPUT_BYTES:  # a progress bar may never end its line
            yield rest
            rest = ""
    if rest:
        yield rest


def _as_they_come(sources: list[Iterator[tuple[int, str]]]) -> Iterator[tuple[int, str]]:
    arrived: queue.Queue[tuple[int, str] | Exception | None] = queue.Queue(maxsize=1000)
    is_left = threading.Event()

    def put(item: tuple[int, str] | Exception | None) -> bool:
        while not is_left.is_set():
            with suppress(queue.Full):
                arrived.put(item, timeout=1)
                return True
        return False

    def carry(source: Iterator[tuple[int, str]]) -> None:
        try:
            if all(map(put, source)):
                put(None)
        except Exception as error:
            put(error)

    for source in sources:
        threading.Thread(target=carry, args=(source,), daemon=True).start()
    try:
        for _ in sources:
            while (item := arrived.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
    finally:
        is_left.set()
