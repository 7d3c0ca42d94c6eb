"""What the operator decides about job files: their defaults, and what they may name."""

from typing import Annotated

from pydantic import Field

from fabric_schemas.files.fields import Image, Line, Location
from fabric_schemas.files.resources import Positive
from fabric_schemas.model import Model, Since
from fabric_schemas.units import Bytes, Duration, Millicores
from fabric_schemas.webhooks import WebhookEntry


class JobDefaults(Model):
    """Fills what a job file leaves out. A team's own come first, then those of the whole file."""

    image: Image | None = None
    cpu_milli: Annotated[Millicores, Positive] | None = Field(None, alias="cpu")
    memory_bytes: Annotated[Bytes, Positive] | None = Field(None, alias="memory")
    scratch_bytes: Bytes | None = Field(None, alias="scratch")
    outputs: Location | None = None
    """`{team}` stands for the job's team."""
    timeout_ms: Annotated[Duration, Positive] | None = Field(None, alias="timeout")
    max_wait_ms: Annotated[Duration, Positive] | None = Field(None, alias="max_wait")
    priority: str | None = None
    preemptible: bool | None = None
    retries: int | None = Field(None, ge=0, le=100)


class Allowed(Model):
    """What jobs may name. An entry covers everything under it, and `{team}` stands for the job's team.

    An empty list allows nothing. One that is left out allows anything, but `paths` then only to operators.
    """

    registries: tuple[Line, ...] | None = None
    """Such as `ghcr.io/acme`."""
    git_hosts: tuple[Line, ...] | None = None
    """Such as `github.com/acme`."""
    buckets: tuple[Location, ...] | None = None
    """Such as `s3://results/{team}`."""
    paths: tuple[Line, ...] | None = None
    """Such as `/data`. Links are followed before the comparison."""
    shared_results: Annotated[tuple[Location, ...], Since(2)] = ()
    """Where any team may read what other teams' jobs have published."""
    webhooks: Annotated[tuple[WebhookEntry, ...], Since(2)] = ()
    """What a job's `notify` may name, such as `ci.example.com`. If it is left out, nothing."""
