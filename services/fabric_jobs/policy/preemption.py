"""Preemption that pays: only for a proven placement, and of the runs that lose the least work."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from fabric_jobs.capacity.fit import replicas_that_fit, unmet_labels
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.terms import terms_of
from fabric_jobs.capacity.topology import most_per_node
from fabric_jobs.policy.backfill import Barred
from fabric_jobs.policy.fleet import Route
from fabric_jobs.policy.queue import Ticket
from fabric_jobs.policy.situation import Room, Situation
from fabric_jobs.state.usage import Holding, amount_of, amounts_for, load_of, waiting_since_ms
from fabric_schemas.claim import Slot
from fabric_schemas.reasons.admission import PreemptionRule
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import MINUTE_MS

RESTART_COST_MS = MINUTE_MS
"""Counted for each victim on top of its lost work, so that fewer are better."""
LONGER_BY = 4
"""Fair share displaces only a run that has this many times the waiting job's timeout still to go."""
EARNED_BY_WAITING = 0.1
"""Nor one that has yet to run for this part of the time that its job has waited."""


class Victim(NamedTuple):
    cost: int
    """Thousandths of a GPU times milliseconds. Zero for a run that is stopping anyway."""
    job: str
    holding: Holding
    slots: tuple[Slot, ...]
    rule: PreemptionRule


class Clearing(NamedTuple):
    room: Room
    victims: list[Victim]


def lost_work_ms(job: Job, now_ms: int) -> int:
    """Since its last checkpoint, if it says how often it writes one."""
    ran_ms = max(0, now_ms - (job.run.started_ms if job.run.started_ms is not None else now_ms))
    return ran_ms % job.spec.checkpoint_interval_ms if job.spec.checkpoint_interval_ms else ran_ms


