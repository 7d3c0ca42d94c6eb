"""Whether slots are free, by version 2, which also counts extended resources, network cards and roles."""

from collections import Counter

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.state.rulebooks import v1
from fabric_jobs.state.rulebooks.v1_room import are_free
from fabric_jobs.state.tables import Tables
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.events import Entry, jobs, runs
from fabric_schemas.node import Node, OutsideUse

_NOTHING, _NO_SIZES = OutsideUse(), Claim()


def has_its_slots(state: Tables, event: jobs.Admitted | runs.Placed, entry: Entry) -> bool:
    if not v1.is_legal(state, event, entry):
        return False
    ledger, spec = state.ledger, state.jobs[event.job].spec
    claim, slots = spec.claim, event.room if isinstance(event, jobs.Admitted) else event.slots
    if spec.roles or ledger.unlike:
        # Version 1 knows one claim for each job, so it is left only the devices to count.
        is_as_asked = not slots or [slot.claim or claim for slot in slots] == spec.claims
        if not (is_as_asked and are_free(ledger, event.job, _NO_SIZES, slots)):
            return False
    elif not are_free(ledger, event.job, claim, slots):
        return False
    elif not claim.extended and not claim.nic:
        return True
    by_node: dict[str, list[Slot]] = {}
    for slot in slots:
        by_node.setdefault(slot.node, []).append(slot)
    return all(_has_the_rest(state.ledger, event.job, claim, slots) for slots in by_node.values())


def _has_the_rest(ledger: Ledger, job: str, claim: Claim, slots: list[Slot]) -> bool:
    """For the job's slots on one node."""
    node = ledger.nodes[slots[0].node]
    outside = node.outside or _NOTHING
    taken, free_nics = _sizes(outside), set(range(len(node.node.nics))) - set(outside.nics)
    for other, held in node.holders.items():
        for slot in held if other != job else ():
            taken.update(_sizes(slot.claim or ledger.holdings[other][0]))
            free_nics -= set(slot.nics)
    nics = [nic for slot in slots for nic in slot.nics]
    needed, whole = sum((_sizes(slot.claim or claim) for slot in slots), Counter[str]()), _sizes(node.node)
    return len(free_nics.intersection(nics)) == len(nics) and all(
        taken[name] + need <= whole[name] for name, need in needed.items()
    )


def _sizes(of: Claim | Node | OutsideUse) -> Counter[str]:
    plain = {"cpu": of.cpu_milli, "memory": of.memory_bytes, "scratch": of.scratch_bytes}
    return Counter(plain | dict(of.extended))
