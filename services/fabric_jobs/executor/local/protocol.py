"""How the executor and a run's supervisor talk: through files in the run's folder, so either can die.

    order.json   what to run, written by the executor
    journal      one JSON line when the command has started and one when all is over
    bell         a FIFO that the supervisor holds open: it repeats the journal, and ends when that does
    control      a FIFO on which the executor asks for a stop, as a grace period in milliseconds
    timeout      the timeout in milliseconds, written by the executor if it is extended
    door         a socket by which the run is entered; see `process.frames`
    crash        the supervisor's traceback, should it fail

A supervisor may outlive an upgrade of the executor, so fields are only ever added.
"""

from typing import TypedDict

from fabric_jobs.executor.process.order import Ending, Order

ORDER = "order.json"
JOURNAL = "journal"
BELL = "bell"
CONTROL = "control"
TIMEOUT = "timeout"
DOOR = "door"


class LocalOrder(Order):
    claim: str  # the link that the one attempt allowed to start this run creates
    shortcut: str  # a short path to the run's folder


class Entry(TypedDict, total=False):
    at_ms: int
    pids: list[int]
    ending: Ending
