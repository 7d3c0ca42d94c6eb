"""A node's shape: what it has when nothing runs on it."""

from fabric_schemas.model import Model

NVIDIA = "nvidia"


class MigInstance(Model):
    profile: str
    memory_bytes: int = 0
    uuid: str | None = None


class MigChoice(Model):
    """Instances into which a DRA driver can cut a card."""

    profile: str
    memory_bytes: int
    count: int


class ConsumableMemory(Model):
    """The amounts of a card's memory that DRA claims may ask for, if several may share the card."""

    min_bytes: int = 0
    step_bytes: int = 1
    max_bytes: int
    min_milli: int = 0
    """The least part of the card that a claim uses up, whatever it asks for."""

    def at_most(self, size_bytes: int) -> int:
        above = max(0, min(size_bytes, self.max_bytes) - self.min_bytes)
        return self.min_bytes + above - above % self.step_bytes


class Device(Model):
    """One GPU. A slot names it by its position in the node's `gpus`."""

    model: str
    memory_bytes: int = 0
    uuid: str | None = None
    pcie_root: str | None = None
    numa: int | None = None
    nvlink_island: str | None = None
    healthy: bool = True
    mig: bool = False
    """In MIG mode, so it serves profiles and slices, and never a claim for whole GPUs."""
    mig_instances: tuple[MigInstance, ...] = ()
    """Its fixed partition. A card in MIG mode without one is partitioned on demand."""
    vendor: str = NVIDIA
    resource: str | None = None
    """The name under which a device plugin counts it, or its instances of each `{profile}`."""
    mig_choices: tuple[MigChoice, ...] = ()
    """It is cut on demand, into instances of one profile at a time. Unless `mig`, it also serves whole."""
    consumable: ConsumableMemory | None = None


class Nic(Model):
    """A network card that one replica can have to itself."""

    name: str
    pcie_root: str | None = None
    numa: int | None = None
    rdma: bool = False


class OutsideUse(Model):
    """What is taken on a node by pods that Fabric did not start."""

    cpu_milli: int = 0
    memory_bytes: int = 0
    scratch_bytes: int = 0
    devices: tuple[int, ...] = ()
    nics: tuple[int, ...] = ()
    pods: tuple[str, ...] = ()
    """A few of them, as `namespace/name`, those with GPUs first."""
    extended: dict[str, int] = {}


class AuditLine(Model):
    """One requirement of the fence audit, against one node's stack."""

    requirement: str
    needs: str
    found: str | None
    passed: bool


class Node(Model):
    name: str
    pool: str
    cpu_milli: int
    memory_bytes: int
    scratch_bytes: int = 0
    gpus: tuple[Device, ...] = ()
    nics: tuple[Nic, ...] = ()
    arch: str = "amd64"
    cuda: str | None = None
    driver: str | None = None
    labels: dict[str, str] = {}
    taints: tuple[str, ...] = ()
    """Each is `key` or `key=value`, and keeps off every claim that does not tolerate it."""
    stack: dict[str, str] = {}
    """The versions of the software that fences shared GPUs."""
    stand_in: bool = False
    """Declared, not real: its jobs run as processes on the executor's machine."""
    extended: dict[str, int] = {}
    """Its extended resources other than GPUs, in order of name. Huge pages are in bytes."""
    problems: tuple[str, ...] = ()
    """The faults that its Kubernetes conditions report."""
