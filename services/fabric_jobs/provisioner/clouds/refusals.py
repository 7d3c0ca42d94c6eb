"""From a provider's words to the cause of a refusal. Clouds have no common codes."""

import re

from fabric_jobs.state.machines import Machine
from fabric_schemas.events.machines import MachineRefused, RefusalCause

LONGEST_DETAIL = 600

# Karpenter calls a missing node class, role or subnet address "insufficient capacity" too, and the
# autoscaler calls a quota "OutOfResource". So only the clouds' own codes for an empty shelf count.
_CAUSES: dict[RefusalCause, re.Pattern[str]] = {
    "quota": re.compile(r"quota|(?<!Request)LimitExceeded|CountExceeded", re.IGNORECASE),
    "stock_out": re.compile(
        r"InsufficientInstanceCapacity|UnfulfillableCapacity|ReservationCapacityExceeded"
        r"|instance types were unavailable|placeholder-cannot-be-fulfilled"
        r"|RESOURCE_?POOL_?EXHAUSTED|INSUFFICIENT_CAPACITY|stock.?out"
        r"|SkuNotAvailable|AllocationFailed|Overconstrained\w*AllocationRequest|CapacityIsNotFound",
        re.IGNORECASE,
    ),
}


def refusal(machine: Machine, said: str, cause: RefusalCause | None = None) -> MachineRefused:
    cause = cause or next((each for each, words in _CAUSES.items() if words.search(said)), "error")
    return MachineRefused(machine=machine.name, cause=cause, detail=said[:LONGEST_DETAIL])
