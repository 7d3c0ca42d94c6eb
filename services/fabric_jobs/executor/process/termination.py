"""Gives each process of a replica TERM once, and lets those that save their work do so undisturbed.

Signalling the whole group would not do. Launchers pass TERM on, so their workers would get it twice, and the
death of a loader worker, or of the `tee` after a pipe, makes the trainer fail in the middle of its save.

A *saver* is a process that handles TERM, other than a shell or a loader worker.

- A saver gets TERM at once, unless it stands under another. Then it is paused until that one has passed TERM
  on, or has had time to. A signal that is already pending is not queued again, so it arrives once either way.
- Every other process gets TERM when the savers have ended. A saver's parents are paused until then, or a
  script would go on to its next line; but not one that reads what the saver prints.
"""

import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

import psutil

from fabric_jobs.executor.process.invocation import SHELLS
from fabric_jobs.executor.process.usage import being_written

WIND_DOWN = signal.SIGURG
"""torchrun passes any signal on to its workers' whole groups, so it is given one that they ignore."""
PASSING_ON_S = 2.0
LATE_IN_GRACE = 2 / 3

# The names that PyTorch gives its processes.
_LOADER_WORKER, _TORCHRUN = "pt_data_worker", "pt_elastic"


@dataclass(eq=False)
class _Member:
    process: psutil.Process
    ancestors: list["_Member"]
    """The nearest first."""
    name: str
    is_shell: bool
    handled: set[int]
    local_rank: str | None
    awaits: list["_Member"] = field(default_factory=list)
    """It gets TERM when these have ended, or else at `due_at`."""
    due_at: float = inf
    is_paused: bool = False

    @property
    def has_ended(self) -> bool:
        with suppress(psutil.Error):
            return not self.process.is_running() or self.process.status() == psutil.STATUS_ZOMBIE
        return True

    def send(self, *numbers: int) -> None:
        with suppress(psutil.Error):
            for number in numbers:
                self.process.send_signal(number)

    def pause(self) -> None:
        self.is_paused = True
        self.send(signal.SIGSTOP)


class Termination:
    """For the processes that exist now, parents first. What they start while they save is left alone."""

    def __init__(self, processes: Iterable[psutil.Process], grace_s: float) -> None:
        self._members = list(_members(processes))
        agents = [each for each in self._members if each.name == _TORCHRUN and WIND_DOWN in each.handled]
        wrappers = {ancestor for agent in agents for ancestor in agent.ancestors}
        savers = [each for each in self._members if _may_save(each) and each not in {*agents, *wrappers}]
        self._savers = set(savers)
        self._waiting: list[_Member] = []
        self.cut_short: set[str] = set()
        """The files that a process was writing when TERM ended it."""
        now = time.monotonic()
        for member in self._members:
            above = next((each for each in member.ancestors if each in self._savers), None)
            if member in agents:
                member.send(WIND_DOWN)
            elif member in self._savers:
                self._plan_saver(member, above, now, min(PASSING_ON_S, grace_s / 4))
            else:
                below = [each for each in (*savers, *agents) if member in each.ancestors]
                member.awaits = below or savers
                if below and (member.is_shell or all(_prints_alike(member, each) for each in below)):
                    member.pause()
                has_trap = member.is_shell and signal.SIGTERM in member.handled
                if has_trap or (above and not below and member.name != _LOADER_WORKER):
                    # It may have work of its own to save, or a saver may be waiting for it.
                    member.due_at = now + grace_s * LATE_IN_GRACE
                self._waiting.append(member)

    def _plan_saver(self, saver: _Member, above: _Member | None, now: float, patience_s: float) -> None:
        if above and saver.local_rank != above.local_rank:
            return  # Lightning's first worker passes TERM on, but only while the others keep step with it
        if above:
            saver.awaits = [above]
            saver.due_at = (above.due_at if above.is_paused else now) + patience_s
            saver.pause()
        self._waiting.append(saver)

    @property
    def is_over(self) -> bool:
        return all(member.has_ended for member in self._members)

    def advance(self) -> None:
        """Send what is due. To be called again and again."""
        now, waiting = time.monotonic(), []
        for member in self._waiting:
            was_told = member in self._savers and signal.SIGTERM in _signals(member.process, "ShdPnd")
            if was_told or now >= member.due_at or all(each.has_ended for each in member.awaits):
                if signal.SIGTERM not in member.handled and not member.is_shell:
                    self.cut_short |= being_written([member.process])
                member.send(signal.SIGTERM, *[signal.SIGCONT] * member.is_paused)
            else:
                waiting.append(member)
        self._waiting = waiting


def _may_save(member: _Member) -> bool:
    return signal.SIGTERM in member.handled and not member.is_shell and member.name != _LOADER_WORKER


def _prints_alike(*members: _Member) -> bool:
    with suppress(OSError):
        streams = {
            tuple(Path(f"/proc/{each.process.pid}/fd/{n}").readlink() for n in (1, 2)) for each in members
        }
        return len(streams) == 1
    return False


def _members(processes: Iterable[psutil.Process]) -> Iterator[_Member]:
    known: dict[int, _Member] = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            facts = process.as_dict(["ppid", "name", "exe", "environ"])
            parent = known.get(facts["ppid"])
            known[process.pid] = _Member(
                process,
                ancestors=[parent, *parent.ancestors] if parent else [],
                name=facts["name"],
                is_shell=Path(facts["exe"] or "").name in SHELLS,
                handled=_signals(process, "SigCgt"),
                local_rank=(facts["environ"] or {}).get("LOCAL_RANK"),
            )
            yield known[process.pid]


def _signals(process: psutil.Process, mask_name: str) -> set[int]:
    """Only Linux tells. Elsewhere no process counts as a saver, and all get TERM at once."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_bytes()
        mask = int(status.split(f"\n{mask_name}:".encode())[1].split()[0], 16)
        return {number for number in range(1, mask.bit_length() + 1) if mask >> (number - 1) & 1}
    return set()
