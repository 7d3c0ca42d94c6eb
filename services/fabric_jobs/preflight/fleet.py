"""Verdicts on jobs, remembered until the fleet's shape or its rules change."""

from collections.abc import Iterator
from typing import NamedTuple

from fabric_jobs.capacity.supply import Supply
from fabric_jobs.policy.permissions import IdleFleet
from fabric_jobs.preflight import gpu_models
from fabric_jobs.preflight.feasibility import Verdict, judge
from fabric_jobs.preflight.node_share import NodeShares, Resource, Shares, has_a_share, with_shares
from fabric_jobs.preflight.readings import readings_of
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.survey import Stock, Survey
from fabric_jobs.state import State
from fabric_schemas.config import Config
from fabric_schemas.node import Node, OutsideUse
from fabric_schemas.units import MINUTE_MS

_REMEMBERED = 4096


class Completed(NamedTuple):
    verdict: Verdict
    shares: Shares
    """What its claim was given in place of the built-in defaults."""


class Fleet:
    """Follows the state. Given a `proposal`, it answers as if that file were in force."""

    def __init__(self, state: State, proposal: Config | None = None) -> None:
        self._state = state
        self._proposed = (proposal, Supply(proposal)) if proposal else None
        self._survey = Survey(self._rules[0])
        self._glance: object = None
        self._outline: object = None
        self._revision = 0
        self._stocks: dict[str, Stock] = {}
        self._idle = IdleFleet(self._rules[0], [])
        self._verdicts: dict[Requirements, Verdict] = {}
        self._completed: dict[tuple[Requirements, tuple[Resource, ...]], Completed] = {}
        self._outside: dict[str, OutsideUse] = {}
        self._shares: NodeShares | None = None
        self._minute = 0

    @property
    def revision(self) -> int:
        """Grows whenever a verdict may have changed. A node that is only busy or down changes none."""
        self._refresh()
        return self._revision

    def judge(self, needs: Requirements, now_ms: int) -> Verdict:
        self._drop_stale(now_ms)
        if (verdict := self._verdicts.get(needs)) is None:
            config, supply = self._rules
            verdict = judge(needs, config, self._stocks, supply, now_ms)
            if verdict.pools and not verdict.problems:
                problems = self._idle.problems(
                    needs.team, needs.submitter, verdict.needs.as_spec(), verdict.pools
                )
                verdict = verdict._replace(problems=tuple(problems))
            self._verdicts[needs] = verdict
        return verdict

    def complete(self, needs: Requirements, unstated: tuple[Resource, ...], now_ms: int) -> Completed:
        """Judge a new job, and fill in what depends on the fleet: its GPUs and its share of a node."""
        self._drop_stale(now_ms)
        if (known := self._completed.get((needs, unstated))) is None:
            known = self._completed[needs, unstated] = self._complete(needs, unstated, now_ms)
        return known

    def _complete(self, needs: Requirements, unstated: tuple[Resource, ...], now_ms: int) -> Completed:
        if needs.claim.gpu_models:
            cards = gpu_models.cards_of(self._stocks.values())
            needs = needs._replace(claim=gpu_models.resolved(needs.claim, cards))
        needs, least = self._best_reading(needs, now_ms)
        if least.problems or least.unknown or not unstated or not has_a_share(needs.claim):
            return Completed(least, {})
        self._shares = self._shares or NodeShares(self._rules[0], self._stocks, self._outside)
        shares = self._shares.of(least.needs, least.pools, unstated)
        verdict = self.judge(needs._replace(claim=with_shares(needs.claim, shares)), now_ms)
        if verdict.problems:
            return Completed(least, {resource: resource.least for resource in unstated})
        return Completed(verdict, shares)

    def _best_reading(self, needs: Requirements, now_ms: int) -> tuple[Requirements, Verdict]:
        """The first that a pool could hold, or else the one that comes closest."""
        vendors = {
            gpu.vendor
            for stock in self._stocks.values()
            for kind in stock.kinds
            for gpu in kind.idle.node.gpus
        }
        refused = []
        for reading in readings_of(needs, vendors) if self._state.rules_version >= 2 else [needs]:
            if (verdict := self.judge(reading, now_ms)).pools:
                return reading, verdict
            refused.append((reading, verdict))
        return min(refused, key=lambda pair: pair[1].distance)

    def nodes_at_their_best(self) -> Iterator[Node]:
        """Those of fixed pools, even if away or faulty, and the machines that growing pools have now."""
        self._refresh()
        for stock in self._stocks.values():
            if stock.pool.grow:
                known = self._state.ledger.nodes.values()
                yield from (each.node for each in known if each.node.pool == stock.pool.name)
                continue
            for kind in stock.kinds:
                for member in kind.members:
                    yield kind.idle.node.model_copy(
                        update={"name": member.name, "labels": member.node.labels}
                    )

    def _drop_stale(self, now_ms: int) -> None:
        self._refresh()
        # What a cloud can supply also depends on the time, as reservations end.
        if self._minute != now_ms // MINUTE_MS or len(self._verdicts) + len(self._completed) >= _REMEMBERED:
            self._minute, self._verdicts, self._completed = now_ms // MINUTE_MS, {}, {}

    @property
    def _rules(self) -> tuple[Config, Supply]:
        return self._proposed or (self._state.config, self._state.machines.supply)

    def _refresh(self) -> None:
        (config, supply), ledger = self._rules, self._state.ledger
        glance = config, supply, ledger.revision, self._state.rules_version
        if glance == self._glance:
            return
        self._glance = glance
        if config is not self._survey.config:
            self._survey = Survey(config)
        reported = self._survey.reported(ledger.nodes.values())
        nodes = [(node.name, node.shape.node, node.node.labels) for node in reported]
        outline = config, supply, nodes, self._state.rules_version
        if outline != self._outline or ledger.outside != self._outside:
            self._outside, self._shares, self._completed = dict(ledger.outside), None, {}
        if outline != self._outline:
            self._outline, self._revision, self._verdicts = outline, self._revision + 1, {}
            self._stocks = {stock.pool.name: stock for stock in self._survey.stocks(reported, supply)}
            kinds = [
                (kind.idle, stock.pool.grow.max_machines if stock.pool.grow else len(kind.members))
                for stock in self._stocks.values()
                for kind in stock.kinds
            ]
            self._idle = IdleFleet(config, kinds)
