"""Limits, guarantees and budgets: whether a team may hold more now, and on what terms."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from fabric_jobs.policy.permissions import GPU_HOUR, UNLISTED_TEAM, stated
from fabric_jobs.state.usage import Amounts, Holding, Usage, amount_of
from fabric_schemas.config import Config
from fabric_schemas.config.teams import Budget, Entitlement
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import (
    GPU,
    BudgetSpent,
    ClassAtLimit,
    DepartmentAtLimit,
    PromisedToOthers,
    TeamAtLimit,
)


class Account(NamedTuple):
    """A team or a department."""

    name: str
    teams: tuple[str, ...]
    guaranteed: Amounts
    limit: Amounts
    weight: float
    members: tuple["Account", ...] = ()
    """A department's teams."""


class Shortfall(NamedTuple):
    reason: Reason
    resource: str
    amount: int
    """How much must be released."""
    teams: tuple[str, ...]
    priority: str | None = None
    firm_only: bool = False

    def counts(self, holding: Holding) -> bool:
        """Whether the holding's release would go towards it."""
        in_class = self.priority in (None, holding.priority)
        return holding.team in self.teams and in_class and (holding.firm or not self.firm_only)


class _Promises(NamedTuple):
    """Of one resource, over the whole fleet."""

    revision: int
    """Of the usage that they were worked out from."""
    spoken_for: int
    firm: int
    beyond_guarantee: frozenset[str]


