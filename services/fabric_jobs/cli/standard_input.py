"""A batch job has no standard input, since it may wait for hours and run twice. So `run` refuses any."""

import os
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.output import note

_FIXES = (
    "Put it in a file of the source or in an --input, or run it with `fabctl shell -- COMMAND`, which passes "
    "it on. To leave it unread, add < /dev/null."
)


@contextmanager
def refusing_input() -> Iterator[None]:
    """Refuse what is meant for this command. What comes too late for that is noted at the end."""
    if _has_input(patience_s=0.25):
        raise CommandError(f"`run` gives a job no standard input, and nothing was submitted. {_FIXES}")
    try:
        yield
    finally:
        if _has_input(patience_s=0):
            note(f"The job was not given your standard input. {_FIXES}")


def _has_input(patience_s: float) -> bool:
    with suppress(OSError, ValueError, ImportError):
        descriptor = sys.stdin.fileno()
        status = os.fstat(descriptor)
        if _is_the_callers(status):
            return False
        if stat.S_ISREG(status.st_mode):
            return status.st_size > 0 and os.lseek(descriptor, 0, os.SEEK_CUR) == 0
        if stat.S_ISFIFO(status.st_mode) and select.select([descriptor], [], [], patience_s)[0]:
            import fcntl
            import termios

            return any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
    return False


def _is_the_callers(status: os.stat_result) -> bool:
    """As in `cat rates | while read rate; do fabctl run ...; done`, where it is the loop's."""
    with suppress(OSError):
        return os.path.samestat(status, Path(f"/proc/{os.getppid()}/fd/0").stat())
    return False
