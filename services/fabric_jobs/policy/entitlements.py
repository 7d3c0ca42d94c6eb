"""The quotas of an operator's file, and what is held against each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from fabric_jobs.state.usage import Amounts, Holding, Usage, amount_of, unadmitted_amounts
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config import Config
from fabric_schemas.config.teams import Budget, Entitlement, Quota, Team
from fabric_schemas.reasons import REASONS, Reason
from fabric_schemas.reasons.admission import CPU, GPU, MEMORY, BudgetSpent, PromisedToOthers, gpus_of
from fabric_schemas.units import HOUR_MS

GPU_HOUR = WHOLE_GPU * HOUR_MS
"""In the meter's unit."""
UNLISTED_TEAM = Team()


def stated(quota: Quota) -> Amounts:
    """The amounts that a quota names."""
    plain = {GPU: quota.gpu_milli, CPU: quota.cpu_milli, MEMORY: quota.memory_bytes}
    by_model = {gpus_of(model): milli for model, milli in quota.models.items()}
    return {resource: amount for resource, amount in plain.items() if amount is not None} | by_model


class Scope(NamedTuple):
    """The holdings that count against one quota."""

    kind: Literal["team", "department", "class", "submitter", "budget", "unpromised"]
    name: str = ""
    """Of the team or the department."""
    part: str = ""
    """The class or the submitter."""


UNPROMISED = Scope("unpromised")
_LimitAndHeld = tuple[Scope, Amounts, Callable[[str], int]]
"""With how much of a resource is held against it."""


class Shortfall(NamedTuple):
    reason: Reason
    scope: Scope
    resource: str
    amount: int
    """How much must be released."""


@dataclass(slots=True, eq=False)
class Account:
    """A team or a department."""

    scope: Scope
    teams: tuple[str, ...]
    guaranteed: Amounts
    limit: Amounts
    weight: float
    members: tuple["Account", ...] = ()
    """A department's teams."""
    held: Counter[str] = field(default_factory=Counter)
    taken: Counter[str] = field(default_factory=Counter)
    """What a team holds firmly, or what a department's teams have spoken for."""

    @property
    def name(self) -> str:
        return self.scope.name

    def spoken_for(self, resource: str) -> int:
        return max(self.guaranteed.get(resource, 0), self.taken[resource])

    def covers(self, amounts: Amounts, held: Callable[[str], int]) -> bool:
        """They include something that is guaranteed, and no more of anything guaranteed than is left."""
        covered = False
        for name, guaranteed in self.guaranteed.items():
            if needed := amount_of(amounts, name):
                if held(name) + needed > guaranteed:
                    return False
                covered |= not amounts[GPU] or name.startswith(GPU)
        return covered


