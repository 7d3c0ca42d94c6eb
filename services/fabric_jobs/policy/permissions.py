"""What a team's job could never do, however long it waited."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from fabric_jobs.capacity.fit import replicas_that_fit
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.shape_fit import fit_by_shape
from fabric_jobs.capacity.topology import most_per_node
from fabric_jobs.policy.entitlements import GPU_HOUR, UNLISTED_TEAM, Entitlements, stated
from fabric_jobs.state.usage import Amounts, Usage, amount_of, amounts_for, on_model
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config import Config
from fabric_schemas.config.teams import Quota
from fabric_schemas.node import Node
from fabric_schemas.problems import Problem
from fabric_schemas.reasons.admission import CPU, GPU, MEMORY, bare_amount, gpus_of, named_amount
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import format_duration


def never_allowed(config: Config, team: str, spec: JobSpec, submitter: str | None) -> list[Problem]:
    """What the operator's file alone rules out. Of several GPU models, one that is allowed will do."""
    least = amounts_for(spec)
    choices = [on_model(least, model, least[GPU]) for model in spec.claim.gpu_models] or [least]
    excesses = (list(_excesses(config, team, submitter, spec, amounts)) for amounts in choices)
    return [*_class_problems(config, spec), *min(excesses, key=len)]


class IdleFleet:
    """The fleet at its best, with nothing running: each kind of node, and how many of it there could be."""

    def __init__(self, config: Config, kinds: list[tuple[NodeState, int]]) -> None:
        self._config, self._kinds = config, kinds
        self._entitlements = Entitlements(config, Usage())
        self._capacity = capacity_of(config, ((idle.node, count) for idle, count in kinds))
        self._overflow = {pool.name for pool in config.pools if pool.on_demand}

    def problems(
        self, team: str, submitter: str | None, spec: JobSpec, pools: Collection[str]
    ) -> list[Problem]:
        """Why quotas would keep the job off the nodes that could hold it, if they would."""
        room, refusals = 0, []
        for idle, count in self._kinds if self._entitlements.bind else ():
            shape_fit = fit_by_shape(spec.claim)[idle.shape]
            if shape_fit.unmet or (pools and idle.node.pool not in pools):
                continue
            amounts = asked = amounts_for(spec)
            if shape_fit.cards:
                amounts = on_model(
                    asked, idle.node.gpus[min(shape_fit.grants)].model, shape_fit.least_milli * spec.replicas
                )
            note = " once its slices are rounded up" if amounts[GPU] > asked[GPU] else ""
            found = [*_excesses(self._config, team, submitter, spec, amounts, note)]
            if idle.node.pool not in self._overflow:
                found += self._promised_to_others(team, spec, amounts, note)
            if found:
                refusals.append(found)
            else:
                unpinned = spec.claim.model_copy(update={"node_labels": ()})
                room += count * replicas_that_fit(unpinned, idle, most_per_node(spec))
        return min(refusals, key=len, default=[]) if room < spec.replicas else []

    def _promised_to_others(self, team: str, spec: JobSpec, amounts: Amounts, note: str) -> Iterator[Problem]:
        lends = bool(self._config.policy.max_preemptions)
        if (spec.preemptible and lends) or not (
            lack := self._entitlements.over_promises(team, amounts, self._capacity)
        ):
            return
        needed = amount_of(amounts, lack.resource)
        most = bare_amount(lack.resource, needed - lack.amount)
        message = (
            f"the job needs {named_amount(lack.resource, needed)}{note}, and all but {most} of the fleet is "
            f"guaranteed to other teams: {'make it preemptible, ' if lends else ''}ask for at most {most}, "
            f"or ask the operator for a larger guarantee for team {team}"
        )
        yield Problem(code="promised_to_others", message=message)


def capacity_of(config: Config, kinds: Iterable[tuple[Node, int]]) -> Amounts:
    """What guarantees are made from. A growing pool counts at its maximum, and overflow not at all."""
    pools = {pool.name: pool for pool in config.pools}
    by_pool: dict[str, Counter[str]] = {}
    for node, count in kinds:
        amounts = Counter({CPU: node.cpu_milli * count, MEMORY: node.memory_bytes * count})
        for gpu in node.gpus:
            amounts.update(dict.fromkeys((GPU, gpus_of(gpu.model)), WHOLE_GPU * count))
        pool, so_far = pools.get(node.pool), by_pool.get(node.pool, Counter())
        if not (pool and pool.on_demand):
            by_pool[node.pool] = so_far | amounts if pool and pool.grow else so_far + amounts
    return sum(by_pool.values(), Counter())


def closed_pools(config: Config, team: str, spec: JobSpec) -> dict[str, str]:
    """The pools that the job may not use, each with a clause that says why."""
    closed = {}
    for pool in config.pools:
        if pool.on_demand and not config.teams.get(team, UNLISTED_TEAM).on_demand:
            closed[pool.name] = f"pool {pool.name} is on-demand overflow, which team {team} is not allowed"
        elif pool.work == "single_node" and spec.replicas > 1:
            closed[pool.name] = f"pool {pool.name} is kept for jobs of one replica"
        elif pool.work == "multi_node" and spec.replicas == 1:
            closed[pool.name] = f"pool {pool.name} is kept for jobs of several replicas"
    return closed


def _class_problems(config: Config, spec: JobSpec) -> Iterator[Problem]:
    classes = config.policy.classes
    chosen = classes.get(spec.priority)
    if chosen is None:
        close = get_close_matches(spec.priority.lower(), classes, 1)
        advice = f"did you mean '{close[0]}'?" if close else f"the classes are {', '.join(classes)}"
        yield Problem(code="unknown_priority", message=f"there is no priority '{spec.priority}'; {advice}")
    elif chosen.max_timeout_ms and spec.timeout_ms > chosen.max_timeout_ms:
        most, asked = format_duration(chosen.max_timeout_ms), format_duration(spec.timeout_ms)
        message = f"priority {spec.priority} allows a timeout of at most {most}, not {asked}: shorten it"
        yield Problem(code="class_timeout", message=message)


def _excesses(
    config: Config, team: str, submitter: str | None, spec: JobSpec, amounts: Amounts, note: str = ""
) -> Iterator[Problem]:
    entitled = config.teams.get(team, UNLISTED_TEAM)
    department = config.departments.get(entitled.department or "")
    limits: list[tuple[str, str, Quota | None]] = [
        ("team", f"team {team}", entitled.limit),
        ("department", f"department {entitled.department}", department.limit if department else None),
        ("class", f"at priority {spec.priority}, team {team}", entitled.class_limits.get(spec.priority)),
        ("submitter", f"in team {team}, its submitter", entitled.limit_of(submitter)),
    ]
    for kind, holder, limit in limits:
        for resource, most in stated(limit).items() if limit else ():
            if (needed := amount_of(amounts, resource)) > most:
                message = (
                    f"the job needs {named_amount(resource, needed)}{note}, and {holder} has a limit of "
                    f"{bare_amount(resource, most)}: ask for less, or ask the operator to raise it"
                )
                yield Problem(code=f"over_{kind}_limit", message=message)
    gpu_hours = amounts[GPU] * spec.timeout_ms / GPU_HOUR
    if (budget := entitled.budget) and gpu_hours > budget.gpu_hours:
        message = (
            f"the job may take {gpu_hours:g} GPU-hours{note}, and team {team} has {budget.gpu_hours:g} a "
            f"{budget.period}: shorten its timeout, or ask the operator for a larger budget"
        )
        yield Problem(code="over_budget", message=message)
