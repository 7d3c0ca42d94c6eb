"""The evidence that nodes enforce GPU slices."""

from dataclasses import dataclass, field

from fabric_schemas.events.fences import FenceProbed, FenceProbeStarted
from fabric_schemas.events.runs import Exited

PROBE_TEAM = "fabric-probes"


@dataclass(slots=True)
class Fence:
    """What is known of one node's fence, under the stack that it runs now."""

    stack: dict[str, str]
    verified_ms: int | None = None
    """When the evidence in force was gathered."""
    lapse: str | None = None
    """Why the last evidence stopped counting."""
    result: FenceProbed | None = None
    result_ms: int = 0
    failures: int = 0
    """Probes in a row that gave no evidence."""
    probe: FenceProbeStarted | None = None
    exits: dict[str, Exited] = field(default_factory=dict)
    """How the running probe's jobs have ended."""


@dataclass(slots=True)
class Fences:
    by_node: dict[str, Fence] = field(default_factory=dict)
    probed_node: dict[str, str] = field(default_factory=dict)
    """By the id of each job of a running probe."""

    def end_probe(self, fence: Fence) -> None:
        if fence.probe:
            del self.probed_node[fence.probe.under], self.probed_node[fence.probe.over]
        fence.probe, fence.exits = None, {}
