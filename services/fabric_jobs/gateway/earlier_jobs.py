"""Spelling out the earlier jobs that a request names."""

from collections.abc import Mapping, Sequence

from fabric_jobs.gateway.access import require_read
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.groups import LatestAttempts
from fabric_schemas.api.access import Caller
from fabric_schemas.files.job import MAX_EARLIER_JOBS, JobFile, earlier_jobs_in
from fabric_schemas.files.pipeline import Pipeline

_MOST_PAIRS = 256_000
"""Each job of a sweep records every job that it follows."""


def names_earlier_jobs(request: JobFile | Pipeline) -> bool:
    return isinstance(request, Pipeline) or bool(request.resume or request.earlier)


async def with_whole_ids(
    gateway: Gateway, job: JobFile, caller: Caller, steps: Mapping[str, Sequence[str]]
) -> JobFile:
    """A sweep stands for its jobs, and a job for its latest attempt. `steps` has each step's jobs."""
    if not names_earlier_jobs(job):
        return job
    if job.resume or any(name not in steps for name in job.earlier):
        await gateway.catch_up()
    attempts, fed_by = LatestAttempts(gateway), earlier_jobs_in({"inputs": job.inputs})
    meant: dict[str, Sequence[str]] = {}
    for name in job.earlier:
        if name in steps:
            meant[name] = steps[name]
            is_sweep = not steps[name][0].endswith(f"-{name}")
        else:
            whole = (
                (await gateway.job(name)).id if name in fed_by else await gateway.view.resolve(name) or name
            )
            found, is_sweep = await attempts.of(whole), False
            if name in fed_by:
                require_read(caller, found[0].team, "results")
            # Preflight rejects an id that is unknown, along with whatever else is wrong.
            meant[name] = [each.id for each in found] or [whole]
        if is_sweep and name in fed_by:
            fix = f"With `after: {name}`, its outputs are in FABRIC_INPUT_DIR/{name}/0, {name}/1 and so on."
            raise Refusal(409, "is_a_sweep", f"Step {name} is a sweep, and an input names one job. {fix}")
    resume = job.resume and (await gateway.view.resolve(job.resume) or job.resume)
    job = job.following(meant).model_copy(update={"resume": resume})
    _require_few(job)
    return job


def _require_few(job: JobFile) -> None:
    most = min(MAX_EARLIER_JOBS, _MOST_PAIRS // job.sweep_size)
    if len(job.after) > most:
        cause = f"`after` stands for {len(job.after):,} jobs, and here the limit is {most:,}"
        raise Refusal(422, "invalid", f"{cause}. Let one job follow them, and name that one.")
