"""A local run's supervisor. It needs nothing from the executor once it has begun.

Its working directory is the run's folder.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from fabric_jobs.executor.local.protocol import DOOR, JOURNAL, ORDER, TIMEOUT, Entry, LocalOrder
from fabric_jobs.executor.process.order import Order
from fabric_jobs.executor.process.supervisor import Supervisor


def supervise(bell: int, control: int) -> None:
    order: LocalOrder = json.loads(Path(ORDER).read_bytes())
    supervisor = _LocalSupervisor(order, bell, control)
    try:
        Path(order["claim"]).symlink_to(Path.cwd())
    except FileExistsError:
        return  # another attempt has started this run, or the executor has withdrawn it
    ending = supervisor.run()
    if ending["cause"] == "exit" and not _has_its_folders(order):
        ending["cause"] = "deleted"  # with its outputs, so this was no success
    supervisor.record({"ending": ending})


def _has_its_folders(order: Order) -> bool:
    return all(os.access(path, os.F_OK) for path in (ORDER, *(each["folder"] for each in order["replicas"])))


class _LocalSupervisor(Supervisor):
    on_term = {"cause": "abandoned", "detail": "its supervisor was told to stop"}
    extension = Path(TIMEOUT)
    source_folder = "work"

    def __init__(self, order: LocalOrder, bell: int, control: int) -> None:
        super().__init__(order, DOOR, control)
        self._shortcut = order["shortcut"]
        self._bell = bell
        self._journal = os.open(JOURNAL, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def started(self, pids: list[int]) -> None:
        self.record({"pids": pids})

    def look_around(self) -> None:
        if not _has_its_folders(self.order):
            self.stop({"cause": "deleted"}, grace_ms=0)
        with suppress(OSError):
            os.utime(self._shortcut, follow_symlinks=False)  # or it is cleaned out of /tmp under a long run

    def record(self, entry: Entry) -> None:
        entry["at_ms"] = time.time_ns() // 1_000_000
        line = json.dumps(entry).encode() + b"\n"
        # On a full disk the journal may refuse the line, so the bell carries it too.
        with suppress(OSError):
            os.write(self._journal, line)
        os.write(self._bell, line)
