"""Why a job waits after a node has failed it, or for nodes that will be away."""

from fabric_schemas.reasons.base import AnyReason, Reason
from fabric_schemas.units import format_gpu, format_time


class NodeInDoubt(Reason):
    code = "node_in_doubt"
    layer = "placement"
    run: int
    node: str

    @property
    def message(self) -> str:
        return (
            f"run {self.run} failed and no retry is left, but {self.node} may be at fault; "
            "the job runs again if that is shown, and otherwise fails"
        )


class RetryReturned(Reason):
    code = "retry_returned"
    layer = "placement"
    run: int
    node: str

    @property
    def message(self) -> str:
        return (
            f"run {self.run} failed by the fault of {self.node}, which was quarantined, so it spent no retry"
        )


class KeepingNodes(Reason):
    code = "keeping_nodes"
    layer = "admission"
    nodes: int
    gpu_milli: int
    until_ms: int
    for_check: bool = False
    obstacle: AnyReason | None = None

    @property
    def message(self) -> str:
        gpus = (
            f" ({format_gpu(self.gpu_milli)} GPUs, which are metered)"
            if self.gpu_milli and not self.for_check
            else ""
        )
        purpose = "while they are checked" if self.for_check else "and is first in line for the rest"
        obstacle = f": {self.obstacle.message}" if self.obstacle else ""
        until = format_time(self.until_ms)
        return f"it keeps {self.nodes} of its nodes{gpus} until {until}, {purpose}{obstacle}"


class _Window(Reason):
    layer = "admission"
    nodes: int
    """Those that the job could use but for the window."""
    starts_ms: int
    ends_ms: int
    note: str | None = None

    def _worded(self, what: str) -> str:
        note = f" ({self.note})" if self.note else ""
        nodes = (
            "1 node that it could use is" if self.nodes == 1 else f"{self.nodes} nodes that it could use are"
        )
        window = f"from {format_time(self.starts_ms)} to {format_time(self.ends_ms)}{note}"
        return f"{nodes} {what} {window}, and the job's timeout would take it into that time"


class MaintenanceWindow(_Window):
    code = "maintenance"

    @property
    def message(self) -> str:
        return self._worded("down for maintenance")


class ReservedForTeam(_Window):
    code = "advance_reservation"
    team: str

    @property
    def message(self) -> str:
        return self._worded(f"reserved for team {self.team}")


class MachineQuarantined(Reason):
    code = "machine_quarantined"
    layer = "provisioner"
    node: str

    @property
    def message(self) -> str:
        return f"its node, {self.node}, was found to be faulty"
