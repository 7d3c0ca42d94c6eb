"""The live jobs for which a new configuration moves a limit or takes away a node."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from fabric_jobs.policy.entitlements import UNLISTED_TEAM, stated
from fabric_jobs.state import State
from fabric_jobs.state.usage import amount_of, amounts_for
from fabric_schemas.api.config import Effect
from fabric_schemas.config import Config
from fabric_schemas.config.teams import Quota
from fabric_schemas.reasons.admission import bare_amount, named_amount
from fabric_schemas.records import Job, Stage

Finding = tuple[Effect, str]


class _Limit(NamedTuple):
    holder: str
    resource: str
    held: int
    most: int

    def __str__(self) -> str:
        held, most = bare_amount(self.resource, self.held), named_amount(self.resource, self.most)
        return f"{self.holder} holds {held} of a limit of {most}"


def affected(state: State, config: Config) -> Iterator[tuple[Job, Finding]]:
    """Running jobs come first. Which jobs become impossible is for preflight to say."""
    before, after = (
        cache(lambda team, priority, rules=rules: _limits(state, rules, team, priority))
        for rules in (state.config, config)
    )
    leaving = _declared(state.config) - _declared(config)
    pools_leaving = {pool.name for pool in state.config.pools} - {pool.name for pool in config.pools}
    leaving |= {name for name, known in state.ledger.nodes.items() if known.node.pool in pools_leaving}
    for job in state.in_stage[Stage.PLACED].values():
        moved = [
            limit for limit in after(job.team, job.priority) if limit not in before(job.team, job.priority)
        ]
        if cause := _against_a_run(state, config, job, moved, leaving):
            yield job, ("keeps_running", f"keeps running, though {cause}")
    for job in state.in_stage[Stage.QUEUED].values():
        old, new = before(job.team, job.priority), after(job.team, job.priority)
        if old != new and (finding := _for_a_wait(job, old, new)):
            yield job, finding


def _against_a_run(
    state: State, config: Config, job: Job, moved: list[_Limit], leaving: set[str]
) -> str | None:
    if job.team in state.config.teams and job.team not in config.teams:
        return f"team {job.team} is removed"
    if node := next((node for node in job.run.nodes if node in leaving), None):
        return f"node {node} leaves the file"
    amounts = state.usage.holdings[job.id].amounts
    return next(
        (str(each) for each in moved if each.held > each.most and amount_of(amounts, each.resource)), None
    )


def _for_a_wait(job: Job, old: list[_Limit], new: list[_Limit]) -> Finding | None:
    amounts = amounts_for(job.spec)

    def binding(limits: list[_Limit]) -> list[_Limit]:
        return [each for each in limits if amount_of(amounts, each.resource) > max(0, each.most - each.held)]

    was, will = binding(old), binding(new)
    if any(amount_of(amounts, limit.resource) > limit.most for limit in will):
        return None
    if moved := [limit for limit in will if limit not in was]:
        return "waits", f"waits, since {moved[0]}"
    return ("freed", f"no longer waits for the limit of {was[0].holder}") if was and not will else None


def _limits(state: State, config: Config, team: str, priority: str) -> list[_Limit]:
    entitled, use = config.teams.get(team, UNLISTED_TEAM), state.usage.of(team)
    in_class = entitled.class_limits.get(priority, Quota())
    scopes = [
        (f"team {team}", entitled.limit, [use.held]),
        (f"team {team} at priority {priority}", in_class, [use.by_class.get(priority, {})]),
    ]
    if department := config.departments.get(entitled.department or ""):
        peers = [name for name, peer in config.teams.items() if peer.department == entitled.department]
        scopes.append(
            (
                f"department {entitled.department}",
                department.limit,
                [state.usage.of(name).held for name in peers],
            )
        )
    return [
        _Limit(holder, resource, sum(amount_of(held, resource) for held in holdings), most)
        for holder, quota, holdings in scopes
        for resource, most in stated(quota).items()
    ]


def _declared(config: Config) -> set[str]:
    return {node.name for pool in config.pools for node in pool.declared_nodes(config.topology)}
