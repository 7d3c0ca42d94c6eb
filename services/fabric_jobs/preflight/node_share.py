"""The cores and memory of a job that states none: its share of the nodes that could hold it."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from fabric_jobs.capacity.fit import unmet_labels
from fabric_jobs.capacity.shape_fit import fit_by_shape, slice_milli
from fabric_jobs.policy.entitlements import Entitlements, stated
from fabric_jobs.preflight import shortfalls
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.survey import Kind, Stock
from fabric_jobs.state.usage import Amounts, Usage, amount_of, amounts_for
from fabric_schemas.claim import WHOLE_GPU, Claim
from fabric_schemas.config import Config
from fabric_schemas.config.teams import Quota
from fabric_schemas.node import OutsideUse
from fabric_schemas.reasons.admission import CPU, GPU, MEMORY
from fabric_schemas.units import GIB, MIB, format_bytes, format_cpu


class Resource(NamedTuple):
    key: str
    """In the job file."""
    quota_name: str
    field: str
    """Of a claim, a node and outside use alike."""
    least: int
    """The built-in default, and the unit to which a large share is rounded down."""
    fine_step: int


CORES = Resource("cpu", CPU, "cpu_milli", 1000, 100)
RAM = Resource("memory", MEMORY, "memory_bytes", GIB, MIB)

Shares = Mapping[Resource, int]

_COARSE_FROM_UNITS = 10
_KEPT_OF_AN_UNSEEN_NODE = Fraction(1, 10)


class NodeShares:
    """Of one fleet under one operator's file."""

    def __init__(
        self, config: Config, stocks: Mapping[str, Stock], outside: Mapping[str, OutsideUse]
    ) -> None:
        self._config, self._stocks, self._outside = config, stocks, outside
        self._entitlements = Entitlements(config, Usage())
        fixed = (kind for stock in stocks.values() if not stock.pool.grow for kind in stock.kinds)
        real = any(not kind.idle.node.stand_in for kind in fixed)
        self._on_kubernetes = real or config.kubernetes != Config().kubernetes

    def of(self, needs: Requirements, pools: tuple[str, ...], unstated: tuple[Resource, ...]) -> Shares:
        """For a job that these pools could hold with the built-in defaults."""
        kinds = [
            (stock, kind)
            for stock in map(self._stocks.__getitem__, pools)
            for kind in stock.kinds
            if not shortfalls.of_kind(needs, kind)
        ]
        # What a MIG instance or a slice in bytes holds is known only beside a card.
        gpu_milli = max(_part(needs.claim, kind)[0] for _, kind in kinds) if needs.claim.gpu_count else 0
        counted = needs._replace(claim=needs.claim.model_copy(update={"gpu_milli": gpu_milli}))
        shares = {}
        for resource in unstated:
            on_nodes = (
                share for stock, kind in kinds for share in self._on(stock, kind, needs.claim, resource)
            )
            shares[resource] = _rounded(min([*on_nodes, *self._allowed(counted, resource)]), resource)
        return shares

    def _on(self, stock: Stock, kind: Kind, claim: Claim, resource: Resource) -> Iterator[int]:
        """On an empty node of this kind, and on each where outside pods leave less."""
        node, whole = kind.idle.node, self._size(stock, kind, resource)
        held, total = _part(claim, kind)
        yield whole * held // total
        for member in kind.members if self._outside else ():
            if (use := self._outside.get(member.name)) and not unmet_labels(claim, member):
                left = whole - getattr(use, resource.field)
                shared_by = total - (len(use.devices) * WHOLE_GPU if claim.gpu_count else use.cpu_milli)
                # A node that those pods close to the job anyway has no say.
                beside = node.cpu_milli - use.cpu_milli, node.memory_bytes - use.memory_bytes
                if held <= shared_by and claim.cpu_milli <= beside[0] and claim.memory_bytes <= beside[1]:
                    yield left * held // shared_by

    def _size(self, stock: Stock, kind: Kind, resource: Resource) -> int:
        """A node that has yet to join may turn out smaller, once its daemons have taken their part."""
        size: int = getattr(kind.idle.node, resource.field)
        if stock.pool.grow or (kind.idle.node.stand_in and self._on_kubernetes):
            return size - max(resource.least, int(size * _KEPT_OF_AN_UNSEEN_NODE))
        return size

    def _allowed(self, needs: Requirements, resource: Resource) -> Iterator[int]:
        """The most for one replica under each rule."""
        amounts, name = amounts_for(needs.as_spec()), resource.quota_name
        lead = GPU if needs.claim.gpu_count else CPU
        accounts = self._entitlements.chains[needs.team]
        in_class = stated(self._config.teams[needs.team].class_limits.get(needs.priority, Quota()))
        # A job that a guarantee covers must not be pushed out of it.
        guarantees = (each.guaranteed for each in accounts if _part_of(each.guaranteed, amounts, lead))
        personal = stated(self._config.teams[needs.team].limit_of(needs.submitter))
        for quota in (in_class, personal, *(each.limit for each in accounts), *guarantees):
            if name in quota:
                # In proportion, so that the team can still use all of its GPUs.
                yield int(quota[name] * (_part_of(quota, amounts, lead) or 1)) // needs.replicas
        if promised := self._entitlements.promised_to_others(needs.team, name):
            yield (self._capacity(resource) - promised) // needs.replicas

    def _capacity(self, resource: Resource) -> int:
        """What guarantees are made from."""
        total = 0
        for stock in self._stocks.values():
            kinds = [] if stock.pool.on_demand else stock.kinds
            sizes = [(self._size(stock, kind, resource), len(kind.members)) for kind in kinds]
            if stock.pool.grow:
                total += max((size for size, _ in sizes), default=0) * stock.pool.grow.max_machines
            else:
                total += sum(size * count for size, count in sizes)
        return total


