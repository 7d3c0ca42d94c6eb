"""The lifecycle of a job, as a pure fold.

`TRANSITIONS` says in which stages each event is legal and what it does. An event that is not legal changes
nothing, which is how log order settles races. `is_legal`, `fate_of` and their constants are part of version 1
of the arbiter's rules, by which a log of 0.1.0 is judged: a later version brings its own and leaves these.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from fabric_schemas.claim import Slot
from fabric_schemas.events import Entry, JobEvent, health, jobs, policy, runs, updates
from fabric_schemas.events.event import RunEvent
from fabric_schemas.failures import where_it_began
from fabric_schemas.labels import labels_in
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import DeadlineAtRisk
from fabric_schemas.reasons.health import NodeInDoubt, RetryReturned
from fabric_schemas.reasons.lifecycle import CancelledBy, Impossible, OnHold, Requeued, Starting
from fabric_schemas.reasons.preflight import Advice
from fabric_schemas.records import Interval, Job, Keep, Phase, Run, Stage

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


class Fate(NamedTuple):
    """What the end of a run means for its job."""

    outcome: jobs.Outcome | None
    """None if it is queued again."""
    not_before_ms: int = 0
    """The end of its back-off, if it has one."""
    is_in_doubt: bool = False
    kept: tuple[str, ...] = ()
    """The nodes that a gang keeps, and until when."""
    kept_until_ms: int = 0


_Step = tuple[Phase, Reason | None]
"""What an event makes the job's timeline show."""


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
        group_size=event.group_size,
        by_tenant=event.by_tenant,
        rerun_of=event.rerun_of,
        caller_traceparent=event.caller_traceparent,
        labels=labels_in(event.request),
    )


def is_legal(job: Job, entry: Entry) -> bool:
    transition = TRANSITIONS.get(type(entry.event))
    return (
        transition is not None
        and job.stage in transition.stages
        and entry.id not in job.applied
        and transition.guard(job, entry.event, entry)
    )


def advance(job: Job, entry: Entry, *, fate: Fate | None = None, continues: bool | None = None) -> None:
    """Apply a legal event.

    A verdict may have recorded the `fate` of a job whose run exits, and whether its last interval
    `continues`. What is not given is worked out.
    """
    event = entry.event
    # Clocks differ between services, and a job's time must not run backwards.
    job.updated_ms = max(job.updated_ms, entry.time_ms)
    job.applied.append(entry.id)
    job.sequences.append(entry.sequence)
    if type(event) is runs.Exited:
        fate = fate or fate_of(job, event, job.updated_ms)
    step = TRANSITIONS[type(event)].effect(job, event, entry)
    if step := _meet(job, fate) if fate else step:
        _enter(job, *step, continues)
    if job.keeps and (job.hold or job.stage not in (Stage.QUEUED, Stage.NEEDS_MACHINES)):
        _end_keep(job)


def fate_of(job: Job, event: runs.Exited, now_ms: int) -> Fate:
    """For a job whose run is about to exit."""
    stop = job.run.stop
    if stop and job.cancel_requested:
        return Fate("cancelled")
    if event.ending == "completed":
        return Fate("succeeded")
    if stop:
        return Fate(None if stop.requeue else "failed")
    endings = [*(run.exit.ending for run in job.runs if run.exit and not run.stop), event.ending]
    failures = endings.count("failed")
    if failures > job.spec.retries or len(endings) - failures >= MAX_LOST_RUNS:
        return Fate("failed")
    return Fate(None, now_ms + min(FIRST_BACK_OFF_MS << (len(endings) - 1), LONGEST_BACK_OFF_MS))


def replay(entries: Iterable[Entry]) -> Job | None:
    """Fold one job from the entries about it that took effect."""
    job = None
    for entry in entries:
        if job is None:
            job = begin(entry.event, entry) if isinstance(entry.event, jobs.Submitted) else None
        elif is_legal(job, entry):
            advance(job, entry)
    return job


def _enter(job: Job, phase: Phase, reason: Reason | None, continues: bool | None) -> None:
    last = job.intervals[-1]
    if continues is None:
        continues = last.phase is phase and _goes_on(last, reason, job.updated_ms)
    if continues:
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


def _queue(job: Job, reason: Reason | None) -> _Step:
    job.stage, job.admission = Stage.QUEUED, None
    return Phase.QUEUED, job.hold or reason


