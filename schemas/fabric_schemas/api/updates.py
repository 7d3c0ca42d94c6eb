"""What became of a change to a job."""

from fabric_schemas.api.jobs import JobView
from fabric_schemas.model import Model


class UpdateResult(Model):
    job: JobView
    notes: tuple[str, ...] = ()
    """What the change has cost it, such as its age in the queue."""
