"""Events about a team as a whole."""

from fabric_schemas.events.event import Event


class UnadmittedUse(Event):
    """The GPUs of the pods in a team's namespace that Fabric did not admit. They count against its quotas."""

    kind = "team.unadmitted_use"
    writers = ("executor",)
    team: str
    gpu_milli: dict[str, int] = {}
    """By the product that the cards report, which is empty on a node outside the fleet."""
    pods: tuple[str, ...] = ()
    """The largest few, by name."""
