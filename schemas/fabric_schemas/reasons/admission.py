"""Why admission keeps a job waiting, gives up on it or stops its run."""

from typing import Literal

from pydantic import Field

from fabric_schemas.reasons.base import AnyReason, Reason
from fabric_schemas.units import format_bytes, format_cpu, format_duration, format_gpu, format_time

GPU, CPU, MEMORY = "gpu", "cpu", "memory"
_MODEL = "gpu/"


def gpus_of(model: str) -> str:
    """The resource that stands for GPUs of one model."""
    return _MODEL + model


def model_of(resource: str) -> str | None:
    return resource.removeprefix(_MODEL) if resource.startswith(_MODEL) else None


def bare_amount(resource: str, amount: int) -> str:
    return {CPU: format_cpu, MEMORY: format_bytes}.get(resource, format_gpu)(amount)


def named_amount(resource: str, amount: int) -> str:
    """Such as `4 GPUs`, `1 H100 GPU`, `6 cores` or `32Gi of memory`."""
    number = bare_amount(resource, amount)
    if resource == MEMORY:
        return f"{number} of memory"
    noun = "core" if resource == CPU else f"{model_of(resource) or ''} GPU".lstrip()
    return f"{number} {noun}" + ("" if number == "1" else "s")


def listing(names: tuple[str, ...], others: int = 0) -> str:
    return ", ".join(names) + (f" and {others} more" if others else "")


def clock_time(time_ms: int) -> str:
    return format_time(time_ms)[: len("2027-01-02T06:00:00")] + "Z"


class _AtLimit(Reason):
    layer = "admission"
    resource: str
    """`gpu` or `gpu/<model>` in thousandths, `cpu` in millicores, or `memory` in bytes."""
    held: int
    limit: int
    needed: int

    def _said_of(self, holder: str, where: str = "") -> str:
        held, needed = bare_amount(self.resource, self.held), bare_amount(self.resource, self.needed)
        limit = named_amount(self.resource, self.limit)
        return f"{holder} holds {held} of its limit of {limit}{where}; this job needs {needed}"


class TeamAtLimit(_AtLimit):
    code = "team_at_limit"
    team: str
    # Left out when empty, so that a stored reason without them reads back as it was written.
    unadmitted: int = Field(default=0, exclude_if=lambda amount: not amount)
    """The part of `held` that is in pods which Fabric did not admit."""
    pods: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """The largest of those."""

    @property
    def message(self) -> str:
        amount = bare_amount(self.resource, self.unadmitted)
        pods = f", {amount} of them in pods that Fabric did not admit ({', '.join(self.pods)})"
        return self._said_of(f"team {self.team}", pods if self.unadmitted else "")


class DepartmentAtLimit(_AtLimit):
    code = "department_at_limit"
    department: str

    @property
    def message(self) -> str:
        return self._said_of(f"department {self.department}")


class ClassAtLimit(_AtLimit):
    code = "class_at_limit"
    team: str
    priority: str

    @property
    def message(self) -> str:
        return self._said_of(f"team {self.team}", f" at priority {self.priority}")


class SubmitterAtLimit(_AtLimit):
    code = "submitter_at_limit"
    team: str
    submitter: str

    @property
    def message(self) -> str:
        return self._said_of(f"submitter {self.submitter or 'without a name'}", f" in team {self.team}")


class PromisedToOthers(Reason):
    code = "promised_to_others"
    layer = "admission"
    team: str
    resource: str
    available: int
    """What is left of the team's guarantee, and what is neither promised nor firmly held."""
    needed: int

    @property
    def message(self) -> str:
        return (
            f"this job needs {named_amount(self.resource, self.needed)}, and team {self.team} can take "
            f"{bare_amount(self.resource, self.available)} more without using what other teams are "
            "guaranteed, which is lent only to preemptible jobs"
        )


class BudgetSpent(Reason):
    code = "budget_spent"
    layer = "admission"
    team: str
    period: str
    budget_gpu_hours: float
    used_gpu_hours: float
    """With the rest of the timeouts of its runs."""
    needed_gpu_hours: float
    renews_ms: int

    @property
    def message(self) -> str:
        return (
            f"team {self.team} has used or committed {self.used_gpu_hours:g} of its "
            f"{self.budget_gpu_hours:g} GPU-hours this {self.period}, and this job may take "
            f"{self.needed_gpu_hours:g}; the budget renews at {clock_time(self.renews_ms)}"
        )