def _conclude(job: Job, outcome: jobs.Outcome, reason: Reason | None) -> _Step:
    """Settle the outcome. A command that ever ran has results to publish first."""
    job.outcome, job.outcome_reason, job.admission, job.is_in_doubt = outcome, reason, None, False
    if not job.runs or job.spec.workload:
        return _finish(job)
    job.stage = Stage.PUBLISHING
    return Phase.PUBLISHING, None


def _finish(job: Job) -> _Step:
    job.stage = Stage.DONE
    return Phase(str(job.outcome)), job.outcome_reason


def _accept(job: Job, event: jobs.Accepted, _: Entry) -> _Step:
    job.accepted, job.request, job.priority = event.spec, None, job.priority or event.spec.priority
    if event.notes:
        job.notes += (_advice(event.notes),)
    return _queue(job, None)


@lru_cache(maxsize=1024)
def _advice(notes: tuple[str, ...]) -> Advice:
    return Advice(notes=notes)


def _reject(job: Job, event: jobs.Rejected, _: Entry) -> _Step:
    return _conclude(job, "rejected", Impossible(problems=event.problems))


def _wait(job: Job, event: jobs.Waiting, _: Entry) -> _Step:
    return Phase.PROVISIONING if job.stage is Stage.NEEDS_MACHINES else job.phase, event.reason


def _note(job: Job, event: jobs.Noted, _: Entry) -> None:
    job.notes = (*(note for note in job.notes if note.code != event.reason.code), event.reason)


def _admit(job: Job, event: jobs.Admitted, _: Entry) -> _Step | None:
    was_queued = job.stage is Stage.QUEUED
    job.stage, job.admission = Stage.HAS_ROOM if event.room else Stage.NEEDS_MACHINES, event
    return (Phase.ADMITTED, None) if was_queued else None


def _block(job: Job, event: jobs.Blocked, _: Entry) -> _Step:
    return _queue(job, event.reason) if job.stage is Stage.HAS_ROOM else (Phase.ADMITTED, event.reason)


def _withdraw(job: Job, event: jobs.Withdrawn, _: Entry) -> _Step:
    return _queue(job, event.reason)


def _abandon(job: Job, event: jobs.Abandoned, _: Entry) -> _Step:
    return _conclude(job, event.outcome, event.reason)


def _cancel(job: Job, _: jobs.CancelRequested, entry: Entry) -> _Step | None:
    job.cancel_requested = True
    reason = CancelledBy(by=entry.actor)
    if job.stage is Stage.PLACED:
        stop = runs.StopRequested(job=job.id, run=job.run.number, reason=reason, requeue=False)
        return _stop(job, stop, entry)
    return None if job.stage is Stage.PUBLISHING else _conclude(job, "cancelled", reason)


def _hold(job: Job, _: jobs.Held, entry: Entry) -> _Step | None:
    job.hold = OnHold(by=entry.actor)
    return None if job.stage is Stage.CHECKING else _queue(job, None)


def _release(job: Job, _event: jobs.Released, _: Entry) -> _Step | None:
    job.hold = None
    return _queue(job, None) if job.stage is Stage.QUEUED else None


def _reprioritise(job: Job, event: jobs.Reprioritised, _: Entry) -> None:
    job.priority = event.priority


def _update(job: Job, event: updates.Updated, _: Entry) -> _Step:
    job.accepted, job.updates = event.spec, event.update
    job.rejoined_ms = job.rejoined_ms if event.keeps_age else job.updated_ms
    job.notes = tuple(note for note in job.notes if not isinstance(note, Advice | DeadlineAtRisk))
    if event.notes:
        job.notes += (_advice(event.notes),)
    _end_keep(job)
    return _queue(job, job.reason if job.updated_ms < job.not_before_ms else None)


def _extend(job: Job, event: updates.Extended, _: Entry) -> None:
    job.accepted = job.spec.model_copy(update={"timeout_ms": event.timeout_ms})
    job.updates += 1
    job.run.extended_ms += event.by_ms


def _place(job: Job, event: runs.Placed, _: Entry) -> _Step:
    guaranteed = job.admission is not None and job.admission.guaranteed
    job.runs += (Run(event.run, event.slots, event.metered_milli, guaranteed, job.updated_ms),)
    job.stage = Stage.PLACED
    nodes = job.run.nodes
    return job.phase, _starting(nodes[0], len(nodes) - 1)