class Entitlements:
    """Of one operator's file."""

    def __init__(self, config: Config, usage: Usage) -> None:
        self.config, self._usage = config, usage
        teams = {name: _account(name, (name,), team) for name, team in config.teams.items()}
        self.chains: dict[str, tuple[Account, ...]] = {name: (team,) for name, team in teams.items()}
        """By team, its own account and then its department's."""
        for name, department in config.departments.items():
            names = tuple(team for team in teams if config.teams[team].department == name)
            account = _account(name, names, department)._replace(members=tuple(teams[team] for team in names))
            self.chains.update((team, (teams[team], account)) for team in names)
        self.top = list({chain[-1].teams: chain[-1] for chain in self.chains.values()}.values())
        """The departments, and the teams that are in none."""
        self._class_limits = {
            (name, priority): stated(quota)
            for name, team in config.teams.items()
            for priority, quota in team.class_limits.items()
        }
        accounts = [*teams.values(), *self.top]
        self.promised_resources = sorted({name for each in accounts for name in each.guaranteed})
        quotas = [*self._class_limits.values(), *(each.limit | each.guaranteed for each in accounts)]
        self.by_model = any("/" in resource for quota in quotas for resource in quota)
        self.bind = any(quotas) or any(team.budget for team in config.teams.values())
        """Whether anything is limited or promised at all."""
        self._promises: dict[str, _Promises] = {}

    def held(self, account: Account, resource: str) -> int:
        return sum([amount_of(self._usage.of(team).held, resource) for team in account.teams])

    def firmly_held(self, account: Account, resource: str) -> int:
        return sum([amount_of(self._usage.of(team).firm, resource) for team in account.teams])

    def over_limit(self, team: str, priority: str, amounts: Amounts) -> Shortfall | None:
        for account in self.chains.get(team, ()):
            for resource, limit in account.limit.items():
                needed, held = amount_of(amounts, resource), self.held(account, resource)
                if needed and held + needed > limit:
                    numbers = {"resource": resource, "held": held, "limit": limit, "needed": needed}
                    reason = (
                        DepartmentAtLimit.model_validate({"department": account.name, **numbers})
                        if account.members
                        else TeamAtLimit.model_validate({"team": team, **numbers})
                    )
                    return Shortfall(reason, resource, held + needed - limit, account.teams)
        for resource, limit in self._class_limits.get((team, priority), {}).items():
            needed = amount_of(amounts, resource)
            held = amount_of(self._usage.of(team).by_class.get(priority, {}), resource)
            if held + needed > limit and (needed or not limit):
                capped = ClassAtLimit(
                    team=team, priority=priority, resource=resource, held=held, limit=limit, needed=needed
                )
                return Shortfall(capped, resource, held + needed - limit, (team,), priority)
        return None

    def over_budget(self, team: str, amounts: Amounts, timeout_ms: int, now_ms: int) -> Shortfall | None:
        budget = self.config.teams.get(team, UNLISTED_TEAM).budget
        if budget is None or not amounts[GPU]:
            return None
        (start_ms, end_ms), use = period_of(budget, now_ms), self._usage.of(team)
        used, needed = use.used_since(start_ms, now_ms) + use.committed(now_ms), amounts[GPU] * timeout_ms
        if used + needed <= budget.gpu_hours * GPU_HOUR:
            return None
        reason = BudgetSpent(
            team=team,
            period=budget.period,
            budget_gpu_hours=budget.gpu_hours,
            used_gpu_hours=round(used / GPU_HOUR, 3),
            needed_gpu_hours=round(needed / GPU_HOUR, 3),
            renews_ms=end_ms,
        )
        return Shortfall(reason, GPU, amounts[GPU], ())

    def over_promises(self, team: str, amounts: Amounts, capacity: Amounts) -> Shortfall | None:
        """Work that cannot be taken back may pass a guarantee only on capacity that nobody is promised."""
        chain = self.chains.get(team, ())
        for resource in self.promised_resources:
            needed = amount_of(amounts, resource)
            own = sum(self._unused(account, resource) for account in chain)
            if needed <= own:
                continue
            _, spoken_for, firm, beyond_guarantee = self._promises_of(resource)
            available = own + max(0, amount_of(capacity, resource) - spoken_for)
            # With no idle guarantee but its own, what the job lacks is room, and placement says so better.
            if needed > available and spoken_for - firm > own:
                reason = PromisedToOthers(team=team, resource=resource, available=available, needed=needed)
                teams = tuple(name for name in self.chains if name == team or name in beyond_guarantee)
                return Shortfall(reason, resource, needed - available, teams, firm_only=True)
        return None

    def is_inside(self, team: str, amounts: Amounts) -> bool:
        """Whether the team's guarantee would cover this beside what it holds firmly."""
        return any(_covers(account, amounts, self.firmly_held) for account in self.chains.get(team, ())[:1])

    def owing(self, team: str, amounts: Amounts) -> Account | None:
        """The account that would still be within its guarantee with this, counting all that it holds."""
        return next((each for each in self.chains.get(team, ()) if _covers(each, amounts, self.held)), None)

    def shelters(self, account: Account, amounts: Amounts, given_up: Amounts) -> bool:
        """Whether the account's guarantee covers a run, once it has given up some of what it holds."""
        return _covers(
            account,
            amounts,
            lambda _, name: self.held(account, name) - given_up[name] - amount_of(amounts, name),
        )

    def promised_to_others(self, team: str | None, resource: str) -> int:
        """With no team, to anybody."""
        own = self.chains.get(team, ()) if team else ()
        others = [each for each in (*self.top, *(own[-1].members if own else ())) if each not in own]
        return sum(
            max(
                each.guaranteed.get(resource, 0), sum(one.guaranteed.get(resource, 0) for one in each.members)
            )
            for each in others
        )

    def accounts_apart(self, team: str, from_team: str) -> Iterator[Account]:
        """The accounts that `team` is in and `from_team` is not."""
        return (account for account in self.chains.get(team, ()) if from_team not in account.teams)

    def _spoken_for(self, account: Account, resource: str) -> int:
        return max(account.guaranteed.get(resource, 0), self._taken(account, resource))

    def _taken(self, account: Account, resource: str) -> int:
        if account.members:
            return sum(self._spoken_for(member, resource) for member in account.members)
        return self.firmly_held(account, resource)

    def _unused(self, account: Account, resource: str) -> int:
        return max(0, account.guaranteed.get(resource, 0) - self._taken(account, resource))

    def _promises_of(self, resource: str) -> _Promises:
        known = self._promises.get(resource)
        if known is None or known.revision != self._usage.revision:
            firm = {name: amount_of(self._usage.of(name).firm, resource) for name in self.chains}
            beyond = (name for name in firm if firm[name] > self.chains[name][0].guaranteed.get(resource, 0))
            known = self._promises[resource] = _Promises(
                self._usage.revision,
                sum(self._spoken_for(account, resource) for account in self.top),
                sum(firm.values()),
                frozenset(beyond),
            )
        return known


def period_of(budget: Budget, now_ms: int) -> tuple[int, int]:
    """The start and end of the present one."""
    start = datetime.fromtimestamp(now_ms // 1000, UTC).replace(hour=0, minute=0, second=0)
    if budget.period == "day":
        end = start + timedelta(days=1)
    elif budget.period == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(weeks=1)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    return int(start.timestamp()) * 1000, int(end.timestamp()) * 1000


def _account(name: str, teams: tuple[str, ...], entitled: Entitlement) -> Account:
    guaranteed = {resource: amount for resource, amount in stated(entitled.guaranteed).items() if amount}
    return Account(name, teams, guaranteed, stated(entitled.limit), entitled.weight)


def _covers(account: Account, amounts: Amounts, held: Callable[[Account, str], int]) -> bool:
    """It needs something that is guaranteed, and no more of anything guaranteed than is left."""
    needs = {name: needed for name in account.guaranteed if (needed := amount_of(amounts, name))}
    if amounts[GPU] and not any(name.startswith(GPU) for name in needs):
        return False
    return bool(needs) and all(
        held(account, name) + needed <= account.guaranteed[name] for name, needed in needs.items()
    )
