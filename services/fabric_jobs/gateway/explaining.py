"""The answer to `why`, for now or for a past moment."""

from itertools import takewhile
from typing import Any

from fabric_jobs.gateway import history
from fabric_jobs.gateway.accounts import Period
from fabric_jobs.gateway.advice import IN_QUEUE
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.present import message_of, notes_of, stand_in_note, visible
from fabric_jobs.gateway.remedies import with_commands
from fabric_jobs.state.intervals import code_of, layer_of
from fabric_schemas import lifecycle
from fabric_schemas.advice import HELD, WhyAnswer
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import Holder, Outlook, Why
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.gateway import LogDown, ServiceDown
from fabric_schemas.records import Interval, Job, Phase, Stage
from fabric_schemas.units import format_time

_HOLDERS_SHOWN = 10
_WAITS_FOR_CAPACITY = (Phase.QUEUED, Phase.ADMITTED, Phase.PROVISIONING)


async def why_now(gateway: Gateway, job: Job, caller: Caller) -> Why:
    down = await _service_that_is_down(gateway, job)
    asked_ms = gateway.now_ms()
    advice = await _advice(gateway, job) if down is None else WhyAnswer()
    interval = job.intervals[-1]
    now_ms = max(asked_ms, interval.start_ms)
    notes = notes_of(job, caller) + stand_in_note(job, gateway.state.ledger)
    if gateway.bus.is_log_full and not job.phase.is_final:
        notes = ("the log is full, so nothing newer is recorded until an operator gives it room", *notes)
    fields: dict[str, Any] = {
        "metered": job.stage is Stage.PLACED or bool(job.keep and not job.keep.for_check),
        "notes": notes,
    }
    if down is None:
        fields |= dict(advice.outlook)
        fields["remedies"] = with_commands(job, advice.outlook.remedies, gateway.state.rules_version)
        return _why(job, current_interval(job, advice.reason), caller, now_ms, **fields)
    if job.stage in IN_QUEUE:
        fields["no_estimate"] = "nobody can say how long the outage will last"
    outage = ServiceDown(service=down) if gateway.bus.client.is_connected else LogDown()
    if job.phase is Phase.RUNNING:
        # It waits for nothing: only the news of its end may be late.
        fields["notes"] += (f"it runs on, but {outage.message.partition(';')[0]}",)
        return _why(job, interval, caller, now_ms, **fields)
    if job.reason:
        fields["notes"] += (f"before that: {message_of(interval, job, caller)}",)
    answer = _why(job, interval._replace(reason=outage), caller, now_ms, **fields)
    return answer.model_copy(update={"layer": down}) if isinstance(outage, ServiceDown) else answer


async def _advice(gateway: Gateway, job: Job) -> WhyAnswer:
    if job.stage not in IN_QUEUE or job.is_in_doubt:
        return WhyAnswer()
    if job.hold:
        return WhyAnswer(outlook=HELD)
    answer = await gateway.advice.why(job.id)
    if job.stage not in IN_QUEUE:
        return WhyAnswer()  # its wait has ended meanwhile
    return WhyAnswer(outlook=Outlook(no_estimate=answer.unavailable)) if answer.unavailable else answer


def current_interval(job: Job, fresh: Reason | None) -> Interval:
    """The log has a queued job's reason as it was when it began. Admission's has the numbers of now."""
    applies = fresh is not None and job.stage is Stage.QUEUED and not job.hold
    return job.intervals[-1]._replace(reason=fresh if applies else job.reason)


async def _service_that_is_down(gateway: Gateway, job: Job) -> ServiceName | None:
    if job.phase.is_final or (job.hold and job.stage is Stage.QUEUED):
        return None
    needed: list[ServiceName] = ["placement" if job.is_in_doubt else lifecycle.WAITS_FOR[job.stage]]
    if job.stage is Stage.NEEDS_MACHINES:
        # Placement says what is lacking, and admission lets the job onto the machines that come.
        needed += ["placement", "admission"]
    for service in needed:
        if not await gateway.liveness.is_up(service):
            return service
    return None


async def why_then(gateway: Gateway, job: Job, caller: Caller, at_ms: int) -> Why:
    if at_ms > gateway.now_ms():
        raise Refusal(
            422, "invalid", f"at: {format_time(at_ms)} is in the future. Leave it out to ask about now."
        )
    if at_ms < job.submitted_ms:
        detail = f"{job.id} was submitted at {format_time(job.submitted_ms)}, after {format_time(at_ms)}."
        raise Refusal(422, "not_yet_submitted", detail)
    interval = next(each for each in reversed(job.intervals) if each.start_ms <= at_ms)
    # An interval keeps only the last numbers of its reason. Those of that moment are in the events.
    entries = (await history.of_job(gateway, job)).entries
    then = lifecycle.replay(takewhile(lambda entry: entry.time_ms <= at_ms, entries))
    if then and then.intervals[-1].code == interval.code:
        interval = interval._replace(reason=then.reason)
    is_metered = any(run.placed_ms <= at_ms < (run.ended_ms or at_ms + 1) for run in job.runs)
    is_metered |= any(
        keep.since_ms <= at_ms < (keep.ended_ms or at_ms + 1) for keep in job.keeps if not keep.for_check
    )
    is_waiting = interval.phase in _WAITS_FOR_CAPACITY and not is_metered
    holders = await _holders(gateway, job, at_ms) if is_waiting else []
    return _why(
        job,
        interval,
        caller,
        at_ms,
        metered=is_metered,
        notes=notes_of(then, caller) if then else (),
        holders=holders[:_HOLDERS_SHOWN],
        other_holders=len(holders[_HOLDERS_SHOWN:]),
    )


async def _holders(gateway: Gateway, job: Job, at_ms: int) -> list[Holder]:
    """The job's own team first, and then the largest."""
    accounts = gateway.view.accounts(Period(at_ms, at_ms + 1), None, gateway.now_ms() + 1, only_if_run=True)
    found = [
        Holder(job=account.job, team=account.team, gpus=held.gpu_milli / 1000, nodes=held.nodes)
        async for account in accounts
        for held in account.held
        if held.start_ms <= at_ms < held.end_ms
    ]
    return sorted(found, key=lambda holder: (holder.team != job.team, -holder.gpus, holder.job))


def _why(job: Job, interval: Interval, caller: Caller, at_ms: int, **fields: Any) -> Why:
    return Why(
        id=job.id,
        phase=interval.phase,
        layer=layer_of(interval),
        code=code_of(interval),
        message=message_of(interval, job, caller),
        since=interval.start_ms,
        at=at_ms,
        reason=visible(interval.reason, job, caller),
        **fields,
    )
