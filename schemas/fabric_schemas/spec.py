"""A job as preflight accepted it: nothing left to default or resolve, and never changed again."""

from typing import Annotated

from pydantic import AfterValidator, JsonValue

from fabric_schemas.claim import Claim, Topology
from fabric_schemas.model import Model, Since, empty_mapping, shared
from fabric_schemas.pod import PodRequest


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
    inputs: dict[str, str] = empty_mapping()
    """One that is named after a job in `after` is that job's outputs, of which there may be none."""
    outputs: str = ""
    """The job's own results folder, which ends in its id."""

    claim: Annotated[Claim, AfterValidator(shared)] = Claim()
    replicas: int = 1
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
    after: tuple[str, ...] = ()
    resume: str | None = None
    """The job from whose kept checkpoint this one starts."""
