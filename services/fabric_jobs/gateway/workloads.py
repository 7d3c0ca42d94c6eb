"""Submits, cancels and explains the jobs of Kubernetes workloads, on the executor's word."""

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.explaining import why_now
from fabric_jobs.gateway.submitting import new_id
from fabric_schemas.api.access import Caller
from fabric_schemas.events.jobs import CancelRequested, Submitted
from fabric_schemas.workload import ACTOR, REQUEST_KEY, Adoption, WorkloadAnswer, WorkloadQuestion


async def answer_for_workload(gateway: Gateway, question: WorkloadQuestion) -> WorkloadAnswer:
    team = question.team
    # The answer is shown in the team's namespace, so it holds only what the team may read.
    caller = Caller(name=ACTOR, submits_to=(team,), reads=(team,))
    job_id = new_id(team, f"workload\0{question.key}")
    try:
        if not await gateway.view.locate([job_id]):
            await gateway.catch_up()
            if question.submit and not await gateway.view.locate([job_id]):
                await _submit(gateway, job_id, team, question.submit, caller)
        for job in await gateway.view.jobs([job_id]):
            if question.cancel and not (job.cancel_requested or job.phase.is_final):
                await gateway.record(CancelRequested(job=job_id), caller)
            return WorkloadAnswer(why=await why_now(gateway, job, caller))
    except Refusal as refusal:
        return WorkloadAnswer(refusal=refusal.details.detail)
    return WorkloadAnswer()


async def _submit(gateway: Gateway, job_id: str, team: str, adoption: Adoption, caller: Caller) -> None:
    gateway.spend(team)
    gateway.caps.reserve(team, {job_id})
    request = {REQUEST_KEY: adoption.model_dump(mode="json", exclude_defaults=True)}
    event = Submitted(job=job_id, team=team, name=adoption.workload.name, request=request, by_tenant=True)
    await gateway.record(event, caller)
