"""What facts about waiting jobs do to reservations, the mix of requests, and what is known of ended jobs."""

from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.jobs import Accepted
from fabric_schemas.events.policy import Reserved


def reserve(state: Tables, event: Reserved, _: Entry) -> None:
    state.reservations.add(event)


def unreserve(state: Tables, event: JobEvent, _: Entry) -> None:
    state.reservations.drop(event.job)


def count_claim(state: Tables, event: Accepted, _: Entry) -> None:
    claim = event.spec.claim
    if claim.gpu_count and not claim.gpu_limit_bytes:
        state.mix.add(claim, event.spec.replicas)


def note_earlier_jobs(state: Tables, event: Accepted, _: Entry) -> None:
    """Preflight accepts a job only after ones that are live or succeeded, so a forgotten one did succeed."""
    for earlier in () if event.spec.when == "any" else event.spec.after:
        if state.ended.forgotten and earlier not in state.jobs and not state.ended.outcome(earlier):
            state.ended.outcomes[earlier] = "succeeded"
