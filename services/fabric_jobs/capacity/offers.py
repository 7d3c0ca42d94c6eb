"""What can be bought: a type for a pool, in a zone, on certain terms, and the node that it would become."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fabric_jobs.capacity.limits import Charges, charges_of, usd_micro
from fabric_jobs.capacity.node_state import NodeState
from fabric_schemas.config import Config
from fabric_schemas.config.cloud import Capacity, CloudReservation, Growth, MachineType
from fabric_schemas.config.pools import Machine, MachineGpu, Pool
from fabric_schemas.extended import hugepage_bytes
from fabric_schemas.node import Node
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import GIB, MIB

ZONE_LABEL = "topology.kubernetes.io/zone"
TYPE_LABEL = "node.kubernetes.io/instance-type"

_MOST_PODS = 110
_PAID_ALREADY = 1e-4


class OfferKey(NamedTuple):
    pool: str
    type: str
    capacity: Capacity
    zone: str
    reservation: str | None


@dataclass(frozen=True, eq=False, slots=True)
class Offer:
    key: OfferKey
    type: MachineType
    usd_micro_per_hour: int
    charges: Charges
    empty: NodeState
    """Its node, with nothing on it. Copy it before taking anything."""
    lease_ms: int | None = None
    starts_ms: int | None = None
    ends_ms: int | None = None

    @property
    def cost(self) -> float:
        """What choosing it costs. Among reservations, which are paid for, the smallest is still the best."""
        return (self.usd_micro_per_hour + 1) * (_PAID_ALREADY if self.key.reservation else 1)

    def is_on_sale(self, now_ms: int) -> bool:
        return (self.starts_ms or 0) <= now_ms and (self.ends_ms is None or now_ms < self.ends_ms)

    def objection_to(self, spec: JobSpec, needed_ms: int, now_ms: int) -> str | None:
        """Why its terms rule out a job that would hold it for so long."""
        if self.key.capacity == "spot" and not spec.preemptible:
            return "is spot, which takes only preemptible jobs"
        if self.lease_ms is not None and needed_ms > self.lease_ms:
            return "is flex-start, and its lease would end before the job's timeout"
        if self.ends_ms is not None and max(now_ms, self.starts_ms or 0) + needed_ms > self.ends_ms:
            return f"is of reservation {self.key.reservation}, which ends before the job's timeout would"
        return None


def expected_node(config: Config, pool: Pool, growth: Growth, machine_type: MachineType) -> Node:
    """What the system and the daemons leave of a machine."""
    overhead, daemons = config.cloud.overhead, config.cloud.daemons
    cpu_milli, memory_bytes = machine_type.vcpus * 1000, machine_type.memory_bytes
    disk_bytes = machine_type.disk_bytes or growth.disk_bytes

    def left(total: int, stated: int | None, usual: int, of_daemons: int | None) -> int:
        return max(0, total - (usual if stated is None else stated) - (of_daemons or 0))

    gpu = MachineGpu.model_construct(**dict(known)) if (known := machine_type.known_gpu) else None
    machine = Machine.model_construct(
        cpu_milli=cpu_milli,
        memory_bytes=memory_bytes,
        gpu=gpu,
        nics=machine_type.nics,
        extended=machine_type.extended,
        arch=machine_type.arch,
        cuda=growth.cuda,
        driver=growth.driver,
    )
    whole = pool.dress(machine.as_node(machine_type.name, pool.name))
    label_of = {level.name: level.label for level in config.topology}
    domains = {
        label_of.get(level, level): name for level, name in pool.topology.items() if isinstance(name, str)
    }
    return whole.model_copy(
        update={
            "labels": whole.labels | domains | {TYPE_LABEL: machine_type.name},
            "cpu_milli": left(cpu_milli, overhead.cpu_milli, _usual_cpu_milli(cpu_milli), daemons.cpu_milli),
            "memory_bytes": left(
                memory_bytes - hugepage_bytes(machine_type.extended),
                overhead.memory_bytes,
                _usual_memory_bytes(memory_bytes),
                daemons.memory_bytes,
            ),
            "scratch_bytes": left(
                disk_bytes, overhead.disk_bytes, GIB + disk_bytes // 10, daemons.disk_bytes
            ),
        }
    )


def _usual_cpu_milli(cpu_milli: int) -> int:
    """The kubelet keeps 6% of one core, 1% of the second, 0.5% of the next two and 0.25% of the rest."""
    bands = ((0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, cpu_milli, 25))
    return -(-sum(max(0, min(cpu_milli, end) - start) * rate for start, end, rate in bands) // 10_000)


def _usual_memory_bytes(memory_bytes: int) -> int:
    """The hypervisor's part, the kubelet's, and the threshold at which it evicts."""
    return memory_bytes * 75 // 1000 + (11 * _MOST_PODS + 255 + 100) * MIB


def offers_of(
    config: Config, pool: Pool, growth: Growth, machine_type: MachineType, node: Node
) -> Iterator[Offer]:
    """In order of preference where prices are equal."""

    def offer(
        capacity: Capacity, zone: str, usd: float, reservation: CloudReservation | None = None
    ) -> Offer:
        price, name = usd_micro(usd), reservation.name if reservation else None
        labels = node.labels | ({ZONE_LABEL: zone} if zone else {})
        return Offer(
            key=OfferKey(pool.name, machine_type.name, capacity, zone, name),
            type=machine_type,
            usd_micro_per_hour=price,
            charges=charges_of(config.cloud, pool.name, machine_type, capacity, name, price),
            empty=NodeState(node.model_copy(update={"labels": labels}), slices=pool.slices),
            lease_ms=growth.lease_ms if capacity == "flex_start" else None,
            starts_ms=reservation.starts_ms if reservation else None,
            ends_ms=reservation.ends_ms if reservation else None,
        )

    def priced(usd: float | None) -> float:
        return machine_type.usd_per_hour if usd is None else usd

    for each in config.cloud.reservations if "reserved" in growth.capacity else ():
        if each.type == machine_type.name and (not growth.zones or each.zone in ("", *growth.zones)):
            yield offer("reserved", each.zone, priced(each.usd_per_hour), each)
    prices: dict[Capacity, float | None] = {
        "spot": machine_type.spot_usd_per_hour,
        "on_demand": machine_type.usd_per_hour,
        "flex_start": priced(machine_type.flex_start_usd_per_hour),
    }
    for capacity, usd in prices.items():
        if capacity in growth.capacity and usd is not None:
            yield from (offer(capacity, zone, usd) for zone in growth.zones or ("",))