@lru_cache(maxsize=16_384)
def _starting(node: str, other_nodes: int) -> Starting:
    return Starting(node=node, other_nodes=other_nodes)


_RUN_PHASES: dict[type[JobEvent], Phase] = {
    runs.Pulling: Phase.PULLING,
    runs.Preparing: Phase.PREPARING,
    runs.Started: Phase.RUNNING,
}
_ORDER = {phase: position for position, phase in enumerate(Phase)}


def _progress(job: Job, event: JobEvent, _: Entry) -> _Step:
    phase, run = _RUN_PHASES[type(event)], job.run
    if phase is Phase.RUNNING:
        run.started_ms = run.activity_since_ms = job.updated_ms
    return phase, run.stop.reason if run.stop else None


def _measure(job: Job, event: runs.ActivityChanged, _: Entry) -> None:
    job.run.activity, job.run.activity_since_ms = event.activity, job.updated_ms


def _stop(job: Job, event: runs.StopRequested, _: Entry) -> _Step:
    run = job.run
    if run.stop is None:
        run.stop_requested_ms = job.updated_ms
    run.stop = event
    return job.phase, event.reason


def _exit(job: Job, event: runs.Exited, _: Entry) -> None:
    run = job.run
    run.exit, run.ended_ms = event, job.updated_ms
    job.bad_nodes = event.bad_nodes


def _meet(job: Job, fate: Fate) -> _Step:
    run = job.run
    cause = run.stop.reason if run.stop else run.exit.reason if run.exit else None
    if fate.outcome:
        return _conclude(job, fate.outcome, None if fate.outcome == "succeeded" else cause)
    job.not_before_ms = fate.not_before_ms or job.not_before_ms
    if fate.kept:
        _keep(job, fate.kept, run.slots, fate.kept_until_ms, for_check=False)
    job.is_in_doubt = fate.is_in_doubt
    if fate.is_in_doubt and run.exit:
        return _queue(job, NodeInDoubt(run=run.number, node=where_it_began(run, run.exit) or ""))
    return _queue(job, Requeued(run=run.number, cause=cause))


def _keep(
    job: Job, nodes: tuple[str, ...], slots: tuple[Slot, ...], until_ms: int, *, for_check: bool
) -> None:
    named = set(nodes)
    kept = [slot for slot in slots if slot.node in named]
    price_micro = 0 if for_check else job.run.hourly_price_micro * len(kept) // len(slots)
    gpu_milli = sum(slot.gpu_milli for slot in kept)
    job.keeps += (Keep(job.next_run, nodes, gpu_milli, price_micro, job.updated_ms, until_ms, for_check),)


def _keep_room(job: Job, event: health.RoomKept, _: Entry) -> _Step:
    _keep(
        job, tuple(dict.fromkeys(slot.node for slot in job.slots)), job.slots, event.until_ms, for_check=True
    )
    return _queue(job, None)


def _end_keep(job: Job, *_: object) -> None:
    if keep := job.keep:
        job.keeps = (*job.keeps[:-1], keep._replace(ended_ms=job.updated_ms))


def _blame(job: Job, event: health.RunBlamed, _: Entry) -> _Step | None:
    run = job.runs[event.run - 1]
    cause = run.exit.reason if run.exit else None
    if event.node is None:
        return _conclude(job, "failed", cause)
    run.is_excused, returned = True, RetryReturned(run=run.number, node=event.node)
    job.notes = (*(note for note in job.notes if note.code != returned.code), returned)
    if not job.is_in_doubt:
        return None
    job.is_in_doubt = False
    return _queue(job, Requeued(run=job.run.number, cause=returned))


def _may_blame(job: Job, event: health.RunBlamed, _: Entry) -> bool:
    if event.node is None:
        return job.is_in_doubt and event.run == job.run.number
    run = job.runs[event.run - 1] if 1 <= event.run <= len(job.runs) else None
    return run is not None and run.exit is not None and not run.is_excused


def _publish(job: Job, event: jobs.Published, _: Entry) -> _Step:
    job.publication, job.checkpoint = event, event.checkpoint
    return _finish(job)


def _give_up_publishing(job: Job, event: jobs.PublicationAbandoned, _: Entry) -> _Step:
    job.outcome, job.outcome_reason = "cancelled" if job.cancel_requested else "failed", event.reason
    job.checkpoint = event.checkpoint
    return _finish(job)