class QuotaKept(Reason):
    code = "quota_kept"
    layer = "admission"
    job: str
    start_ms: int

    @property
    def message(self) -> str:
        return (
            f"the quota that it needs is kept for {self.job}, which is ahead of it and can have enough by "
            f"{clock_time(self.start_ms)}; this job's timeout would run past that"
        )


class PoolsClosed(Reason):
    code = "pools_closed"
    layer = "admission"
    clauses: tuple[str, ...]

    @property
    def message(self) -> str:
        return "it may use no pool: " + "; ".join(self.clauses)


class TeamRemoved(Reason):
    code = "team_removed"
    layer = "admission"
    team: str

    @property
    def message(self) -> str:
        return f"team {self.team} is no longer in the operator's file, so an operator may be needed"


class AwaitingJobs(Reason):
    code = "dependency"
    layer = "admission"
    jobs: tuple[str, ...]
    others: int = 0
    any_end: bool = False

    @property
    def awaited(self) -> str:
        return listing(self.jobs, self.others)

    @property
    def message(self) -> str:
        return f"waiting for {self.awaited} to {'end' if self.any_end else 'succeed'}"


class DependencyFailed(Reason):
    code = "dependency_failed"
    layer = "admission"
    job: str
    outcome: str

    @property
    def message(self) -> str:
        return f"it was to run after {self.job}, whose outcome is {self.outcome}"


class WaitedTooLong(Reason):
    code = "max_wait"
    layer = "admission"
    max_wait_ms: int
    cause: AnyReason | None = None

    @property
    def message(self) -> str:
        because = f" ({self.cause.message})" if self.cause else ""
        return f"it did not start within its max_wait of {format_duration(self.max_wait_ms)}{because}"


class CannotClear(Reason):
    code = "cannot_clear"
    layer = "admission"
    no_room: AnyReason
    in_the_way: tuple[str, ...]
    """On the node that comes closest."""
    others: int = 0

    @property
    def message(self) -> str:
        return (
            f"{self.no_room.message}; no node can be cleared by preemption, since it may not displace "
            f"{listing(self.in_the_way, self.others)}"
        )


class Preempting(Reason):
    code = "preempting"
    layer = "admission"
    victims: tuple[str, ...]
    others: int = 0
    start_ms: int

    @property
    def message(self) -> str:
        return (
            f"its room is being cleared: {listing(self.victims, self.others)} must stop by "
            f"{clock_time(self.start_ms)}, and nobody else may take it"
        )


PreemptionRule = Literal["reclaim", "priority", "rebalance", "repair", "overdue"]
_GROUNDS = {
    "reclaim": "which is taking back its guarantee",
    "overdue": "which has waited for so long that it goes first",
    "priority": "at a higher priority",
    "repair": "a larger gang that has lost a node",
    "rebalance": "which is below its fair share",
}


class Preempted(Reason):
    code = "preempted"
    layer = "admission"
    by: str
    team: str
    rule: PreemptionRule

    @property
    def message(self) -> str:
        return f"preempted for {self.by} of team {self.team}, {_GROUNDS[self.rule]}"


class DeadlineAtRisk(Reason):
    """A note."""

    code = "deadline_at_risk"
    layer = "admission"
    deadline_ms: int
    timeout_ms: int
    start_ms: int
    """Now, or its likely start."""

    @property
    def message(self) -> str:
        left_ms, deadline = self.deadline_ms - self.start_ms, clock_time(self.deadline_ms)
        if left_ms <= 0:
            return f"its deadline of {deadline} cannot be met: it does not start before then"
        return (
            f"its deadline of {deadline} cannot be met if it runs for its timeout of "
            f"{format_duration(self.timeout_ms)}: a start at {clock_time(self.start_ms)} leaves "
            f"{format_duration(left_ms)}"
        )


class IdleWarning(Reason):
    """A note."""

    code = "idle_warning"
    layer = "admission"
    since_ms: int
    stop_ms: int

    @property
    def message(self) -> str:
        return (
            f"its GPUs were idle from {clock_time(self.since_ms)}; unless it has used them since, "
            f"it is stopped at {clock_time(self.stop_ms)}"
        )


class IdleTooLong(Reason):
    code = "idle"
    layer = "admission"
    limit_ms: int

    @property
    def message(self) -> str:
        return f"its GPUs were idle for the operator's limit of {format_duration(self.limit_ms)}"
