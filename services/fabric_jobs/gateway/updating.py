"""From a request to change a job to the event that does it. Nothing here records anything."""

from typing import Any

from fabric_jobs.gateway import history
from fabric_jobs.gateway.advice import IN_QUEUE
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal, unavailable
from fabric_schemas.events.event import RunEvent
from fabric_schemas.events.updates import Extended, Updated
from fabric_schemas.files.errors import printable
from fabric_schemas.files.overrides import overridden
from fabric_schemas.problems import CheckAnswer, UpdateQuestion
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import format_duration
from fabric_schemas.updating import CHANGEABLE, asks_for_more
from fabric_schemas.workload import REQUEST_KEY

SINCE_RULES = 2
_CHECK_PATIENCE_S = 30


def require_usable(gateway: Gateway, changes: dict[str, Any]) -> None:
    keys = ", ".join(f"`{key}`" for key in CHANGEABLE)
    if not changes:
        raise Refusal(422, "invalid", f"Say what to change: any of {keys}.")
    if other := next((key for key in changes if key not in CHANGEABLE), None):
        detail = (
            f"An update changes only {keys}. For `{printable(other)}`, rerun the job or submit a new one."
        )
        raise Refusal(422, "invalid", detail)
    if gateway.state.rules_version < SINCE_RULES:
        fix = "an operator must upgrade every service and run `fabctl upgrade --finish`"
        raise Refusal(409, "upgrade_unfinished", f"No job can be updated yet: {fix}.")


async def settled(gateway: Gateway, job: Job, wait_s: float) -> None:
    """Wait out the moments in which a job is checked or placed, when it can take no change."""
    for left_s in gateway.patience(wait_s):
        if job.stage not in (Stage.CHECKING, Stage.HAS_ROOM):
            return
        await gateway.changed(job.id, left_s)


async def event_for(gateway: Gateway, job: Job, changes: dict[str, Any]) -> Updated | Extended | None:
    """None if the job is as asked already."""
    request, update = await _request_in_force(gateway, job), job.updates + 1
    file = overridden(request, changes)
    if job.stage is Stage.PLACED and changes.keys() == {"timeout"} and file.timeout_ms:
        return await _extension(gateway, job, file.timeout_ms)
    if job.stage not in IN_QUEUE or job.is_in_doubt:
        raise _not_waiting(job)
    spec, whole = job.spec, file.to_request()
    replaced = {key: whole.get(key) for key in changes}
    question = UpdateQuestion(job=job.id, sequence=gateway.state.sequence, request=request, changes=replaced)
    answer = await gateway.service.ask("preflight", "update", question, CheckAnswer, _CHECK_PATIENCE_S)
    if answer.problems:
        problems = "; ".join(problem.message for problem in answer.problems)
        raise Refusal(
            422, "impossible", f"{job.id} stays as it was, since it could then never run: {problems}."
        )
    if answer.spec is None:
        raise unavailable("service_down", f"{job.id} stays as it was, for now: {answer.unavailable}.")
    if answer.spec == spec:
        return None
    keeps_age = not asks_for_more(spec, answer.spec)
    return Updated(
        job=job.id, update=update, changes=replaced, spec=answer.spec, keeps_age=keeps_age, notes=answer.notes
    )


async def _request_in_force(gateway: Gateway, job: Job) -> dict[str, Any]:
    """With the updates that the job has at the moment when this returns."""
    while True:
        updates, request = job.updates, await history.request_of(gateway, job)
        if REQUEST_KEY in request:
            fix = "Change the workload or its `fabric.dev/` annotations instead"
            raise Refusal(409, "is_a_workload", f"{job.id} is a Kubernetes workload. {fix}.")
        if updates == job.updates:
            return request


async def _extension(gateway: Gateway, job: Job, timeout_ms: int) -> Extended | None:
    run, had_ms = job.run, job.spec.timeout_ms
    if timeout_ms == had_ms:
        return None
    if timeout_ms < had_ms:
        detail = f"{job.id} has started, so its timeout of {format_duration(had_ms)} can only grow."
        raise Refusal(409, "not_waiting", f"{detail} Give the whole timeout, and not what is to be added.")
    if run.stop or (run.started_ms and run.started_ms + had_ms <= gateway.now_ms()):
        raise Refusal(409, "not_waiting", f"The run of {job.id} is being stopped already.")
    for entry in (await history.of_job(gateway, job)).entries:
        is_of_run = isinstance(entry.event, RunEvent) and entry.event.run == run.number
        if is_of_run and entry.service == "executor" and entry.rules < SINCE_RULES:
            raise _cannot_extend(job, "it was started by release 0.1.0, and cannot learn of a new timeout")
    if not await gateway.liveness.is_up("executor"):
        raise unavailable("service_down", "The executor is down, so no run can learn of a new timeout.")
    answer = await gateway.advice.extension(job.id, timeout_ms)
    if answer.unavailable:
        raise unavailable("service_down", f"The timeout of {job.id} stays as it was: {answer.unavailable}.")
    if answer.objection:
        raise _cannot_extend(job, answer.objection)
    return Extended(job=job.id, run=run.number, timeout_ms=timeout_ms, by_ms=timeout_ms - had_ms)


def _cannot_extend(job: Job, why: str) -> Refusal:
    return Refusal(409, "cannot_extend", f"The timeout of {job.id} stays as it was: {why}.")


def _not_waiting(job: Job) -> Refusal:
    if job.stage is Stage.PLACED:
        detail = "has started, so only its timeout can change. For the rest, cancel it and rerun it"
    elif job.outcome or job.is_in_doubt:
        detail = f"is over. `fabctl rerun {job.id}` takes the same changes"
    elif job.stage is Stage.CHECKING:
        detail = "has not been accepted yet. Ask again once it has"
    else:
        detail = "is being placed. Hold it first, or ask again once it runs"
    return Refusal(409, "not_waiting", f"{job.id} {detail}.")