def has_a_share(claim: Claim) -> bool:
    return bool(claim.gpu_count) or claim.cpu_milli > CORES.least


def with_shares(claim: Claim, shares: Shares) -> Claim:
    return claim.model_copy(update={resource.field: amount for resource, amount in shares.items()})


def halved(shares: Shares) -> Shares:
    return {resource: _rounded(amount // 2, resource) for resource, amount in shares.items()}


def note_on(claim: Claim, shares: Shares) -> str:
    amounts = (
        f"{format_bytes(amount)} of memory"
        if resource is RAM
        else f"{format_cpu(amount)} {'core' if amount == CORES.least else 'cores'}"
        for resource, amount in shares.items()
    )
    keys = " and ".join(f"resources.{resource.key}" for resource in shares)
    basis = "GPUs'" if claim.gpu_count else "cores'"
    return (
        f"each replica gets {' and '.join(amounts)} by default, from its {basis} share of a node; "
        f"set {keys} to choose otherwise"
    )


def _part(claim: Claim, kind: Kind) -> tuple[int, int]:
    """What a replica holds of the node's GPUs, or else of its cores, and how much the node has."""
    node, shape = kind.idle.node, kind.idle.shape
    if not claim.gpu_count:
        return claim.cpu_milli, node.cpu_milli
    shape_fit = fit_by_shape(claim)[shape]
    held = min(
        slice_milli(claim, node.gpus[index], shape.slices)
        if claim.is_slice and index not in shape_fit.partitions
        else milli
        for index, milli in shape_fit.grants.items()
    )
    return held * shape_fit.cards, len(node.gpus) * WHOLE_GPU


def _part_of(quota: Amounts, amounts: Amounts, lead: str) -> Fraction:
    """How much of the quota's GPUs, or cores, the job takes. Zero if it names none, or too few."""
    parts = (
        Fraction(amount_of(amounts, name), most)
        for name, most in quota.items()
        if most and name.startswith(lead)
    )
    return max((part for part in parts if part <= 1), default=Fraction(0))


def _rounded(amount: int, resource: Resource) -> int:
    step = resource.least if amount >= _COARSE_FROM_UNITS * resource.least else resource.fine_step
    return max(resource.least, amount - amount % step)
