"""A job as preflight accepted it: nothing left to default or resolve, and changed only by an update."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, JsonValue

from fabric_schemas.claim import Claim, Topology
from fabric_schemas.model import Model, Since, empty_mapping, shared
from fabric_schemas.pod import PodRequest
from fabric_schemas.units import DAY_MS
from fabric_schemas.webhooks import Notify

NO_TIMEOUT_MS = 36_500 * DAY_MS
"""The timeout of work that has none. It stands for never, and no estimate may rest on it."""
_ROLES_NAMED = 3

Condition = Literal["success", "failure", "any"]


class FixedSource(Model):
    digest: str
    """Of the archive that every run unpacks."""
    git: str | None = None
    commit: str | None = None


class Mount(Model):
    volume: str
    path: str
    read_only: bool = False


class SubmittersShell(Model):
    host: str
    env: tuple[tuple[str, str], ...] = ()


class Role(Model):
    """Those replicas of a gang that do one thing, such as its workers."""

    name: str
    replicas: int = 1
    claim: Annotated[Claim, AfterValidator(shared)] = Claim()


class WorkloadRef(Model):
    """The Kubernetes workload that a job stands for."""

    kind: str
    namespace: str
    name: str
    entry: str
    """Under which the executor lists it."""
    key: str
    """Tells this job from the workload's earlier ones."""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class JobSpec(Model):
    command: tuple[str, ...]
    """If its first word starts with `#!`, that word is a script."""
    setup: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()
    """The image's, if the job keeps it."""
    workdir: str | None = None
    expand: bool = False
    """Whether $NAME in `env` and in the command's words stands for the run's variable."""
    shell: Annotated[SubmittersShell | None, AfterValidator(shared)] = None
    source: FixedSource | None = None
    image: str | None = None
    """By digest."""
    image_bytes: int = 0
    """Its layers, compressed."""
    params: dict[str, JsonValue] = empty_mapping()
    env: dict[str, str] = empty_mapping()
    secrets: tuple[str, ...] = ()
    volumes: tuple[Mount, ...] = ()
    pod: Annotated[PodRequest | None, Since(2)] = None
    workload: Annotated[WorkloadRef | None, Since(2)] = None
    """If its pods are another controller's. It then has no command, and nothing to publish."""
    inputs: dict[str, str] = empty_mapping()
    """One that is named after a job in `after` is that job's outputs, of which there may be none."""
    outputs: str = ""
    """The job's own results folder, which ends in its id."""

    claim: Annotated[Claim, AfterValidator(shared)] = Claim()
    replicas: int = 1
    roles: Annotated[tuple[Role, ...], Since(2)] = ()
    """In the order of their replicas. `claim` is then the main one, and `replicas` counts those with it."""
    topology: Topology | None = None
    pools: tuple[str, ...] = ()
    """The pools that the job is confined to. Empty means any."""

    timeout_ms: int
    priority: str = "normal"
    deadline_ms: int | None = None
    max_wait_ms: int | None = None
    preemptible: bool = False
    checkpoint_interval_ms: int | None = None
    retries: int = 0
    always_retry_on: Annotated[tuple[int, ...], Since(2)] = ()
    never_retry_on: Annotated[tuple[int, ...], Since(2)] = ()
    """Both are exit codes."""
    stuck_after_ms: Annotated[int | None, Since(2)] = None
    notify: Annotated[Notify | None, AfterValidator(shared), Since(2)] = None
    after: tuple[str, ...] = ()
    when: Annotated[Condition | None, Since(2)] = None
    """Judged once all of `after` have ended. Without it, the job fails as soon as one of them does."""
    max_parallel: Annotated[int | None, Since(2)] = None
    """How many jobs of its sweep may be admitted at a time."""
    resume: str | None = None
    """The job from whose kept checkpoint this one starts."""

    @property
    def size(self) -> int:
        """Its replicas, of every role."""
        return sum(role.replicas for role in self.roles) if self.roles else self.replicas

    @property
    def gpu_milli(self) -> int:
        """Over all replicas, without slices that are sized by memory or profile."""
        return sum(part.claim.gpu_milli * part.replicas for part in self.parts())

    @property
    def may_follow_failure(self) -> bool:
        return self.when in ("failure", "any")

    @property
    def is_unlike(self) -> bool:
        return bool(self.roles) and self.size > self.replicas

    @property
    def claims(self) -> list[Claim]:
        """Of each replica."""
        return [role.claim for role in self.roles for _ in range(role.replicas)] or [
            self.claim
        ] * self.replicas

    def role_of(self, replica: int) -> Role | None:
        for role in self.roles:
            if (replica := replica - role.replicas) < 0:
                return role
        return None

    def claim_of(self, replica: int) -> Claim:
        return role.claim if (role := self.role_of(replica)) else self.claim

    def role_with(self, claim: Claim) -> str:
        """The name of the role that has this claim, or of the first few, as in `master+worker`."""
        names = [role.name for role in self.roles if role.claim == claim]
        return "+".join(names[:_ROLES_NAMED]) + "+..." * (len(names) > _ROLES_NAMED)

    def parts(self) -> list[Self]:
        """A job of like replicas for each of its claims, the main one first."""
        if not self.roles:
            return [self]
        return [
            self.model_copy(update={"claim": claim, "replicas": replicas, "roles": ()})
            for claim, replicas in _largest_first(self.roles)
        ]

    def with_roles(self, roles: Sequence[Role]) -> Self:
        claim, replicas = _largest_first(roles)[0]
        return self.model_copy(update={"roles": tuple(roles), "claim": claim, "replicas": replicas})


def _largest_first(roles: Sequence[Role]) -> list[tuple[Claim, int]]:
    """By one replica's claim, since the largest has the fewest nodes to choose from."""
    counts: Counter[Claim] = Counter()
    for role in roles:
        counts[role.claim] += role.replicas
    return sorted(counts.items(), key=lambda each: (-each[0].gpu_count, -each[0].cpu_milli, -each[1]))
