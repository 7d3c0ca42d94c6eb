"""Keep the logs of a few simulated storms, and which of their events took effect.

python -m tests.compatibility.freeze_verdicts > verdicts.jsonl.xz
"""

import json
import lzma
import sys
from dataclasses import replace

from fabric_jobs.runtime.reader import read_entry
from fabric_jobs.state import State
from fabric_schemas.events.control import UpgradeFinished
from tests.faults import releases
from tests.faults.simulation import simulate
from tests.faults.world import World

ORDINARY_STORMS = 20
STORMS_WITH_A_DEPOSED_LEADER = 4
"""About one seed in fifty has an event that only its epoch rules out, so these are searched for."""


def log_of(seed):
    """Each event as stored and as read. Empty if it goes on to the rules of the made-up next release."""
    world = World(seed)
    simulate(world)
    log = [(stored, entry) for stored in world.broker.log if (entry := read_entry(stored))]
    return [] if any(entry.event == UpgradeFinished(rules=releases.NEXT) for _, entry in log) else log


def verdicts(entries):
    state = State()
    return [state.apply(entry) for entry in entries]


def lines():
    deposed = 0
    for seed in range(2000):
        log = log_of(seed)
        entries = [entry for _, entry in log]
        given = verdicts(entries)
        epochs_matter = given != verdicts(replace(entry, epoch=sys.maxsize) for entry in entries)
        deposed += epochs_matter
        if seed < ORDINARY_STORMS or epochs_matter:
            for (stored, _), took_effect in zip(log, given, strict=True):
                yield json.dumps(
                    [seed, stored.sequence, stored.subject, stored.payload.decode(), took_effect]
                )
        if seed >= ORDINARY_STORMS and deposed >= STORMS_WITH_A_DEPOSED_LEADER:
            return
    raise AssertionError("too few storms depose a leader")


if __name__ == "__main__":
    sys.stdout.buffer.write(lzma.compress("\n".join(lines()).encode()))