def _always(_job: Job, _event: JobEvent, _: Entry) -> bool:
    return True


def _nothing(_job: Job, _event: JobEvent, _: Entry) -> None:
    return None


def _from_awaited_service(job: Job, _: jobs.Waiting, entry: Entry) -> bool:
    explained = (
        (job.hold or job.is_in_doubt)
        if job.stage is Stage.QUEUED
        else job.stage is Stage.PLACED and job.run.stop
    )
    return entry.service == WAITS_FOR[job.stage] and not explained


def _admissible(job: Job, event: jobs.Admitted, _: Entry) -> bool:
    may_run = not (job.hold or job.is_in_doubt) and event.updates == job.updates
    return event.run == job.next_run and may_run and len(event.room) in (0, job.spec.size)


def _not_yet_provisioning(job: Job, event: jobs.Blocked, _: Entry) -> bool:
    return event.run == job.next_run and (job.stage is Stage.HAS_ROOM or job.phase is Phase.ADMITTED)


def _about_next_run(job: Job, event: RunEvent, _: Entry) -> bool:
    return event.run == job.next_run


def _reservable(job: Job, event: policy.Reserved, _: Entry) -> bool:
    is_current = event.run == job.next_run and event.updates == job.updates
    return is_current and not job.hold and len(event.slots) in (job.spec.replicas, job.spec.size)


def _is_next_update(job: Job, event: updates.Updated, _: Entry) -> bool:
    return event.update == job.updates + 1 and not job.is_in_doubt


def _extends_this_run(job: Job, event: updates.Extended, _: Entry) -> bool:
    goes_on = event.run == job.run.number and job.run.stop is None
    return goes_on and 0 < event.by_ms == event.timeout_ms - job.spec.timeout_ms


def _whole_gang(job: Job, event: runs.Placed, _: Entry) -> bool:
    return event.run == job.next_run and len(event.slots) == job.spec.size


def _about_this_run(job: Job, event: runs.Exited, _: Entry) -> bool:
    return event.run == job.run.number


def _moves_forward(job: Job, event: runs.Started, _: Entry) -> bool:
    return event.run == job.run.number and _ORDER[_RUN_PHASES[type(event)]] > _ORDER[job.phase]


def _first_stop(job: Job, event: runs.StopRequested, _: Entry) -> bool:
    return event.run == job.run.number and job.run.stop is None


class Transition(NamedTuple):
    stages: tuple[Stage, ...]
    effect: Callable[[Job, Any, Entry], _Step | None]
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
    updates.Updated: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _update, _is_next_update),
    updates.Extended: Transition((Stage.PLACED,), _extend, _extends_this_run),
    policy.Reserved: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _nothing, _reservable),
    policy.Unreserved: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _nothing),
    policy.Estimated: Transition((Stage.QUEUED, Stage.NEEDS_MACHINES), _nothing),
    health.RunBlamed: Transition((Stage.QUEUED, *_ADMITTED, Stage.PLACED), _blame, _may_blame),
    health.RoomKept: Transition((Stage.HAS_ROOM,), _keep_room, _about_next_run),
    health.KeepEnded: Transition(
        (Stage.QUEUED, Stage.NEEDS_MACHINES), _end_keep, lambda job, *_: bool(job.keep)
    ),
    runs.Placed: Transition((Stage.HAS_ROOM,), _place, _whole_gang),
    runs.Pulling: Transition((Stage.PLACED,), _progress, _moves_forward),
    runs.Preparing: Transition((Stage.PLACED,), _progress, _moves_forward),
    runs.Started: Transition((Stage.PLACED,), _progress, _moves_forward),
    runs.ActivityChanged: Transition((Stage.PLACED,), _measure, _about_this_run),
    runs.Entered: Transition((Stage.PLACED,), _nothing, _about_this_run),
    runs.StopRequested: Transition((Stage.PLACED,), _stop, _first_stop),
    runs.Exited: Transition((Stage.PLACED,), _exit, _about_this_run),
    jobs.Published: Transition((Stage.PUBLISHING,), _publish),
    jobs.PublicationAbandoned: Transition((Stage.PUBLISHING,), _give_up_publishing),
    jobs.Ended: Transition((Stage.DONE,), _nothing, lambda job, event, _: event.outcome == job.outcome),
}
