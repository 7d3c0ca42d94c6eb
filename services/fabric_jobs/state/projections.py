"""How much of the log each service keeps."""

from enum import IntEnum
from typing import NamedTuple

from fabric_schemas.model import ServiceName


class Scope(IntEnum):
    """Each includes those before it."""

    RUNS = 1
    """The configuration, leases, nodes, and the jobs that have had a run or are over."""
    QUEUE = 2
    """Every live job, with reservations and bought machines."""
    POLICY = 3
    """Each team's use, and past run times."""


class Projection(NamedTuple):
    name: str
    """Services with the same one share their checkpoints."""
    scope: Scope


RUNS = Projection("runs", Scope.RUNS)
QUEUE = Projection("queue", Scope.QUEUE)
POLICY = Projection("policy", Scope.POLICY)
GATEWAY = Projection("gateway", Scope.POLICY)
TRACES = Projection("traces", Scope.QUEUE)
"""The publisher's while it exports traces, since every wait is a span."""

PROJECTIONS: dict[ServiceName, Projection] = {
    "gateway": GATEWAY,
    "preflight": QUEUE,
    "admission": POLICY,
    "placement": QUEUE,
    "provisioner": QUEUE,
    "executor": RUNS,
    "publisher": RUNS,
}
