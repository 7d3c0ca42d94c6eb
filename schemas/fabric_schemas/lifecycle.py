"""The lifecycle of a job: one pure fold, for every reader of the log.

`TRANSITIONS` says in which stages each event is legal and what it does. An event that is not legal changes
nothing, which is how log order settles races.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from fabric_schemas.events import Entry, JobEvent, jobs, policy, runs
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.lifecycle import CancelledBy, Impossible, OnHold, Requeued, Starting
from fabric_schemas.reasons.preflight import Advice
from fabric_schemas.records import Interval, Job, Phase, Run, Stage

FIRST_BACK_OFF_MS = 1000
LONGEST_BACK_OFF_MS = 300_000
MAX_LOST_RUNS = 20
"""A job that loses this many runs may be what breaks its nodes, so it fails."""

WAITS_FOR: dict[Stage, ServiceName] = {
    Stage.CHECKING: "preflight",
    Stage.QUEUED: "admission",
    Stage.NEEDS_MACHINES: "provisioner",
    Stage.HAS_ROOM: "placement",
    Stage.PLACED: "executor",
    Stage.PUBLISHING: "publisher",
    Stage.DONE: "publisher",
}


def begin(event: jobs.Submitted, entry: Entry) -> Job:
    return Job(
        id=event.job,
        team=event.team,
        name=event.name,
        sequence=entry.sequence,
        submitted_ms=entry.time_ms,
        updated_ms=entry.time_ms,
        intervals=[Interval(Phase.SUBMITTED, None, entry.time_ms)],
        applied=[],
        request=event.request,
        submitter=entry.actor,
        group=event.group,
        rerun_of=event.rerun_of,
        caller_traceparent=event.caller_traceparent,
    )


def is_legal(job: Job, entry: Entry) -> bool:
    transition = TRANSITIONS.get(type(entry.event))
    return (
        transition is not None
        and job.stage in transition.stages
        and entry.id not in job.applied
        and transition.guard(job, entry.event, entry)
    )


def advance(job: Job, entry: Entry) -> None:
    """Apply a legal event."""
    # Clocks differ between services, and a job's time must not run backwards.
    job.updated_ms = max(job.updated_ms, entry.time_ms)
    job.applied.append(entry.id)
    TRANSITIONS[type(entry.event)].effect(job, entry.event, entry)


def replay(entries: Iterable[Entry]) -> Job | None:
    """Fold one job from the entries about it that took effect."""
    job = None
    for entry in entries:
        if job is None:
            job = begin(entry.event, entry) if isinstance(entry.event, jobs.Submitted) else None
        elif is_legal(job, entry):
            advance(job, entry)
    return job


def _enter(job: Job, phase: Phase, reason: Reason | None = None) -> None:
    last = job.intervals[-1]
    if last.phase is phase and _goes_on(last, reason, job.updated_ms):
        job.intervals[-1] = Interval(phase, reason, last.start_ms)
    else:
        job.intervals.append(Interval(phase, reason, job.updated_ms))


def _goes_on(last: Interval, reason: Reason | None, now_ms: int) -> bool:
    if last.code == (reason.code if reason else None):
        return True
    # The moment that a service takes to give its reason belongs to the wait that it explains.
    is_prompt = now_ms - last.start_ms <= _PROMPT_ANSWER_MS
    return is_prompt and last.reason is None and last.phase in _AWAITING_FIRST_ANSWER


_AWAITING_FIRST_ANSWER = (Phase.QUEUED, Phase.ADMITTED)
_PROMPT_ANSWER_MS = 1000


def _queue(job: Job, reason: Reason | None) -> None:
    job.stage, job.admission = Stage.QUEUED, None
    _enter(job, Phase.QUEUED, job.hold or reason)


def _conclude(job: Job, outcome: jobs.Outcome, reason: Reason | None) -> None:
    """Settle the outcome. A job that ever ran has results to publish first."""
    job.outcome, job.outcome_reason, job.admission = outcome, reason, None
    if job.runs:
        job.stage = Stage.PUBLISHING
        _enter(job, Phase.PUBLISHING)
    else:
        _finish(job)


def _finish(job: Job) -> None:
    job.stage = Stage.DONE
    _enter(job, Phase(str(job.outcome)), job.outcome_reason)


def _accept(job: Job, event: jobs.Accepted, _: Entry) -> None:
    job.accepted, job.request, job.priority = event.spec, None, job.priority or event.spec.priority
    if event.notes:
        job.notes += (_advice(event.notes),)
    _queue(job, None)


@lru_cache(maxsize=1024)
def _advice(notes: tuple[str, ...]) -> Advice:
    return Advice(notes=notes)


def _reject(job: Job, event: jobs.Rejected, _: Entry) -> None:
    _conclude(job, "rejected", Impossible(problems=event.problems))


def _wait(job: Job, event: jobs.Waiting, _: Entry) -> None:
    _enter(job, Phase.PROVISIONING if job.stage is Stage.NEEDS_MACHINES else job.phase, event.reason)


def _note(job: Job, event: jobs.Noted, _: Entry) -> None:
    job.notes = (*(note for note in job.notes if note.code != event.reason.code), event.reason)


def _admit(job: Job, event: jobs.Admitted, _: Entry) -> None:
    if job.stage is Stage.QUEUED:
        _enter(job, Phase.ADMITTED)
    job.stage, job.admission = Stage.HAS_ROOM if event.room else Stage.NEEDS_MACHINES, event


def _block(job: Job, event: jobs.Blocked, _: Entry) -> None:
    if job.stage is Stage.HAS_ROOM:
        _queue(job, event.reason)
    else:
        _enter(job, Phase.ADMITTED, event.reason)


def _withdraw(job: Job, event: jobs.Withdrawn, _: Entry) -> None:
    _queue(job, event.reason)


def _abandon(job: Job, event: jobs.Abandoned, _: Entry) -> None:
    _conclude(job, "failed", event.reason)


def _cancel(job: Job, _: jobs.CancelRequested, entry: Entry) -> None:
    job.cancel_requested = True
    reason = CancelledBy(by=entry.actor)
    if job.stage is Stage.PLACED:
        _stop(job, runs.StopRequested(job=job.id, run=job.run.number, reason=reason, requeue=False), entry)
    elif job.stage is not Stage.PUBLISHING:
        _conclude(job, "cancelled", reason)


def _hold(job: Job, _: jobs.Held, entry: Entry) -> None:
    job.hold = OnHold(by=entry.actor)
    if job.stage is not Stage.CHECKING:
        _queue(job, None)


def _release(job: Job, _event: jobs.Released, _: Entry) -> None:
    job.hold = None
    if job.stage is Stage.QUEUED:
        _queue(job, None)


def _reprioritise(job: Job, event: jobs.Reprioritised, _: Entry) -> None:
    job.priority = event.priority


def _place(job: Job, event: runs.Placed, _: Entry) -> None:
    metered = event.metered_gpu_milli
    if metered is None:
        metered = sum(slot.gpu_milli for slot in event.slots)
    guaranteed = job.admission is not None and job.admission.guaranteed
    job.runs += (Run(event.run, event.slots, metered, guaranteed, job.updated_ms),)
    job.stage = Stage.PLACED
    nodes = job.run.nodes
    _enter(job, job.phase, _starting(nodes[0], len(nodes) - 1))


@lru_cache(maxsize=16_384)
def _starting(node: str, other_nodes: int) -> Starting:
    return Starting(node=node, other_nodes=other_nodes)


_RUN_PHASES: dict[type[JobEvent], Phase] = {
    runs.Pulling: Phase.PULLING,
    runs.Preparing: Phase.PREPARING,
    runs.Started: Phase.RUNNING,
}
_ORDER = {phase: position for position, phase in enumerate(Phase)}


def _progress(job: Job, event: JobEvent, _: Entry) -> None:
    phase = _RUN_PHASES[type(event)]
    if phase is Phase.RUNNING:
        job.run.started_ms = job.run.activity_since_ms = job.updated_ms
    _enter(job, phase, job.run.stop.reason if job.run.stop else None)


def _measure(job: Job, event: runs.ActivityChanged, _: Entry) -> None:
    job.run.activity, job.run.activity_since_ms = event.activity, job.updated_ms


def _stop(job: Job, event: runs.StopRequested, _: Entry) -> None:
    run = job.run
    if run.stop is None:
        run.stop_requested_ms = job.updated_ms
    run.stop = event
    _enter(job, job.phase, event.reason)


def _exit(job: Job, event: runs.Exited, _: Entry) -> None:
    run = job.run
    run.exit, run.ended_ms = event, job.updated_ms
    job.bad_nodes = event.bad_nodes
    if run.stop and job.cancel_requested:
        _conclude(job, "cancelled", run.stop.reason)
    elif event.ending == "completed":
        _conclude(job, "succeeded", None)
    elif run.stop and not run.stop.requeue:
        _conclude(job, "failed", run.stop.reason)
    elif run.stop:
        _queue(job, Requeued(run=run.number, cause=run.stop.reason))
    else:
        _retry_or_fail(job, event)


def _retry_or_fail(job: Job, event: runs.Exited) -> None:
    endings = [run.exit.ending for run in job.runs if run.exit and not run.stop]
    failures = endings.count("failed")
    if failures > job.spec.retries or len(endings) - failures >= MAX_LOST_RUNS:
        _conclude(job, "failed", event.reason)
        return
    job.not_before_ms = job.updated_ms + min(FIRST_BACK_OFF_MS << (len(endings) - 1), LONGEST_BACK_OFF_MS)
    _queue(job, Requeued(run=event.run, cause=event.reason))


def _publish(job: Job, event: jobs.Published, _: Entry) -> None:
    job.publication = event
    _finish(job)


def _give_up_publishing(job: Job, event: jobs.PublicationAbandoned, _: Entry) -> None:
    job.outcome, job.outcome_reason = "cancelled" if job.cancel_requested else "failed", event.reason
    _finish(job)


def _always(_job: Job, _event: JobEvent, _: Entry) -> bool:
    return True


def _nothing(_job: Job, _event: JobEvent, _: Entry) -> None:
    return None


def _from_awaited_service(job: Job, _: jobs.Waiting, entry: Entry) -> bool:
    explained = job.hold if job.stage is Stage.QUEUED else job.stage is Stage.PLACED and job.run.stop
    return entry.service == WAITS_FOR[job.stage] and not explained


def _admissible(job: Job, event: jobs.Admitted, _: Entry) -> bool:
    return event.run == job.next_run and not job.hold and len(event.room) in (0, job.spec.replicas)


def _not_yet_provisioning(job: Job, event: jobs.Blocked, _: Entry) -> bool:
    return event.run == job.next_run and (job.stage is Stage.HAS_ROOM or job.phase is Phase.ADMITTED)


def _about_next_run(job: Job, event: jobs.Withdrawn, _: Entry) -> bool:
    return event.run == job.next_run


def _reservable(job: Job, event: policy.Reserved, _: Entry) -> bool:
    return event.run == job.next_run and not job.hold and len(event.slots) == job.spec.replicas


def _whole_gang(job: Job, event: runs.Placed, _: Entry) -> bool:
    return event.run == job.next_run and len(event.slots) == job.spec.replicas


def _about_this_run(job: Job, event: runs.Exited, _: Entry) -> bool:
    return event.run == job.run.number


def _moves_forward(job: Job, event: runs.Started, _: Entry) -> bool:
    return event.run == job.run.number and _ORDER[_RUN_PHASES[type(event)]] > _ORDER[job.phase]


def _first_stop(job: Job, event: runs.StopRequested, _: Entry) -> bool:
    return event.run == job.run.number and job.run.stop is None


class Transition(NamedTuple):
    stages: tuple[Stage, ...]
    effect: Callable[[Job, Any, Entry], None]
    guard: Callable[[Job, Any, Entry], bool] = _always


_ADMITTED = (Stage.NEEDS_MACHINES, Stage.HAS_ROOM)
_UNPLACED = (Stage.CHECKING, Stage.QUEUED, *_ADMITTED)
_LIVE = (*_UNPLACED, Stage.PLACED, Stage.PUBLISHING)

TRANSITIONS: dict[type[Any], Transition] = {
    jobs.Accepted: Transition((Stage.CHECKING,), _accept),
    jobs.Rejected: Transition((Stage.CHECKING,), _reject),
    jobs.Waiting: Transition(_LIVE, _wait, _from_awaited_service),
    jobs.Noted: Transition(_LIVE, _note),
    jobs.Admitted: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _admit, _admissible),
    jobs.Blocked: Transition(_ADMITTED, _block, _not_yet_provisioning),
    jobs.Withdrawn: Transition(_ADMITTED, _withdraw, _about_next_run),
    jobs.Abandoned: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _abandon),
    jobs.CancelRequested: Transition(_LIVE, _cancel, lambda job, *_: not job.cancel_requested),
    jobs.Held: Transition(_UNPLACED, _hold, lambda job, *_: not job.hold),
    jobs.Released: Transition(_UNPLACED, _release, lambda job, *_: bool(job.hold)),
    jobs.Reprioritised: Transition(_UNPLACED, _reprioritise),
    policy.Reserved: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _nothing, _reservable),
    policy.Unreserved: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _nothing),
    policy.Estimated: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _nothing),
    runs.Placed: Transition((Stage.HAS_ROOM,), _place, _whole_gang),
    runs.Pulling: Transition((Stage.PLACED,), _progress, _moves_forward),
    runs.Preparing: Transition((Stage.PLACED,), _progress, _moves_forward),
    runs.Started: Transition((Stage.PLACED,), _progress, _moves_forward),
    runs.ActivityChanged: Transition((Stage.PLACED,), _measure, _about_this_run),
    runs.StopRequested: Transition((Stage.PLACED,), _stop, _first_stop),
    runs.Exited: Transition((Stage.PLACED,), _exit, _about_this_run),
    jobs.Published: Transition((Stage.PUBLISHING,), _publish),
    jobs.PublicationAbandoned: Transition((Stage.PUBLISHING,), _give_up_publishing),
    jobs.Ended: Transition((Stage.DONE,), _nothing, lambda job, event, _: event.outcome == job.outcome),
}
