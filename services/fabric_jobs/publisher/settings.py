"""The publisher's own `FABRIC_*` variables."""

from pydantic import Field

from fabric_jobs.runtime.settings import Settings
from fabric_schemas.units import SECOND_MS, Duration


class PublisherSettings(Settings):
    archive_after: Duration = Field("7d", validate_default=True)
    """How long events stay in the stream before they move to the store."""
    webhook_timeout: Duration = Field(15 * SECOND_MS, gt=0, validate_default=False)
    """How long a receiver may take to answer."""
