"""Logs full of races, retries, preemptions and bought machines, and the facts that are made of them."""

import json
import lzma
from collections import defaultdict, deque
from dataclasses import fields, is_dataclass
from functools import cache

from fabric_jobs.capacity.node_state import Shape
from fabric_jobs.capacity.supply import Supply
from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.reader import read_entry
from fabric_jobs.state import State
from tests.compatibility.frozen import RELEASES

_OF_THIS_PROCESS = {
    "_changed_at",
    "revision",
    "version",
    "_touched",
    "_signature",
    "_effects",
    "_out_of_scope",
}


@cache
def storms():
    logs = defaultdict(list)
    for line in lzma.decompress((min(RELEASES.iterdir()) / "verdicts.jsonl.xz").read_bytes()).splitlines():
        seed, sequence, subject, payload, _ = json.loads(line)
        logs[seed].append(Stored(sequence, subject, payload.encode()))
    return list(logs.values())


def judged(log, state=None):
    """Each fact, just after the state has judged it."""
    state = state or State()
    for stored in log:
        if fact := state.judge(read_entry(stored)):
            fact.event, fact.record = stored.payload.decode(), state.record_for(fact)
            yield fact


def contents(value):
    """All that a state holds, however deep, so that a table which is added is compared too."""
    if isinstance(value, dict):
        # A count that has come back to zero is the same as none.
        return {key: found for key, each in value.items() if (found := contents(each)) not in (0, {})}
    if isinstance(value, list | deque):
        return [contents(each) for each in value]
    if isinstance(value, Supply):
        return value.config, list(value.offers), [offer.empty.node for offer in value.offers.values()]
    if isinstance(value, Shape):
        return value
    if is_dataclass(value):
        return {each.name: contents(getattr(value, each.name)) for each in fields(value)}
    if type(value).__module__.startswith("fabric_jobs") and hasattr(value, "__dict__"):
        return contents({name: each for name, each in vars(value).items() if name not in _OF_THIS_PROCESS})
    return value
