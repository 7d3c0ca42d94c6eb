"""Could the fleet ever hold this job, and would the rules ever let it? What is free now plays no part."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fabric_jobs.capacity.shape_fit import is_wanted_model, version_of
from fabric_jobs.capacity.supply import Supply
from fabric_jobs.capacity.topology import is_spread, level_names
from fabric_jobs.policy.permissions import closed_pools, never_allowed
from fabric_jobs.preflight import gpu_models, shortfalls
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.shortfalls import Shortfall
from fabric_jobs.preflight.survey import Kind, Stock
from fabric_schemas.claim import Claim, Topology
from fabric_schemas.config import Config
from fabric_schemas.config.pools import HOST
from fabric_schemas.files.errors import closest
from fabric_schemas.node import NVIDIA, Node
from fabric_schemas.problems import Problem

_OTHER_POOLS_NAMED = 4


class Verdict(NamedTuple):
    needs: Requirements
    """With names spelt as the operator does, and with what the image and the data rule out."""
    problems: tuple[Problem, ...] = ()
    pools: tuple[str, ...] = ()
    """Those that could hold it."""
    unknown: str | None = None
    """Why there is no telling yet."""
    distance: float = 0
    """How far the closest pool is from holding it."""


def judge(
    needs: Requirements, config: Config, stocks: Mapping[str, Stock], supply: Supply, now_ms: int
) -> Verdict:
    if problem := unknown_team(config, needs.team):
        return Verdict(needs, (problem,))
    needs = _respelt(needs, config, stocks)
    refusals = tuple(never_allowed(config, needs.team, needs.as_spec(), needs.submitter))
    if misnamed := (
        *_misnamed(needs, config, stocks),
        *_contradictions(needs),
        *_gpus_in_disguise(needs, config),
    ):
        return Verdict(needs, refusals + misnamed)
    asked = [stock for name, stock in stocks.items() if name in needs.pools or not needs.pools]
    if not any(stock.kinds or stock.pool.machine or stock.pool.grow for stock in asked):
        return Verdict(needs, refusals, unknown="the executor has reported no nodes for it yet")
    check = _PoolCheck(needs, config, supply, now_ms)
    lacks = {stock.pool.name: check.lacks(stock) for stock in asked}
    if pools := check.pools(lacks):
        return Verdict(check.confined(asked, pools), refusals, pools)
    problem = Problem(code="no_pool_fits", message=_explain(lacks, needs.claim, stocks))
    return Verdict(needs, (*refusals, problem), distance=min(map(shortfalls.distance, lacks.values())))


def unknown_team(config: Config, team: str) -> Problem | None:
    if team in config.teams:
        return None
    advice = _did_you_mean(team, config.teams) or "ask the operator to add it"
    return Problem(code="unknown_team", message=f"there is no team '{team}'; {advice}")


class _PoolCheck:
    def __init__(self, needs: Requirements, config: Config, supply: Supply, now_ms: int) -> None:
        self._needs = needs
        self._spec = needs.as_spec()
        self._levels = config.topology
        self._supply = supply
        self._now_ms = now_ms
        self._closed = closed_pools(config, needs.team, self._spec)
        self._room: dict[str, Counter[object]] = {}
        self._suitable: list[Node] = []

    def lacks(self, stock: Stock) -> list[Shortfall]:
        """Everything that keeps the job out of this pool. Its nearest kind of node speaks for it."""
        name = stock.pool.name
        barred = list(self._bars(stock))
        by_kind = [shortfalls.of_kind(self._needs, kind) for kind in stock.kinds]
        nearest = min(by_kind, key=shortfalls.distance, default=[Shortfall("has no nodes", distance=9)])
        if barred or nearest:
            return barred + nearest
        suitable = [kind for kind, lacks in zip(stock.kinds, by_kind, strict=True) if not lacks]
        self._suitable += [kind.idle.node for kind in suitable]
        if stock.pool.grow:
            if self._supply.could_hold(self._spec, self._now_ms, (name,)):
                return []
            objections = self._supply.objections(self._spec, name, self._now_ms)
            return [Shortfall(f"cannot grow for it: {'; '.join(objections)}")]
        room = self._room[name] = shortfalls.room(self._needs, suitable, self._levels)
        most = max(room.values(), default=0)
        if most >= self._needs.replicas:
            return []
        return [shortfalls.of_gang(self._needs, most, suitable, self._levels)]

    def pools(self, lacks: Mapping[str, list[Shortfall]]) -> tuple[str, ...]:
        # A gang may span fixed pools that are each too small for it.
        together = max(sum(self._room.values(), Counter()).values(), default=0) >= self._needs.replicas
        return tuple(name for name in lacks if not lacks[name] or (together and self._room.get(name)))

    def confined(self, asked: list[Stock], pools: tuple[str, ...]) -> Requirements:
        """Placement knows neither the image nor the data, so what they rule out goes in claim and pools."""
        needs, claim = self._needs, self._needs.claim
        if len(needs.builds) == 1:
            claim = claim.model_copy(update={"arch": needs.builds[0][0]})
        traps = [kind for stock in asked for kind in stock.kinds if self._only_the_image_refuses(kind, claim)]
        if any(kind.idle.node.pool in pools for kind in traps):
            claim = _like(self._suitable, claim)
        elsewhere = needs.regions and any(self._far_data(stock) for stock in asked)
        return needs._replace(claim=claim, pools=pools if traps or elsewhere else needs.pools)

    def _only_the_image_refuses(self, kind: Kind, claim: Claim) -> bool:
        if not self._needs.image_objection(kind.idle.node):
            return False
        return not shortfalls.of_kind(self._needs._replace(claim=claim, builds=()), kind)

    def _bars(self, stock: Stock) -> Iterator[Shortfall]:
        if why := self._closed.get(stock.pool.name):
            yield Shortfall(why.removeprefix(f"pool {stock.pool.name} "))
        for place, region in self._far_data(stock):
            lack = f"is in {stock.pool.region}, and {place} is in {region}"
            yield Shortfall(lack, f"keep the data in {stock.pool.region}")

    def _far_data(self, stock: Stock) -> list[tuple[str, str]]:
        here = stock.pool.region
        return [each for each in self._needs.regions if here and each[1].lower() != here.lower()]


def _like(suitable: list[Node], claim: Claim) -> Claim:
    """The claim, narrowed to nodes such as those that the image can start on."""
    oldest = min((node.cuda for node in suitable if node.cuda), key=version_of, default=None)
    architectures = {node.arch for node in suitable}
    arch = architectures.pop() if len(architectures) == 1 else claim.arch
    return claim.model_copy(update={"arch": arch, "cuda": (claim.gpu_count and oldest) or claim.cuda})


def _explain(lacks: Mapping[str, list[Shortfall]], claim: Claim, stocks: Mapping[str, Stock]) -> str:
    nearest, *others = sorted(lacks, key=lambda name: shortfalls.distance(lacks[name]))
    said = {name: _and(each.lack for each in found) for name, found in lacks.items()}
    text, cards = "no pool could ever hold this job.", gpu_models.cards_of(stocks.values())
    unknown = claim.gpu_models and not any(is_wanted_model(claim, card) for card in cards)
    if unknown or any(each.constraint == "gpu_model" for each in lacks[nearest]):
        text += f" {gpu_models.beside_the_fleets(claim, cards)}"
    text += f" The closest is {nearest}, which {said[nearest]}."
    if all(each.change for each in lacks[nearest]):
        text += f" To run there, {_and(str(each.change) for each in lacks[nearest])}."
    text += "".join(f" Pool {name} {said[name]}." for name in others[:_OTHER_POOLS_NAMED])
    if rest := others[_OTHER_POOLS_NAMED:]:
        text += f" Further off: {', '.join(rest)}."
    return text.removesuffix(".")


def _respelt(needs: Requirements, config: Config, stocks: Mapping[str, Stock]) -> Requirements:
    def spelt(name: str, known: Iterable[str]) -> str:
        return name if name in known else next((each for each in known if each.lower() == name.lower()), name)

    levels, topology = level_names(config.topology), needs.topology
    return needs._replace(
        priority=spelt(needs.priority, config.policy.classes),
        pools=tuple(dict.fromkeys(spelt(pool, stocks) for pool in needs.pools)),
        topology=topology
        and topology.model_copy(
            update={key: spelt(level, levels) for key, level in _levels(topology).items()}
        ),
    )


def _misnamed(needs: Requirements, config: Config, stocks: Mapping[str, Stock]) -> Iterator[Problem]:
    levels = list(_levels(needs.topology).values())
    for kind, names, known in (
        ("pool", needs.pools if stocks else (), list(stocks)),
        ("level", levels, level_names(config.topology)),
    ):
        for name in names:
            if name not in known:
                advice = _did_you_mean(name, known) or f"the {kind}s are {', '.join(known)}"
                yield Problem(code=f"unknown_{kind}", message=f"there is no {kind} '{name}'; {advice}")


def _levels(topology: Topology | None) -> dict[str, str]:
    named = {"within": topology.within, "prefer": topology.prefer} if topology else {}
    return {key: level for key, level in named.items() if level}


def _contradictions(needs: Requirements) -> Iterator[Problem]:
    if needs.topology and needs.topology.within == HOST and is_spread(needs.as_spec()):
        message = (
            f"topology asks for its {needs.replicas} replicas on one host, and for one on each node: "
            "drop `within: host` or `one_per_node`"
        )
        yield Problem(code="bad_value", message=message)
    vendor = needs.claim.gpu_vendor
    if vendor not in (None, NVIDIA) and (needs.claim.cuda or needs.claim.driver):
        message = f"runtime.cuda and runtime.driver are NVIDIA's, and it asks for {vendor}'s GPUs: drop them"
        yield Problem(code="bad_value", message=message)
    elif vendor and needs.image_vendors and vendor not in needs.image_vendors:
        built_for = " or ".join(needs.image_vendors)
        message = f"it needs {vendor}'s GPUs, and its image is built for {built_for}'s: use another image"
        yield Problem(code="bad_image", message=message)


def _gpus_in_disguise(needs: Requirements, config: Config) -> Iterator[Problem]:
    """They would escape the quotas and the meter."""
    for name, _ in needs.claim.extended:
        if any(vendor.counts_gpus(name) for vendor in config.kubernetes.vendors.values()):
            message = f"{name} stands for GPUs: ask for them with resources.gpu, not in resources.extended"
            yield Problem(code="bad_value", message=message)


def _did_you_mean(word: str, known: Iterable[str]) -> str | None:
    match = closest(word, known)
    return match and f"did you mean '{match}'?"


def _and(clauses: Iterable[str]) -> str:
    *first, last = clauses
    return f"{', '.join(first)} and {last}" if first else last
