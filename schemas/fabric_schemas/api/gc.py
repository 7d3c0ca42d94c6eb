"""What is past its retention."""

from typing import Literal

from fabric_schemas.model import Model


class Expired(Model):
    kind: Literal["source", "checkpoint", "cache", "results"]
    place: Literal["store", "executor"]
    """FABRIC_STORE, or the work folder of the local back end."""
    path: str
    """Within that place."""
    size_bytes: int
    why: str
    job: str | None = None
    """Whose checkpoint or results it is."""


class GcReport(Model):
    dry_run: bool
    items: tuple[Expired, ...] = ()
    """What was deleted, or in a dry run what would be."""
    size_bytes: int = 0
    notes: tuple[str, ...] = ()
    """What could not be looked at or deleted."""
