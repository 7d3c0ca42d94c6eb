"""Joins this process's standard input and output to a command in a job."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.client import Client, FabricError
from fabric_jobs.client.inside import InterruptedRunError, Stream
from fabric_schemas.api.inside import INPUT_BYTES, Size

_STDIN, _STDOUT = 0, 1


def has_terminal() -> bool:
    return os.isatty(_STDIN) and os.isatty(_STDOUT)


def attach(client: Client, job: str, command: Sequence[str], *, replica: int, tty: bool) -> int:
    """Run the command, and give its exit code."""
    term = os.environ.get("TERM") or "xterm"
    opened = client.open_exec(job, command, replica=replica, size=_size() if tty else None, term=term)
    with ExitStack() as stack:
        stream = stack.enter_context(Stream(client, opened))
        if tty and os.isatty(_STDIN):
            stack.enter_context(_raw(stream))
        stream.feed(_read_input)
        try:
            for piece in stream:
                out = sys.stdout if piece.kind == "stdout" else sys.stderr
                out.buffer.write(piece.data)
                out.buffer.flush()
        except InterruptedRunError as error:
            raise CommandError(str(error), ExitCode.UNREACHABLE) from None
    return stream.exit_code or 0


@contextmanager
def leaving_on_signals() -> Iterator[None]:
    """TERM and HUP unwind as Ctrl-C does, so that the terminal is put back and the job is told."""
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    # One that is ignored stays so, as under nohup.
    earlier = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    for number in earlier:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _read_input() -> bytes:
    # Put in the background, a process that reads its terminal is stopped.
    with suppress(OSError):
        if os.isatty(_STDIN) and os.tcgetpgrp(_STDIN) != os.getpgrp():
            return b""
    try:
        return os.read(_STDIN, INPUT_BYTES)
    except OSError:  # there is none, as under nohup
        return b""


def _size() -> Size:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(_STDOUT)
        return Size(rows=rows, columns=columns)
    return Size(rows=24, columns=80)


@contextmanager
def _raw(stream: Stream) -> Iterator[None]:
    """Every key goes to the job, Ctrl-C too, and so does each change of the window's size."""
    import termios
    import tty

    resizing = threading.Lock()

    def resize() -> None:
        with resizing, suppress(FabricError, RuntimeError):
            size = _size()
            stream.resize(size.rows, size.columns)

    settings = termios.tcgetattr(_STDIN)
    handler = signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=resize, daemon=True).start())
    tty.setraw(_STDIN, termios.TCSANOW)  # which keeps what was typed ahead
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, handler)
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, settings)
