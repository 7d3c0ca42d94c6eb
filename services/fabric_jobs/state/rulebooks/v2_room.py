"""Whether slots are free, by version 2, which also counts extended resources and several network cards."""

from collections import Counter

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.state.rulebooks import v1
from fabric_jobs.state.tables import Tables
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.events import Entry, jobs, runs
from fabric_schemas.node import OutsideUse

_NOTHING = OutsideUse()


def has_its_slots(state: Tables, event: jobs.Admitted | runs.Placed, entry: Entry) -> bool:
    if not v1.RULEBOOK.guards[type(event)](state, event, entry):
        return False
    claim = state.jobs[event.job].spec.claim
    if not claim.extended and not claim.nic:
        return True
    by_node: dict[str, list[Slot]] = {}
    for slot in event.room if isinstance(event, jobs.Admitted) else event.slots:
        by_node.setdefault(slot.node, []).append(slot)
    return all(_has_the_rest(state.ledger, event.job, claim, slots) for slots in by_node.values())


def _has_the_rest(ledger: Ledger, job: str, claim: Claim, slots: list[Slot]) -> bool:
    """For the job's slots on one node."""
    node = ledger.nodes[slots[0].node]
    outside = node.outside or _NOTHING
    taken, free_nics = Counter(outside.extended), set(range(len(node.node.nics))) - set(outside.nics)
    for other, held in node.holders.items():
        for slot in held if other != job else ():
            taken.update(dict(ledger.holdings[other][0].extended))
            free_nics -= set(slot.nics)
    nics = [nic for slot in slots for nic in slot.nics]
    return len(free_nics.intersection(nics)) == len(nics) and all(
        taken[name] + need * len(slots) <= node.node.extended.get(name, 0) for name, need in claim.extended
    )
