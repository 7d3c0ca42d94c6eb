"""Could the fleet ever hold a gang that has roles? Each claim is judged alone, and then all together."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.capacity.search import find_room
from fabric_jobs.policy.permissions import never_allowed
from fabric_jobs.preflight.feasibility import Verdict
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.state import State
from fabric_schemas.claim import Claim
from fabric_schemas.problems import Problem
from fabric_schemas.spec import JobSpec


class Judged(NamedTuple):
    spec: JobSpec
    """With each role's claim as the fleet completes it."""
    problems: list[Problem]
    unknown: str | None
    pools: dict[Claim, tuple[str, ...]]
    """Those that could hold each of its parts."""


def judge_roles(
    spec: JobSpec, state: State, fleet: Fleet, judge_part: Callable[[JobSpec], Verdict]
) -> Judged:
    verdicts = {part.claim: judge_part(part) for part in spec.parts()}
    problems = [
        each.model_copy(update={"message": f"role {spec.role_with(claim)}: {each.message}"})
        if spec.is_unlike and each.code == "no_pool_fits"
        else each
        for claim, verdict in verdicts.items()
        for each in verdict.problems
    ]
    unknown = next(filter(None, (verdict.unknown for verdict in verdicts.values())), None)
    needs, pools = verdicts[spec.claim].needs, {each.needs.claim: each.pools for each in verdicts.values()}
    is_confined = any(verdict.needs.pools != needs.pools for verdict in verdicts.values())
    allowed = tuple(dict.fromkeys(sum(pools.values(), ()))) if is_confined else needs.pools
    spec = spec.with_roles(
        [role.model_copy(update={"claim": verdicts[role.claim].needs.claim}) for role in spec.roles]
    ).model_copy(update={"pools": allowed, "priority": needs.priority})
    if spec.topology and needs.topology:  # with the levels as the operator spells them
        levels = {"within": needs.topology.within, "prefer": needs.topology.prefer}
        spec = spec.model_copy(update={"topology": spec.topology.model_copy(update=levels)})
    if spec.is_unlike and not (problems or unknown):
        problems += never_allowed(state.config, needs.team, spec, needs.submitter)
        problems += _apart_only(spec, state, fleet, pools[spec.claim])
    return Judged(spec, list(dict.fromkeys(problems)), unknown, pools)


def _apart_only(spec: JobSpec, state: State, fleet: Fleet, main_pools: tuple[str, ...]) -> Iterator[Problem]:
    if any(claim.is_slice or claim.mig_profile for claim in spec.claims):
        yield Problem(code="bad_value", message="unlike roles can have only whole GPUs, or none")
        return
    idle = Ledger()
    idle.configure(state.config.pools, state.config.topology)
    for node in fleet.nodes_at_their_best():
        idle.report(node)
    if not any(pool.grow for pool in state.config.pools if pool.name in main_pools):
        if find_room(idle, spec) is None:
            message = "each of its roles fits the fleet, but not all at once: ask for less, or fewer replicas"
            yield Problem(code="no_pool_fits", message=message)
        return
    for part in spec.parts()[1:]:
        if find_room(idle, part) is None:
            message = (
                f"machines are bought only for its role {spec.role_with(spec.claim)}, and no node of the "
                f"fleet holds its role {spec.role_with(part.claim)}: ask the operator for one that stays"
            )
            yield Problem(code="no_pool_fits", message=message)
