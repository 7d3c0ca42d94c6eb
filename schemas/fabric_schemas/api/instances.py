"""The processes of a running Fabric, and the versions that they know."""

from fabric_schemas.model import Model, ServiceName


class Instance(Model):
    service: ServiceName
    holder: str
    """Its host and process."""
    version: str
    rules: int
    """The newest version of the rules that it knows."""
    rules_in_force: int = 1
    leads: bool = False
    hosts_arbiter: bool = False
    sequence: int = 0
    """How far it has the log's verdicts."""
    batch: int = 0
    """The number of the last batch of them."""
    stuck: str | None = None
    """What it met in the log and does not know. It does nothing until it is upgraded."""
    troubles: tuple[str, ...] = ()
    view: dict[str, int] = {}
    """Digests of its state, if they were asked for."""

    @property
    def role(self) -> str:
        if self.stuck:
            return "stuck"
        own = "serves" if self.service == "gateway" else "leads" if self.leads else "stands by"
        return f"{own}, hosts the arbiter" if self.hosts_arbiter else own


class UpgradeView(Model):
    rules_in_force: int
    rules_available: int
    """The newest version that every instance knows."""
    instances: tuple[Instance, ...]
