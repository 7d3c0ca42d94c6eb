"""Webhooks: what a receiver gets, and what a team can ask about them."""

from typing import Literal

from pydantic import BaseModel

from fabric_schemas.api import Moment
from fabric_schemas.files.fields import TeamName
from fabric_schemas.model import Model
from fabric_schemas.webhooks import WebhookUrl


class JobNews(Model):
    id: str
    name: str
    team: str
    submitter: str | None
    sweep: str | None
    labels: dict[str, str]
    run: int | None
    """Null for a job that ended without one."""
    exit_code: int | None = None
    outcome: str | None = None
    code: str | None = None
    message: str | None = None
    """Why it was preempted, or why it did not succeed."""
    manifest: str | None = None


class Payload(Model):
    """The body of a webhook."""

    type: Literal["job.started", "job.preempted", "job.ended"]
    timestamp: Moment
    data: JobNews

    @property
    def id(self) -> str:
        """The same on every attempt."""
        return f"msg_{self.data.id}_{self.type.removeprefix('job.')}_{self.data.run or 0}"


class SecretRequest(BaseModel, extra="forbid"):
    url: WebhookUrl
    team: TeamName | None = None
    rotate: bool = False
    """Give the team a new secret for every receiver. The old ones sign too, for a day."""


class WebhookSecret(Model):
    team: str
    origin: str
    """It is for every URL with this scheme, host and port."""
    secret: str


class Undelivered(Model):
    job: str
    team: str
    type: str
    origin: str
    since: Moment
    attempts: int
    """Since the publisher last started."""
    error: str | None
    next_attempt: Moment | None


class Backlog(Model):
    jobs: int
    """How many have a message that is not delivered yet."""
    oldest: tuple[Undelivered, ...]


class BacklogQuestion(Model):
    """`webhook_backlog`, to the publisher."""

    teams: tuple[str, ...] | None
    """None is all."""


class SecretQuestion(Model):
    """`webhook_secret`, to the publisher, which alone makes them."""

    team: str
    origin: str
    rotate: bool = False
