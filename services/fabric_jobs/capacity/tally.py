"""Why a job has no room: every node counted under the first constraint that it does not meet."""

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

from fabric_jobs.capacity import roles, topology
from fabric_jobs.capacity.fit import replicas_that_fit, unmet, unmet_labels
from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.capacity.node_state import RESERVED, NodeState
from fabric_jobs.capacity.search import find_room
from fabric_jobs.capacity.shape_fit import fit_by_shape
from fabric_schemas.claim import WHOLE_GPU, Claim
from fabric_schemas.config.pools import Level
from fabric_schemas.reasons.placement import NodesUnavailable, NoRoom, Refusals
from fabric_schemas.spec import JobSpec
from fabric_schemas.unmet import Unmet

_NAMED_PODS = 3
_REMEMBERED_ANSWERS = 4096
_FAILED_HERE = Unmet(constraint="failed_here", lasting=False)
_OTHER_POOL = Unmet(constraint="pool")


def why_no_room(
    ledger: Ledger,
    spec: JobSpec,
    *,
    job: str | None = None,
    now_ms: int = 0,
    pools: Collection[str] = (),
    barred: Container[str] = (),
    failed_on: Container[str] = (),
    growing: bool = False,
) -> NoRoom | NodesUnavailable:
    """The reason that `find_room` found none. `growing` says that machines can be bought for the job."""
    if spec.roles and spec.is_unlike:
        for_part = partial(find_room, ledger, job=job, now_ms=now_ms, pools=pools)
        with roles.attempt(ledger, spec, for_part, barred) as (_, lacking, closed):
            # The tally has its own words for a domain.
            barred = replace(closed, within=None, is_spread=False)
            part = lacking or spec.parts()[0]
            reason = why_no_room(
                ledger,
                part,
                job=job,
                now_ms=now_ms,
                pools=pools,
                barred=barred,
                failed_on=failed_on,
                growing=growing,
            )
        return reason.model_copy(update={"role": spec.role_with(part.claim)})
    claim, pools = spec.claim, pools or spec.pools
    within, per_node, spread = _within(spec), topology.most_per_node(spec), topology.is_spread(spec)
    counts: dict[tuple[str, bool], tuple[int, Unmet]] = {}
    offers = []
    for node, like, refusal in _verdicts(ledger, claim, pools, within):
        if refusal is None or (node.access and like == 1 and not refusal.lasting):
            refusal = node.refusal(spec, job, now_ms) or refusal
        if refusal is None and node.name in barred:
            refusal = _FAILED_HERE if node.name in failed_on else RESERVED
        if refusal is None:
            offers.append((node, replicas_that_fit(claim, node, per_node)))
            continue
        count, first = counts.get((refusal.constraint, refusal.lasting), (0, refusal))
        counts[refusal.constraint, refusal.lasting] = count + like, first
    lines = sorted(counts.values(), key=lambda line: (-line[0], line[1].constraint))
    tally = tuple(Refusals(nodes=count, unmet=refusal) for count, refusal in lines)
    nodes, fitting = len(ledger.nodes), len(offers)
    if not growing and not fits_when_idle(ledger, spec, pools):
        return NodesUnavailable(
            nodes=nodes,
            fitting=fitting,
            tally=tally,
            replicas=spec.replicas,
            within=within,
            one_per_node=spread,
        )
    free_milli, most_milli = (0, 0) if offers else _scattered(ledger, claim, pools)
    return NoRoom(
        nodes=nodes,
        fitting=fitting,
        tally=tally,
        replicas=spec.replicas,
        replicas_that_fit=_most_together(offers, within, ledger.levels),
        within=within,
        one_per_node=spread,
        free_gpu_milli=free_milli,
        most_on_a_node_milli=most_milli,
        outside_pods=_outside_pods(ledger, claim, pools),
    )


_idle_answers: WeakKeyDictionary[Ledger, tuple[int, dict[object, bool]]] = WeakKeyDictionary()


