"""What Fabric keeps for jobs, and for how long."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fabric_schemas.model import Model
from fabric_schemas.units import DAY_MS, GIB, HOUR_MS, Bytes, Duration


def _outlasts_an_upload(age_ms: int) -> int:
    if age_ms < HOUR_MS:
        raise ValueError("must be 1h or more, so that an upload lasts until its job is submitted")
    return age_ms


def _not_zero(age_ms: int) -> int:
    if not age_ms:
        raise ValueError("must be more than 0s. To set no limit, leave it out")
    return age_ms


class Retention(Model):
    checkpoints_ms: Duration = Field(7 * DAY_MS, alias="checkpoints")
    """How long the last checkpoint of a job that did not succeed can be resumed."""
    cache_bytes: Bytes = Field(50 * GIB, alias="cache")
    """The size of each team's cache. What has gone unused the longest makes room."""
    cache_idle_ms: Annotated[Duration, AfterValidator(_not_zero)] | None = Field(None, alias="cache_idle")
    """How long an entry of a cache may go unused. By default only the cache's size counts."""
    sources_ms: Annotated[Duration, AfterValidator(_outlasts_an_upload)] | None = Field(None, alias="sources")
    """How long a source archive is kept after its last use. By default, for ever."""
    results_ms: Annotated[Duration, AfterValidator(_not_zero)] | None = Field(None, alias="results")
    """How long results in Fabric's own store are kept after their job's end. By default, for ever."""