class Entitlements:
    """Its sums follow the usage team by team, so no answer costs more for there being more teams."""

    def __init__(self, config: Config, usage: Usage) -> None:
        self.config, self.usage = config, usage
        teams = {name: _account(Scope("team", name), team) for name, team in config.teams.items()}
        self.chains: dict[str, tuple[Account, ...]] = {name: (team,) for name, team in teams.items()}
        """By team, its own account and then its department's."""
        for name, department in config.departments.items():
            members = tuple(teams[team] for team in teams if config.teams[team].department == name)
            account = _account(Scope("department", name), department, members)
            self.chains.update((member.name, (member, account)) for member in members)
        self.top = list(dict.fromkeys(chain[-1] for chain in self.chains.values()))
        """The departments, and the teams that are in none."""
        self._by_scope = {each.scope: each for each in (*teams.values(), *self.top)}
        self._inner_limits = {
            scope: limit for scope, quota in _inner_quotas(config) if (limit := stated(quota))
        }
        accounts = self._by_scope.values()
        self.promised_resources = sorted({name for each in accounts for name in each.guaranteed})
        quotas = [*self._inner_limits.values(), *(each.limit | each.guaranteed for each in accounts)]
        self._resources = {GPU}.union(*quotas)
        self.by_model = any("/" in resource for resource in self._resources)
        self.bind = any(quotas) or any(team.budget for team in config.teams.values())
        """Whether anything is limited or promised at all."""
        self._promised = Counter({name: _promised(self.top, name) for name in self.promised_resources})
        self._spoken_for, self._firm, self._revision = self._promised.copy(), Counter[str](), 0

    def accounts(self, team: str) -> tuple[Account, ...]:
        """Its chain, with the sums of this moment."""
        if self._revision != self.usage.revision:
            for changed in self.usage.changed_since(self._revision):
                self._recount(changed)
            self._revision = self.usage.revision
        return self.chains.get(team, ())

    def scopes(self, team: str, priority: str, submitter: str | None) -> Iterator[Scope]:
        """Those in which a job counts."""
        yield from (account.scope for account in self.chains.get(team, ()))
        yield from (Scope("class", team, priority), Scope("submitter", team, submitter or ""), UNPROMISED)

    def holdings_in(self, scope: Scope, resource: str, team: str) -> Iterator[Holding]:
        """Those whose release would give the team more of the resource there."""
        if scope.kind == "budget":
            return
        teams = self._by_scope[scope].teams if scope in self._by_scope else (scope.name,)
        for name in self.chains if scope == UNPROMISED else teams:
            for holding in self.usage.of(name).holdings.values():
                if self.counts_in(scope, resource, team, holding):
                    yield holding

    def counts_in(self, scope: Scope, resource: str, team: str, holding: Holding) -> bool:
        if not amount_of(holding.amounts, resource):
            return False
        if scope != UNPROMISED:
            return scope in self.scopes(holding.team, holding.priority, holding.submitter)
        accounts = self.accounts(holding.team)[:1]
        beyond = any(each.taken[resource] > each.guaranteed.get(resource, 0) for each in accounts)
        return holding.firm and (beyond or holding.team == team)

    def over_limit(
        self, team: str, priority: str, submitter: str | None, amounts: Amounts
    ) -> Shortfall | None:
        for scope, limit, held in self.limits(team, priority, submitter):
            for resource, most in limit.items():
                if (needed := amount_of(amounts, resource)) and held(resource) + needed > most:
                    return self._naming_pods(_at_limit(scope, resource, held(resource), most, needed))
        return None

    def _naming_pods(self, lack: Shortfall) -> Shortfall:
        use = self.usage.unadmitted.get(lack.scope.name) if lack.scope.kind == "team" else None
        if not (use and (amount := amount_of(unadmitted_amounts(use), lack.resource))):
            return lack
        return lack._replace(reason=lack.reason.model_copy(update={"unadmitted": amount, "pods": use.pods}))

    def over_budget(self, team: str, amounts: Amounts, timeout_ms: int, now_ms: int) -> Shortfall | None:
        budget = self.config.teams.get(team, UNLISTED_TEAM).budget
        if budget is None or not amounts[GPU]:
            return None
        (start_ms, end_ms), use = period_of(budget, now_ms), self.usage.of(team)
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
        return Shortfall(reason, Scope("budget", team), GPU, amounts[GPU])

    def over_promises(self, team: str, amounts: Amounts, capacity: Amounts) -> Shortfall | None:
        """Work that cannot be taken back may pass a guarantee only on capacity that nobody is promised."""
        chain = self.accounts(team)
        for resource in self.promised_resources:
            needed, spoken_for = amount_of(amounts, resource), self._spoken_for[resource]
            own = sum(each.spoken_for(resource) - each.taken[resource] for each in chain)
            available = own + max(0, amount_of(capacity, resource) - spoken_for)
            # With no idle guarantee but its own, what the job lacks is room, and placement says so better.
            if needed > available and spoken_for - self._firm[resource] > own:
                reason = PromisedToOthers(team=team, resource=resource, available=available, needed=needed)
                return Shortfall(reason, UNPROMISED, resource, needed - available)
        return None

    def is_inside(self, team: str, amounts: Amounts) -> bool:
        """Whether the team's guarantee would cover this beside what it holds firmly."""
        return any(each.covers(amounts, each.taken.__getitem__) for each in self.accounts(team)[:1])

    def owing(self, team: str, amounts: Amounts) -> Account | None:
        """The account that would still be within its guarantee with this, counting all that it holds."""
        for account in self.accounts(team):
            if account.covers(amounts, account.held.__getitem__):
                return account
        return None

    def promised_to_others(self, team: str | None, resource: str) -> int:
        """With no team, to anybody."""
        own = self.chains.get(team or "", ())
        in_common = _promised(own[-1:], resource) - _promised(own[-1].members, resource) if own[1:] else 0
        return self._promised[resource] - _promised(own[:1], resource) - in_common

    def limits(self, team: str, priority: str, submitter: str | None) -> Iterator[_LimitAndHeld]:
        """Each that a job is under."""
        for account in self.accounts(team):
            yield account.scope, account.limit, account.held.__getitem__
        if not self._inner_limits:
            return
        if limit := self._inner_limits.get(scope := Scope("class", team, priority)):
            yield scope, limit, partial(amount_of, self.usage.of(team).by_class.get(priority, {}))
        scope = Scope("submitter", team, submitter or "")
        is_named = scope.part in self.config.teams.get(team, UNLISTED_TEAM).submitter_limits
        if limit := self._inner_limits.get(scope if is_named else Scope("team", team)):
            yield scope, limit, partial(amount_of, self.usage.of_submitter(team, submitter).held)

    def _recount(self, team: str) -> None:
        chain, use = self.chains.get(team, ()), self.usage.of(team)
        for resource in self._resources if chain else ():
            more_held = amount_of(use.held, resource) - chain[0].held[resource]
            more_taken = amount_of(use.firm, resource) - chain[0].taken[resource]
            self._firm[resource] += more_taken
            for account in chain:
                before = account.spoken_for(resource)
                account.held[resource] += more_held
                account.taken[resource] += more_taken
                more_taken = account.spoken_for(resource) - before
            self._spoken_for[resource] += more_taken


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


def _account(scope: Scope, entitled: Entitlement, members: tuple[Account, ...] = ()) -> Account:
    guaranteed = {resource: amount for resource, amount in stated(entitled.guaranteed).items() if amount}
    teams = tuple(member.name for member in members) or (scope.name,)
    taken = sum((Counter(member.guaranteed) for member in members), Counter[str]())
    return Account(scope, teams, guaranteed, stated(entitled.limit), entitled.weight, members, taken=taken)


def _inner_quotas(config: Config) -> Iterator[tuple[Scope, Quota]]:
    """The limits within a team. The one for any of its submitters stands under the team's own scope."""
    for name, team in config.teams.items():
        yield Scope("team", name), team.limit_per_submitter
        yield from ((Scope("class", name, part), quota) for part, quota in team.class_limits.items())
        yield from ((Scope("submitter", name, part), quota) for part, quota in team.submitter_limits.items())


def _promised(accounts: Sequence[Account], resource: str) -> int:
    return sum(max(each.guaranteed.get(resource, 0), _promised(each.members, resource)) for each in accounts)


@lru_cache(maxsize=4096)
def _at_limit(scope: Scope, resource: str, held: int, limit: int, needed: int) -> Shortfall:
    names = {"team": scope.name, "department": scope.name, "priority": scope.part, "submitter": scope.part}
    numbers = {"resource": resource, "held": held, "limit": limit, "needed": needed}
    reason = REASONS[f"{scope.kind}_at_limit"].model_validate(names | numbers)
    return Shortfall(reason, scope, resource, held + needed - limit)