def fits_when_idle(
    ledger: Ledger, spec: JobSpec, pools: Collection[str] = (), without: frozenset[str] = frozenset()
) -> bool:
    """Whether the nodes in service would hold the job if nothing else ran."""
    revision, answers = _idle_answers.get(ledger, (-1, {}))
    if revision != ledger.revision or len(answers) > _REMEMBERED_ANSWERS:
        answers = {}
        _idle_answers[ledger] = ledger.revision, answers
    pools, within, per_node = tuple(pools or spec.pools), _within(spec), topology.most_per_node(spec)
    key = spec.claim, spec.replicas, per_node, spec.preemptible, within, pools, without
    if key not in answers:
        room: dict[object, int] = {}
        answers[key] = False
        for node in ledger.nodes.values():
            domain = topology.domain_of(node, within, ledger.levels) if within else ()
            spot = node.tenancy and node.tenancy.spot and not spec.preemptible
            is_out = node.name in without or (node.access and node.access.is_quarantined)
            if (
                node.open
                and not (spot or is_out)
                and domain is not None
                and (not pools or node.node.pool in pools)
            ):
                room[domain] = room.get(domain, 0) + replicas_that_fit(spec.claim, node.emptied(), per_node)
                if room[domain] >= spec.replicas:
                    answers[key] = True
                    break
    return answers[key]


def _within(spec: JobSpec) -> str | None:
    return spec.topology.within if spec.topology and spec.replicas > 1 else None


def _verdicts(
    ledger: Ledger, claim: Claim, pools: Collection[str], within: str | None
) -> Iterator[tuple[NodeState, int, Unmet | None]]:
    """A node, how many nodes it stands for, and what rules them out."""
    fits, special = fit_by_shape(claim), {*ledger.faulty, *ledger.access}

    def judge(node: NodeState) -> Unmet | None:
        if pools and node.node.pool not in pools:
            return next(iter(fits[node.shape].unmet), _OTHER_POOL)
        first = next(iter(unmet(claim, node)), None)
        if within and not (first and first.lasting) and not topology.domain_of(node, within, ledger.levels):
            return Unmet(constraint="domain", need=within)
        return first

    for shape in sorted(ledger.shelves, key=lambda shape: shape.order):
        offered = fits[shape]
        ruled_out = offered.unmet or (pools and shape.node.pool not in pools)
        alike = not (claim.node_labels or within or claim.mig_profile)
        for widest, names in sorted(ledger.shelves[shape].items(), reverse=True):
            first = ledger.nodes[names[0]]
            if ruled_out:
                yield first, len(names), judge(first)
            elif alike and widest < offered.least_milli:
                apart = special.intersection(names) if special else special
                yield from ((ledger.nodes[name], 1, judge(ledger.nodes[name])) for name in sorted(apart))
                if plain := next((ledger.nodes[name] for name in names if name not in apart), None):
                    yield plain, len(names) - len(apart), _short_of_gpu(offered.least_milli, widest)
            else:
                yield from ((ledger.nodes[name], 1, judge(ledger.nodes[name])) for name in names)
    yield from ((ledger.nodes[name], 1, judge(ledger.nodes[name])) for name in sorted(ledger.closed))


@lru_cache(maxsize=4096)
def _short_of_gpu(need_milli: int, have_milli: int) -> Unmet:
    return Unmet(constraint="gpu", need=need_milli, have=have_milli, lasting=False)


def _most_together(offers: Sequence[topology.Offer], within: str | None, levels: Sequence[Level]) -> int:
    groups = topology.by_domain(offers, within, levels).values() if within else [offers]
    return max(map(topology.total, groups), default=0)


def _scattered(ledger: Ledger, claim: Claim, pools: Collection[str]) -> tuple[int, int]:
    """The GPU that is free and the most in one place, if there is enough in all but too little anywhere."""
    fits, free, most, need = fit_by_shape(claim), 0, 0, 0
    for shape, by_width in ledger.shelves.items():
        offered = fits[shape]
        if offered.unmet or (pools and shape.node.pool not in pools):
            continue
        if max(by_width) >= offered.least_milli:
            return 0, 0
        need, most = max(need, offered.least_milli), max(most, *by_width)
        free += sum(
            widest * len(names)
            for widest, names in by_width.items()
            if widest >= WHOLE_GPU or offered.least_milli < WHOLE_GPU
        )
    return (free, most) if 0 < need <= free else (0, 0)


def _outside_pods(ledger: Ledger, claim: Claim, pools: Collection[str]) -> tuple[str, ...]:
    """Pods that alone keep the claim off a node that it would otherwise fit now."""
    pods: list[str] = []
    fits = fit_by_shape(claim)
    for name, outside in ledger.outside.items():
        node = ledger.nodes[name]
        if fits[node.shape].unmet or (pools and node.node.pool not in pools) or unmet_labels(claim, node):
            continue
        ours = node.emptied()
        for job, slots in node.holders.items():
            for slot in slots:
                ours.take(ledger.holdings[job][0], slot)
        if replicas_that_fit(claim, ours) > replicas_that_fit(claim, node):
            pods += outside.pods
            if len(pods) >= _NAMED_PODS:
                break
    return tuple(pods[:_NAMED_PODS])
