"""The runs that could be preempted at one moment, those that would lose the least work first."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fabric_jobs.policy.entitlements import Account, Entitlements
from fabric_jobs.state import State
from fabric_jobs.state.usage import Holding, amount_of, load_of
from fabric_schemas.claim import Slot
from fabric_schemas.reasons.admission import PreemptionRule
from fabric_schemas.records import Job, Stage


class Victim(NamedTuple):
    cost: int
    """Thousandths of a GPU times milliseconds. Zero for a run that is stopping anyway."""
    job: str
    lost_ms: int
    holding: Holding
    slots: tuple[Slot, ...]
    rule: PreemptionRule = "priority"


class _Runs(NamedTuple):
    exposed: dict[int, list[Victim]]
    """By rank."""
    sheltered: dict[str, list[Victim]]
    """By team, those inside its guarantee, which only it may displace."""


class PreemptibleRuns:
    def __init__(self, state: State, entitlements: Entitlements, now_ms: int) -> None:
        self._state, self._entitlements, self._now_ms = state, entitlements, now_ms
        self._policy = policy = state.config.policy
        self._within: dict[Account | None, _Runs] = {}
        ranks = (policy.rank_of(name) for name, count in state.usage.preemptible_classes.items() if count)
        self.lowest_rank = min(ranks, default=math.inf)
        self.stopping: set[str] = set()
        """Those that have been chosen at this moment."""

    def open_to(self, team: str, below_rank: float, within: Account | None) -> Iterator[Victim]:
        """The runs of an account, or of the fleet, that no guarantee keeps from the team."""
        exposed, sheltered = self._within.get(within) or self._within.setdefault(within, self._gather(within))
        ranked = (victims for rank, victims in exposed.items() if rank < below_rank)
        return heapq.merge(sheltered.get(team, ()), *ranked)

    def _gather(self, within: Account | None) -> _Runs:
        usage, runs = self._state.usage, _Runs(defaultdict(list), defaultdict(list))
        held = [usage.of(team).holdings for team in within.teams] if within else [usage.preemptible]
        jobs = (
            self._state.jobs[job] for some in held for job, holding in some.items() if holding.preemptible
        )
        for victim in sorted(self._victim(job) for job in jobs if job.stage is Stage.PLACED):
            holding = victim.holding
            accounts = self._entitlements.accounts(holding.team)[:1]
            if self._state.jobs[victim.job].run.guaranteed or any(
                shelters(each, holding) for each in accounts
            ):
                runs.sheltered[holding.team].append(victim)
            else:
                runs.exposed[self._policy.rank_of(holding.priority)].append(victim)
        return runs

    def _victim(self, job: Job) -> Victim:
        """It loses its work since its last checkpoint, if it says how often it writes one."""
        run, interval_ms, holding = (
            job.run,
            job.spec.checkpoint_interval_ms,
            self._state.usage.holdings[job.id],
        )
        ran_ms = 0 if run.started_ms is None else max(0, self._now_ms - run.started_ms)
        lost_ms = (ran_ms % interval_ms if interval_ms else ran_ms) + self._policy.restart_cost_ms
        cost = 0 if run.stop else max(1, lost_ms) * max(1, load_of(holding.amounts))
        return Victim(cost, job.id, lost_ms, holding, run.slots)


def shelters(account: Account, holding: Holding, given_up: dict[str, int] | None = None) -> bool:
    """Whether the account's guarantee covers a run, once it has given up some of what it holds."""
    gone = given_up or {}
    return account.covers(
        holding.amounts,
        lambda name: account.held[name] - gone.get(name, 0) - amount_of(holding.amounts, name),
    )
