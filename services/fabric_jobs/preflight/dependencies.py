"""The earlier jobs that a job comes after, resumes or reruns."""

import asyncio
from functools import partial
from typing import NamedTuple

from fabric_jobs.preflight import drafting, retention
from fabric_jobs.preflight.case import Case
from fabric_jobs.preflight.earlier import ended_job
from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.preflight.resuming import kept_checkpoint
from fabric_schemas.events.jobs import Outcome
from fabric_schemas.records import Stage
from fabric_schemas.spec import JobSpec

_POLL_S = 0.05


class Earlier(NamedTuple):
    spec: JobSpec | None
    outcome: Outcome | None


async def find(case: Case, job: str, *, may_lack_spec: bool = False) -> Earlier | None:
    """It waits for one that is still being checked."""

    async def lookup() -> Earlier:
        # Only an earlier job will do, which also rules out a cycle.
        before = case.request.sequence or case.state.sequence + 1
        while (live := case.state.jobs.get(job)) and live.team == case.team and live.sequence < before:
            if live.accepted:
                return Earlier(live.accepted, None)
            if live.stage is not Stage.CHECKING:
                break
            await asyncio.sleep(_POLL_S)
        ended = await ended_job(case.tools.service, case.team, job)
        if ended and (ended.spec or may_lack_spec):
            return Earlier(ended.spec, ended.outcome)
        raise Refused(f"team {case.team} has no earlier job with this id that was accepted")

    return await case.look_up("bad_dependency", f"job {job}", lookup, key=(case.request.job, may_lack_spec))


async def follow(case: Case, job: str, input_name: str) -> None:
    """Turn the outputs of a job that this one comes after into its inputs."""
    named = {
        name: found[1]
        for name, location in case.file.inputs.items()
        if (found := drafting.earlier_job(location)) and found[0] == job
    }
    earlier = await find(case, job, may_lack_spec=case.spec.may_follow_failure and not named)
    if earlier is None:
        return
    outcome, spec = earlier.outcome or case.state.outcome(job), earlier.spec
    if outcome not in (None, "succeeded") and not case.spec.may_follow_failure:
        case.refuse(
            "bad_dependency",
            f"job {job} has ended as {outcome}, so a job that comes after it can never start",
        )
    elif outcome not in (None, "succeeded") and not case.state.outcome(job):
        case.amend(when="any")  # the failure has come, and admission would not remember it
    if spec is None or spec.workload:
        if spec and named:
            case.refuse(
                "bad_dependency", f"job {job} is {spec.workload}, which has no outputs: name it in `after`"
            )
        return
    if outcome == "succeeded" and case.config.retention.results_ms is not None:
        check = partial(retention.check_results_kept, case.tools.store, spec.outputs)
        lookup = partial(case.tools.lookups.in_thread, case.team, case.tools.store, check)
        await case.look_up("bad_dependency", f"the results of job {job}", lookup)
    # An input that the job names itself keeps that name, so the earlier job's id stands in.
    is_taken = input_name.partition("/")[0] in case.file.inputs
    parts = named or {job if is_taken else input_name: ""}
    case.amend(
        inputs={name: f"{spec.outputs}/outputs/{part}" for name, part in parts.items()}
        | {name: location for name, location in case.spec.inputs.items() if name not in named}
    )


async def check_checkpoint(case: Case, job: str) -> None:
    lookup = partial(kept_checkpoint, case.tools.service, case.team, job)
    await case.look_up("no_checkpoint", f"the checkpoint of job {job}", lookup)
