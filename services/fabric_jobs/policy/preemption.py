"""Preemption that pays: only for a proven placement, and of the runs that lose the least work."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from fabric_jobs.capacity.fit import replicas_that_fit, unmet_labels
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.shape_fit import fit_by_shape
from fabric_jobs.capacity.topology import most_per_node
from fabric_jobs.policy import gates
from fabric_jobs.policy.context import Room, SchedulingContext
from fabric_jobs.policy.entitlements import Account
from fabric_jobs.policy.fleet import Route
from fabric_jobs.policy.lanes import Ticket
from fabric_jobs.policy.victims import Victim, shelters
from fabric_jobs.state.usage import Holding, amount_of, amounts_for, load_of, waiting_since_ms
from fabric_schemas.reasons.admission import PreemptionRule


class Clearing(NamedTuple):
    room: Room
    victims: list[Victim]


def could_preempt(context: SchedulingContext, ticket: Ticket) -> bool:
    """A quick look, which errs on the side of yes."""
    job_class = ticket.lane.line.job_class
    if not context.state.usage.preemptible or not job_class.has_quota:
        return False
    lowest = context.preemptible.lowest_rank
    return (
        lowest < job_class.rank
        or context.owing(ticket) is not None
        or (
            lowest == job_class.rank
            and bool(_precedence(context, ticket) or _is_below_share(context, ticket))
        )
    )


def _precedence(context: SchedulingContext, ticket: Ticket) -> PreemptionRule | None:
    """The rule by which a job may displace runs of its own class, whatever their teams have used."""
    if (keep := ticket.job.keep) and not keep.for_check:
        return "repair"
    is_allowed = context.order.preempts_by_age and context.state.rules_version >= 2
    return "overdue" if is_allowed and context.order.is_first_by_age(ticket.lane.line) else None


def _is_below_share(context: SchedulingContext, ticket: Ticket) -> bool:
    if context.policy.rebalance_ms is None or len(context.state.config.teams) == 1:
        return False
    team, order = ticket.job.team, context.order
    return order.setback(team) < order.greatest_setback and context.shares.is_under(team, ticket.load_milli)


class Preemptor:
    """What one waiting job could take from runs."""

    def __init__(self, context: SchedulingContext, ticket: Ticket, route: Route) -> None:
        self._context, self._ticket, self._route = context, ticket, route
        self._state, self._job, self._policy = context.state, ticket.job, context.policy
        self._owing, self._rank = context.owing(ticket), ticket.lane.line.job_class.rank
        self._precedence = _precedence(context, ticket)
        self.ripens_ms: int | None = None
        """When time alone will next give it another run to take."""

    def clearing(self) -> Clearing | None:
        with self._context.undo_log.aside():
            if (for_quota := self._free_quota()) is None or (found := self._free_room(for_quota)) is None:
                return None
            room, victims = found[0], self._needed(found[1], found[0])
            if gates.shortfall_in(self._context, self._ticket, room) or self._reclaims_too_much(
                room, victims
            ):
                return None
            return Clearing(room, victims) if any(victim.cost for victim in victims) else None

    def in_the_way(self) -> list[str]:
        """The runs that it may not displace, on the node with victims where they hold the least."""
        candidates, holdings = list(self._candidates(None)), self._state.usage.holdings
        exposed = {victim.job for victim in candidates}
        nodes = (self._state.ledger.nodes[name] for name in self._by_node(candidates, ()))
        fixed = filter(None, (sorted(node.holders.keys() - exposed) for node in nodes))
        return min(fixed, key=lambda jobs: sum(load_of(holdings[job].amounts) for job in jobs), default=[])

    def _reclaims_too_much(self, room: Room, victims: list[Victim]) -> bool:
        """Slices that are given whole GPUs can pass the guarantee, and would be reclaimed in their turn."""
        ranks = (self._policy.rank_of(each.holding.priority) for each in victims if each.rule == "reclaim")
        if all(rank < self._rank for rank in ranks):
            return False
        amounts = amounts_for(self._job.spec, self._state.ledger, room.slots)
        return self._context.entitlements.owing(self._job.team, amounts) is None

    def _candidates(self, within: Account | None) -> Iterator[Victim]:
        """Cheapest first, for as long as each team is left its guarantee and, for fair share, its share."""
        context, team = self._context, self._job.team
        rebalances = within is None and self._may_rebalance
        given_up: dict[Account, Counter[str]] = defaultdict(Counter)
        rebalanced_milli: Counter[str] = Counter()
        below_rank = math.inf if self._owing else self._rank + bool(rebalances or self._precedence)
        if context.preemptible.lowest_rank >= below_rank:
            return
        for victim in context.preemptible.open_to(team, below_rank, within):
            holding = victim.holding
            if victim.job not in self._state.usage.holdings or not (rule := self._ground(victim, rebalances)):
                continue
            apart = [each for each in context.entitlements.accounts(holding.team) if team not in each.teams]
            if any(shelters(each, holding, given_up[each]) for each in apart if each.guaranteed):
                continue
            if rule == "rebalance":
                taken_milli = rebalanced_milli[holding.team] + load_of(holding.amounts)
                if taken_milli > context.shares.surplus_milli(holding.team):
                    continue
                rebalanced_milli[holding.team] = taken_milli
            for each in apart:
                given_up[each].update({name: amount_of(holding.amounts, name) for name in each.guaranteed})
            yield victim._replace(
                rule=rule, cost=0 if victim.job in context.preemptible.stopping else victim.cost
            )

    def _ground(self, victim: Victim, rebalances: bool) -> PreemptionRule | None:
        policy, other = self._policy, self._state.jobs[victim.job]
        rank, least_run_ms = policy.rank_of(victim.holding.priority), policy.min_run_ms
        rule: PreemptionRule
        if self._owing and other.team not in self._owing.teams:
            rule = "reclaim"
        elif rank < self._rank:
            rule = "priority"
        elif rank == self._rank and self._precedence and self._gives_way(victim.holding):
            rule = self._precedence
        elif rank == self._rank and rebalances and self._rebalancing_pays(victim):
            rule, waited_ms = "rebalance", other.run.placed_ms - waiting_since_ms(other)
            least_run_ms = max(least_run_ms, round(policy.rebalance_earned * waited_ms))
        else:
            return None
        return rule if self._has_come(other.run.placed_ms + least_run_ms) else None

    def _gives_way(self, holding: Holding) -> bool:
        """Never so that two jobs could take turns at displacing each other."""
        if self._precedence == "repair":
            return load_of(holding.amounts) < self._ticket.load_milli
        return load_of(holding.amounts) <= self._ticket.load_milli and not holding.overdue

    def _has_come(self, time_ms: int) -> bool:
        if time_ms > self._context.now_ms:
            self.ripens_ms = min(time_ms, self.ripens_ms or time_ms)
        return time_ms <= self._context.now_ms

    @cached_property
    def _may_rebalance(self) -> bool:
        ripe_ms = waiting_since_ms(self._job) + (self._policy.rebalance_ms or 0)
        return _is_below_share(self._context, self._ticket) and self._has_come(ripe_ms)

    def _rebalancing_pays(self, victim: Victim) -> bool:
        now_ms, setback, holding = self._context.now_ms, self._context.order.setback, victim.holding
        return (
            holding.ends_ms - now_ms >= self._policy.rebalance_longer_by * self._job.spec.timeout_ms
            and victim.lost_ms <= now_ms - waiting_since_ms(self._job)
            # A team that the order favours would only take the room back.
            and setback(holding.team) > setback(self._job.team)
        )

    def _free_quota(self) -> list[Victim] | None:
        context, team, victims = self._context, self._job.team, list[Victim]()
        while lack := gates.shortfall(context, self._ticket, self._route):
            lacking, before = lack.amount, len(victims)
            for victim in self._candidates(context.entitlements.chains[team][-1]):
                if context.entitlements.counts_in(lack.scope, lack.resource, team, victim.holding):
                    victims.append(victim)
                    if (lacking := lacking - amount_of(victim.holding.amounts, lack.resource)) <= 0:
                        break
            else:
                return None
            for victim in victims[before:]:
                context.undo_log.release(victim.job)
        return victims

    def _free_room(self, for_quota: list[Victim]) -> tuple[Room, list[Victim]] | None:
        """Clear room for one more replica on each node, the cheapest node first, until the job fits."""
        context, ledger = self._context, self._state.ledger
        ends_ms, bookings = context.now_ms + self._job.spec.timeout_ms, context.calendar.bookings
        reserved = {name for name, booking in bookings.items() if ends_ms > booking.start_ms}
        gone = {victim.job: victim for victim in for_quota}

        def barred_for(victims: list[Victim]) -> frozenset[str]:
            owed_only = any(victim.rule == "reclaim" for victim in victims)
            return gates.off_limits(context, self._ticket, self._route, owed_only=owed_only) | reserved

        if for_quota and (room := context.search(self._job, self._route, barred_for(for_quota))):
            return room, for_quota
        candidates, room = list(self._candidates(None)), None
        barred = barred_for(for_quota + candidates)
        by_node = self._by_node(candidates, barred)
        while room is None:
            sets = (
                self._cheapest_on(ledger.nodes[name], [each for each in victims if each.job not in gone])
                for name, victims in by_node.items()
            )
            options = sorted(filter(None, sets), key=_cost)
            if not options:
                return None
            for victims in options:
                for victim in victims:
                    gone[victim.job] = victim
                    context.undo_log.release(victim.job)
                if room := context.search(self._job, self._route, barred):
                    break
        return room, list(gone.values())

    def _by_node(self, victims: Iterable[Victim], barred: Container[str]) -> dict[str, list[Victim]]:
        claim, pools, nodes = self._job.spec.claim, self._route.pools, self._state.ledger.nodes
        fits, found = fit_by_shape(claim), defaultdict(list)
        for victim in victims:
            for name in dict.fromkeys(slot.node for slot in victim.slots):
                found[name].append(victim)
        return {
            name: victims
            for name, victims in found.items()
            if (node := nodes.get(name))
            and node.open
            and name not in barred
            and not node.refusal(self._job.spec, self._job.id, self._context.now_ms)
            and (not pools or node.node.pool in pools)
            and not fits[node.shape].unmet
            and not unmet_labels(claim, node)
        }

    def _cheapest_on(self, node: NodeState, victims: list[Victim]) -> list[Victim]:
        """Those whose going makes room for one more replica. Two greedy orders stand in for every subset."""
        claim, most = self._job.spec.claim, most_per_node(self._job.spec)
        before = replicas_that_fit(claim, node, most)
        freed_milli = sum(
            slot.gpu_milli for victim in victims for slot in victim.slots if slot.node == node.name
        )
        if (
            before >= most
            or sum(node.free_gpu_milli) + freed_milli < fit_by_shape(claim)[node.shape].least_milli
        ):
            return []

        def evict(twin: NodeState, victim: Victim, sign: int) -> bool:
            for slot in victim.slots:
                if slot.node == node.name:
                    twin.take(self._state.jobs[victim.job].spec.claim, slot, -sign)
            return replicas_that_fit(claim, twin, most) > before

        def greedy(ordered: list[Victim]) -> list[Victim]:
            twin = node.copy()
            count = next((count for count, victim in enumerate(ordered, 1) if evict(twin, victim, 1)), 0)
            needed = []
            for victim in sorted(ordered[:count], reverse=True):
                if not evict(twin, victim, -1):
                    evict(twin, victim, 1)
                    needed.append(victim)
            return needed

        by_size = sorted(victims, key=lambda victim: victim.cost / max(1, load_of(victim.holding.amounts)))
        return min(
            filter(None, map(greedy, [victims] if by_size == victims else [victims, by_size])),
            key=_cost,
            default=[],
        )

    def _needed(self, victims: list[Victim], room: Room) -> list[Victim]:
        """Spare each, the dearest first, that the room and the quota can do without."""
        context, job, needed = self._context, self._job, []
        for victim in sorted(victims, reverse=True):
            context.undo_log.hold(victim.holding, self._state.jobs[victim.job].spec.claim, victim.slots)
            if gates.shortfall_in(context, self._ticket, room) or not self._state.ledger.are_free(
                job.id, job.spec.claim, room.slots
            ):
                context.undo_log.release(victim.job)
                needed.append(victim)
        return needed


def _cost(victims: list[Victim]) -> int:
    return sum(victim.cost for victim in victims)
