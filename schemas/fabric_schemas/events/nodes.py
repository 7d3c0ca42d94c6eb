"""Events about nodes."""

from fabric_schemas.events.event import Event
from fabric_schemas.node import Node, OutsideUse


class NodeReported(Event):
    """A node has joined, or its shape, readiness or outside use has changed."""

    kind = "node.reported"
    writers = ("executor", "provisioner")
    node: Node
    ready: bool = True
    outside: OutsideUse | None = None


class NodeRemoved(Event):
    """A node is gone."""

    kind = "node.removed"
    writers = ("executor", "provisioner")
    name: str


class NodeCordoned(Event):
    """A node takes no new work. The cordon outlasts the node's absence, so it holds through a repair."""

    kind = "node.cordoned"
    writers = ("gateway",)
    name: str
    drain: bool = False
    """Its runs are stopped too, and queued again without spending a retry."""
    note: str = ""


class NodeUncordoned(Event):
    """A node takes work again."""

    kind = "node.uncordoned"
    writers = ("gateway",)
    name: str
