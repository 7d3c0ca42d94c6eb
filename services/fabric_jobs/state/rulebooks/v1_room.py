"""Whether slots are free, by version 1 of the rules.

It counts from the node and its holders, and not by the fit test's books. So the fit test can change, and a
mistake in it gives nothing twice.
"""

from collections.abc import Sequence

from fabric_jobs.capacity.ledger import Ledger, NodeState
from fabric_schemas.claim import WHOLE_GPU, Claim, Slot
from fabric_schemas.node import OutsideUse

_NOTHING = OutsideUse()
_Replica = tuple[Claim, Slot]


def are_free(ledger: Ledger, job: str, claim: Claim, slots: Sequence[Slot]) -> bool:
    """What the job holds now counts as free."""
    tenants: dict[str, list[_Replica]] = {}
    for slot in slots:
        node = ledger.nodes.get(slot.node)
        if node is None or not node.open:
            return False
        if slot.node not in tenants:
            tenants[slot.node] = [
                (ledger.holdings[other][0], held)
                for other, its_slots in node.holders.items()
                if other != job
                for held in its_slots
            ]
        others = tenants[slot.node]
        if not (_has_sizes(node, claim, others) and _has_devices(node, slot, [held for _, held in others])):
            return False
        others.append((claim, slot))
    return True


def _has_sizes(node: NodeState, claim: Claim, others: list[_Replica]) -> bool:
    whole, outside = node.node, node.outside or _NOTHING
    cpu, memory, scratch = outside.cpu_milli, outside.memory_bytes, outside.scratch_bytes
    for other, _ in others:
        cpu += other.cpu_milli
        memory += other.memory_bytes
        scratch += other.scratch_bytes
    return (
        (not claim.cpu_milli or claim.cpu_milli <= whole.cpu_milli - cpu)
        and (not claim.memory_bytes or claim.memory_bytes <= whole.memory_bytes - memory)
        and (not claim.scratch_bytes or claim.scratch_bytes <= whole.scratch_bytes - scratch)
    )


def _has_devices(node: NodeState, slot: Slot, others: list[Slot]) -> bool:
    gpus, outside = node.node.gpus, node.outside or _NOTHING
    for device in slot.devices:
        if not 0 <= device < len(gpus):
            return False
        usable_milli = WHOLE_GPU if gpus[device].healthy and device not in outside.devices else 0
        if (
            usable_milli - sum(each.device_milli for each in others if device in each.devices)
            < slot.device_milli
        ):
            return False
    if slot.nic is not None:
        taken = {*outside.nics, *(each.nic for each in others)}
        if not 0 <= slot.nic < len(node.node.nics) or slot.nic in taken:
            return False
    if slot.mig_profile:
        mask, sharers = node.mig_mask(slot), (each for each in others if each.devices == slot.devices)
        return bool(mask) and not any(each.mig_profile and mask & node.mig_mask(each) for each in sharers)
    distinct = len(set(slot.devices)) == len(slot.devices)
    return distinct and (slot.device_milli == WHOLE_GPU or node.fenced or not slot.devices)
