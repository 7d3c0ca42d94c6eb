"""What the growing pools could ever supply, whatever is in use now."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from fabric_jobs.capacity.fit import replicas_that_fit, unmet
from fabric_jobs.capacity.limits import Budget, Limit, limits_of
from fabric_jobs.capacity.needs import Need
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.offers import Offer, OfferKey, expected_node, offers_of
from fabric_jobs.capacity.shape_fit import fit_by_shape
from fabric_jobs.capacity.topology import domain_of, is_spread
from fabric_schemas.claim import Claim
from fabric_schemas.config import Config
from fabric_schemas.config.pools import HOST
from fabric_schemas.node import Node
from fabric_schemas.reasons.provisioner import describe_machines, format_usd
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import HOUR_MS, format_bytes, format_duration
from fabric_schemas.unmet import Unmet

_MOST_REMEMBERED_CLAIMS = 2048


class Measurement(NamedTuple):
    """What the nodes of a type turned out to be. It counts for as long as the file expects the same."""

    expected: Node
    found: Node


class Quote(NamedTuple):
    offer: Offer
    machines: int
    timeout_ms: int
    most_usd_micro: int
    """For one run to its timeout, on the dearest machines that it could fall back to."""

    @property
    def usd_micro(self) -> int:
        return -(-self.machines * self.offer.usd_micro_per_hour * self.timeout_ms // HOUR_MS)

    @property
    def message(self) -> str:
        key = self.offer.key
        machines = describe_machines(key.type, self.machines, key.capacity)
        text = (
            f"if machines must be bought, it needs {machines} in pool {key.pool}: at most "
            f"{format_usd(self.usd_micro)} for its timeout of {format_duration(self.timeout_ms)}"
        )
        if self.most_usd_micro > self.usd_micro:
            text += (
                f", or {format_usd(self.most_usd_micro)} on the dearest machine that it could fall back to"
            )
        return text


class Supply:
    def __init__(self, config: Config, measured: Mapping[tuple[str, str], Measurement] | None = None) -> None:
        """`measured` is by pool and type."""
        self.config = config
        self.limits = limits_of(config)
        self.growth = {pool.name: pool.grow for pool in config.pools if pool.grow}
        self.expected: dict[tuple[str, str], Node] = {}
        self.offers: dict[OfferKey, Offer] = {}
        self._unused = Budget(self.limits)
        self._fitting: dict[tuple[Claim, int], dict[Offer, int]] = {}
        for pool in config.pools:
            for machine_type in config.cloud.catalogue:
                if pool.grow and pool.grow.lists(machine_type):
                    key = pool.name, machine_type.name
                    node = self.expected[key] = expected_node(config, pool, pool.grow, machine_type)
                    measurement = (measured or {}).get(key)
                    if measurement and measurement.expected == node:
                        node = measurement.found
                    for offer in offers_of(config, pool, pool.grow, machine_type, node):
                        self.offers[offer.key] = offer

    @cached_property
    def as_declared(self) -> "Supply":
        """Without what real nodes have shown."""
        return Supply(self.config)

    def shapes(self, pool: str) -> list[tuple[Node, int]]:
        """Each kind of node that the pool could add, and how many at most."""
        nodes = {
            (key.type, key.zone): each.empty.node for key, each in self.offers.items() if key.pool == pool
        }
        return [(node, self.growth[pool].max_machines) for node in nodes.values()]

    def need_of(self, spec: JobSpec, now_ms: int, pools: Collection[str] | None = None) -> Need:
        """With only the offers that could hold the whole job, were nothing else bought."""
        pools, image_bytes = pools or spec.pools, self._image_disk_bytes(spec)
        per_machine = {
            offer: count
            for offer, count in self._replicas_per_machine(spec).items()
            if (not pools or offer.key.pool in pools)
            and not any(self._terms_against(spec, offer, count, now_ms))
        }
        return Need(fit_by_shape(spec.claim), spec.image, image_bytes, per_machine)

    def could_hold(self, spec: JobSpec, now_ms: int, pools: Collection[str] | None = None) -> bool:
        return bool(self.offers and self.need_of(spec, now_ms, pools).per_machine)

    def objections(self, spec: JobSpec, pool: str, now_ms: int) -> list[str]:
        """What rules out the pool's closest type. Empty if the pool could hold the job."""
        offers = [offer for key, offer in self.offers.items() if key.pool == pool]
        if not offers:
            return ["it has no machine type on sale with the capacity types that it lists"]
        fitting = self._replicas_per_machine(spec)
        if fits := sorted((offer for offer in offers if offer in fitting), key=lambda offer: offer.cost):
            found = (
                [
                    f"a {offer.key.type} {clause}"
                    for clause in self._terms_against(spec, offer, fitting[offer], now_ms)
                ]
                for offer in fits
            )
            return min(found, key=len)
        misfits = {
            offer: unmet(spec.claim, self._with_image(offer, self._image_disk_bytes(spec)))
            for offer in offers
        }
        closest = min(offers, key=lambda offer: (len(misfits[offer]), _shortfall(misfits[offer])))
        return [self._worded(spec, closest, each) for each in misfits[closest]] or [
            f"a {closest.key.type} has too little disk for the image"
        ]

    def quote(self, spec: JobSpec, now_ms: int, pools: Collection[str] | None = None) -> Quote | None:
        """The machines that the job would need by itself."""
        counts = {
            offer: machines_for(spec.replicas, count)
            for offer, count in self.need_of(spec, now_ms, pools).per_machine.items()
        }
        if not counts:
            return None
        best = min(counts, key=lambda offer: offer.cost * counts[offer])
        dearest = max(offer.usd_micro_per_hour * count for offer, count in counts.items())
        return Quote(best, counts[best], spec.timeout_ms, -(-dearest * spec.timeout_ms // HOUR_MS))

    def _terms_against(self, spec: JobSpec, offer: Offer, per_machine: int, now_ms: int) -> Iterator[str]:
        if objection := offer.objection_to(spec, self.config.cloud.join_timeout_ms + spec.timeout_ms, now_ms):
            yield objection
        machines = machines_for(spec.replicas, per_machine)
        if spec.replicas > 1 and spec.topology and spec.topology.within:
            within = spec.topology.within
            if domain_of(offer.empty, within, self.config.topology) is None:
                yield f"is not known to be in any {within}"
            elif within == HOST and machines > 1:
                yield f"holds only {per_machine} of the {spec.replicas} replicas"
        for limit, needed in self._unused.binding(offer.charges, machines):
            yield self._beyond(limit, machines, needed)

    def _beyond(self, limit: Limit, machines: int, needed: int) -> str:
        most, times = self.limits[limit], f"would be needed {machines} times, which " if machines > 1 else ""
        if limit.layer == "spend":
            return (
                f"{times}costs {format_usd(needed)} an hour, above the operator's limit of {format_usd(most)}"
            )
        if limit.layer == "quota":
            unit = next(quota.unit for quota in self.config.cloud.quotas if quota.name == limit.name)
            return f"{times}takes {needed} {unit}, above the account's whole quota of {most} ({limit.name})"
        return f"{times}is more than the {most} machines that {limit.layer} {limit.name} may have"

    def _worded(self, spec: JobSpec, offer: Offer, each: Unmet) -> str:
        text = f"a {offer.key.type} {each.message}"
        if each.constraint == "scratch" and (image_bytes := self._image_disk_bytes(spec)):
            return f"{text} beside the system and {format_bytes(image_bytes)} of image"
        return f"{text} beside the system" if each.constraint in ("cpu", "memory", "scratch") else text

    def _image_disk_bytes(self, spec: JobSpec) -> int:
        return round(spec.image_bytes * self.config.cloud.image_expansion)

    def _replicas_per_machine(self, spec: JobSpec) -> dict[Offer, int]:
        fitting = self._fitting_offers(spec.claim, self._image_disk_bytes(spec))
        return dict.fromkeys(fitting, 1) if is_spread(spec) else fitting

    def _fitting_offers(self, claim: Claim, image_bytes: int) -> dict[Offer, int]:
        key = claim, image_bytes
        if key not in self._fitting:
            if len(self._fitting) >= _MOST_REMEMBERED_CLAIMS:
                self._fitting.clear()
            self._fitting[key] = {
                offer: count
                for offer in self.offers.values()
                if image_bytes <= offer.empty.free_scratch_bytes
                and (count := replicas_that_fit(claim, self._with_image(offer, image_bytes)))
            }
        return self._fitting[key]

    @staticmethod
    def _with_image(offer: Offer, image_bytes: int) -> NodeState:
        if not image_bytes:
            return offer.empty
        node = offer.empty.node
        left = node.model_copy(update={"scratch_bytes": max(0, node.scratch_bytes - image_bytes)})
        return NodeState(left, slices=offer.empty.shape.slices)


def machines_for(replicas: int, per_machine: int) -> int:
    return -(-replicas // per_machine)


def _shortfall(misfits: list[Unmet]) -> float:
    return sum(
        1 - each.have / each.need
        if isinstance(each.need, int) and isinstance(each.have, int) and each.need
        else 1
        for each in misfits
    )