class Preemptor:
    """What one waiting job could take from runs."""

    def __init__(self, situation: Situation, ticket: Ticket, route: Route) -> None:
        self._situation, self._ticket, self._route = situation, ticket, route
        self._state, self._job = situation.state, ticket.job
        self._owing = situation.owing(ticket)
        self.ripens_ms: int | None = None
        """When the next run that it could take will have had its minimum run time."""
        self.candidates = self._exposed(self._within_surplus(sorted(self._outranked())))

    def clearing(self) -> Clearing | None:
        if not any(victim.cost for victim in self.candidates):
            return None
        with self._situation.trial.aside():
            for_quota = self._free_quota()
            if for_quota is None:
                return None
            taken = {victim.job for victim in for_quota}
            found = self._free_room([victim for victim in self.candidates if victim.job not in taken])
            if found is None:
                return None
            room, for_room = found
            victims = self._needed([*for_quota, *for_room], room)
            if self._situation.shortfall_in(self._job, room) or self._reclaims_too_much(room, victims):
                return None
            return Clearing(room, victims) if any(victim.cost for victim in victims) else None

    def _reclaims_too_much(self, room: Room, victims: list[Victim]) -> bool:
        """Slices that are given whole GPUs can pass the guarantee, and would be reclaimed in their turn."""
        situation, rank = self._situation, self._situation.rank(self._job.priority)
        if all(each.rule != "reclaim" or situation.rank(each.holding.priority) < rank for each in victims):
            return False
        amounts = amounts_for(self._job.spec, self._state.ledger, room.slots)
        return situation.entitlements.owing(self._job.team, amounts) is None

    def in_the_way(self) -> list[str]:
        """The runs that it may not displace, on the node with victims where they hold the least."""
        exposed, holdings = {victim.job for victim in self.candidates}, self._state.usage.holdings
        nodes = (self._state.ledger.nodes[name] for name in self._by_node(self.candidates, ()))
        fixed = (sorted(node.holders.keys() - exposed) for node in nodes)
        return min(
            filter(None, fixed),
            key=lambda jobs: sum(load_of(holdings[job].amounts) for job in jobs),
            default=[],
        )

    def _outranked(self) -> Iterable[Victim]:
        situation, job, state = self._situation, self._job, self._state
        for holding, rule in self._grounds():
            other = state.jobs[holding.job]
            if other.stage is not Stage.PLACED or (other.run.guaranteed and other.team != job.team):
                continue
            ripe_ms = other.run.placed_ms + situation.policy.min_run_ms
            if rule == "rebalance":
                waited_ms = other.run.placed_ms - waiting_since_ms(other)
                ripe_ms = max(ripe_ms, other.run.placed_ms + round(EARNED_BY_WAITING * waited_ms))
            if ripe_ms > situation.now_ms:
                self.ripens_ms = min(ripe_ms, self.ripens_ms or ripe_ms)
                continue
            lost_ms = lost_work_ms(other, situation.now_ms) + RESTART_COST_MS
            if rule == "rebalance" and lost_ms > situation.now_ms - waiting_since_ms(job):
                continue
            cost = (
                0
                if other.run.stop or other.id in situation.stopping
                else lost_ms * max(1, load_of(holding.amounts))
            )
            yield Victim(cost, other.id, holding, other.run.slots, rule)

    def _grounds(self) -> Iterable[tuple[Holding, PreemptionRule]]:
        situation, owing = self._situation, self._owing
        rank, above_share = situation.rank(self._job.priority), self._teams_above_share()
        outranks = owing is not None or situation.lowest_preemptible_rank < rank
        if not above_share and not outranks:
            return
        long_ms = situation.now_ms + LONGER_BY * self._job.spec.timeout_ms
        for holding in self._state.usage.preemptible.values():
            may_yield = holding.team in above_share and holding.ends_ms >= long_ms
            if not outranks and not may_yield:
                continue
            if owing is not None and holding.team not in owing.teams:
                yield holding, "reclaim"
            elif (theirs := situation.rank(holding.priority)) < rank:
                yield holding, "priority"
            elif theirs == rank and may_yield:
                yield holding, "rebalance"

    def _teams_above_share(self) -> set[str]:
        """Those above their fair share, if the job may take from them yet."""
        situation = self._situation
        if not situation.is_below_share(self._ticket):
            return set()
        ripe_ms = waiting_since_ms(self._job) + (situation.policy.rebalance_ms or 0)
        if ripe_ms > situation.now_ms:
            self.ripens_ms = ripe_ms
            return set()
        # One that the order favours would only take the room back.
        shares, own_ms = situation.shares, situation.shares.setback_ms(self._job.team)
        teams = self._state.usage.teams
        return {team for team in teams if shares.surplus_milli(team) > 0 and shares.setback_ms(team) > own_ms}

    def _within_surplus(self, victims: list[Victim]) -> list[Victim]:
        """Fair share leaves each team at least its own."""
        taken: Counter[str] = Counter()
        kept = []
        for victim in victims:
            if victim.rule == "rebalance":
                team, load_milli = victim.holding.team, load_of(victim.holding.amounts)
                if taken[team] + load_milli > self._situation.shares.surplus_milli(team):
                    continue
                taken[team] += load_milli
            kept.append(victim)
        return kept

    def _exposed(self, victims: list[Victim]) -> list[Victim]:
        """Another team's runs are taken, cheapest first, only while it holds more than its guarantee."""
        entitlements, exposed = self._situation.entitlements, []
        if not entitlements.promised_resources:
            return victims
        given_up: Counter[tuple[tuple[str, ...], str]] = Counter()
        for victim in victims:
            allowed, amounts = True, dict[tuple[tuple[str, ...], str], int]()
            for account in entitlements.accounts_apart(victim.holding.team, self._job.team):
                own = {
                    name: amount
                    for name in account.guaranteed
                    if (amount := amount_of(victim.holding.amounts, name))
                }
                allowed &= not entitlements.shelters(
                    account, victim.holding.amounts, {name: given_up[account.teams, name] for name in own}
                )
                amounts |= {(account.teams, name): amount for name, amount in own.items()}
            if allowed:
                given_up.update(amounts)
                exposed.append(victim)
        return exposed

    def _free_quota(self) -> list[Victim] | None:
        situation, victims = self._situation, []
        left = [victim for victim in self.candidates if victim.rule == "priority"]
        while shortfall := situation.shortfall(self._ticket, self._route):
            helps = (
                victim
                for victim in left
                if shortfall.counts(victim.holding) and amount_of(victim.holding.amounts, shortfall.resource)
            )
            if (victim := next(helps, None)) is None:
                return None
            left.remove(victim)
            victims.append(victim)
            situation.trial.release(victim.job)
        return victims

    def _free_room(self, candidates: list[Victim]) -> tuple[Room, list[Victim]] | None:
        """Clear room for one more replica on each node, the cheapest node first, until the job fits."""
        situation, spec, ledger = self._situation, self._job.spec, self._state.ledger
        reserved = {
            name
            for name, booking in situation.calendar.bookings.items()
            if situation.now_ms + spec.timeout_ms > booking.start_ms
        }
        owed_only = any(victim.rule == "reclaim" for victim in candidates)
        barred = Barred(situation.off_limits(self._ticket, self._route, owed_only=owed_only), reserved)
        by_node, gone = self._by_node(candidates, barred), dict[str, Victim]()
        room = situation.search(self._job, self._route, barred)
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
                    situation.trial.release(victim.job)
                if room := situation.search(self._job, self._route, barred):
                    break
        return room, list(gone.values())

    def _by_node(self, victims: Iterable[Victim], barred: Container[str]) -> dict[str, list[Victim]]:
        claim, pools, nodes = self._job.spec.claim, self._route.pools, self._state.ledger.nodes
        terms, found = terms_of(claim), defaultdict(list)
        for victim in victims:
            for name in dict.fromkeys(slot.node for slot in victim.slots):
                found[name].append(victim)
        return {
            name: victims
            for name, victims in found.items()
            if (node := nodes.get(name))
            and node.open
            and name not in barred
            and not node.refusal(self._job.spec, self._job.id, self._situation.now_ms)
            and (not pools or node.node.pool in pools)
            and not terms[node.shape].unmet
            and not unmet_labels(claim, node)
        }

    def _cheapest_on(self, node: NodeState, victims: list[Victim]) -> list[Victim]:
        """Those whose going makes room for one more replica. Two greedy orders stand in for every subset."""
        claim, most = self._job.spec.claim, most_per_node(self._job.spec)
        before = replicas_that_fit(claim, node, most)
        freed_milli = sum(
            slot.gpu_milli for victim in victims for slot in victim.slots if slot.node == node.name
        )
        if before >= most or sum(node.free_gpu_milli) + freed_milli < terms_of(claim)[node.shape].least_milli:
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
        situation, job, needed = self._situation, self._job, []
        for victim in sorted(victims, reverse=True):
            situation.trial.hold(victim.holding, self._state.jobs[victim.job].spec.claim, victim.slots)
            if situation.shortfall_in(job, room) or not self._state.ledger.are_free(
                job.id, job.spec.claim, room.slots
            ):
                situation.trial.release(victim.job)
                needed.append(victim)
        return needed


def _cost(victims: list[Victim]) -> int:
    return sum(victim.cost for victim in victims)
