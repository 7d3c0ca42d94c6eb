"""What admission can be asked, at `fabric.ask.admission.<question>`. Nothing is recorded."""

from pydantic import Field

from fabric_schemas.api.jobs import Outlook, StartEstimate
from fabric_schemas.api.policy import PolicyView
from fabric_schemas.model import Model
from fabric_schemas.reasons import AnyReason
from fabric_schemas.spec import JobSpec

HELD = Outlook(no_estimate="it is held, and nobody can say when it will be released")


class Question(Model):
    sequence: int = Field(ge=0)
    """How far the asker has read the log. The answer is from a state no older."""


class Answer(Model):
    sequence: int = 0
    """Of the state that it is from."""
    unavailable: str | None = None
    """Why admission cannot tell now. The answer then holds nothing else."""


class WhyQuestion(Question):
    """`why`: what does this job wait for, and until when?"""

    job: str


class PreviewQuestion(Question):
    """`preview`: the same, for a job that would be submitted now."""

    team: str
    spec: JobSpec
    submitter: str | None = None
    name: str = ""


class WhyAnswer(Answer):
    reason: AnyReason | None = None
    """With the numbers of this moment. None if admission has nothing to add to the log."""
    outlook: Outlook = Outlook()


class QueueQuestion(Question):
    """`queue`: a page of the waiting jobs, in the policy's order."""

    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=1000)
    team: str | None = None


class QueueRow(Model):
    job: str
    reason: int | None = None
    """An index into the answer's `reasons`. None if admission has nothing to add to the log."""
    estimate: StartEstimate | None = None


class QueueAnswer(Answer):
    rows: tuple[QueueRow, ...] = ()
    reasons: tuple[AnyReason, ...] = ()
    """Each once, since like jobs wait for the same."""
    unexplained: int = 0
    """How many of the last rows have only their place, because the answer's time or size ran out."""


class ExtensionQuestion(Question):
    """`extension`: may this job, which has a run, have this timeout?"""

    job: str
    timeout_ms: int


class ExtensionAnswer(Answer):
    objection: str | None = None


class PolicyQuestion(Question):
    """`policy`: the rules that admission runs."""


class PolicyAnswer(Answer):
    policy: PolicyView | None = None
