"""A waiting job's checks, made again for a change to it. What it runs stays as it was fixed."""

from dataclasses import replace
from typing import Any

from fabric_jobs.preflight.case import Findings, Request, Tools
from fabric_jobs.preflight.drafting import earlier_job
from fabric_jobs.preflight.examination import examine
from fabric_jobs.preflight.lookups import Asker
from fabric_schemas.problems import Problem, UpdateQuestion
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec

_DECIDED_AGAIN = ("claim", "roles", "pools", "topology", "timeout_ms", "preemptible")
_SETTLED = ("deadline", "resume", "notify", "after", "when")
"""Keys that bear on nothing that is decided again, and might no longer pass."""


async def examine_update(tools: Tools, question: UpdateQuestion, asker: Asker) -> Findings:
    await tools.service.folded(question.sequence)
    job = tools.service.state.jobs.get(question.job)
    if job is None or job.accepted is None:
        return Findings([Problem(code="not_waiting", message=f"job {question.job} no longer waits")])
    spec, file = job.spec, _to_examine(job, question.request, question.changes)
    # As a rerun of itself, it has its own source and image.
    request = Request(job.id, job.team, file, None, job.id, job.by_tenant, submitter=job.submitter)
    found = await examine(tools, request, asker)
    if found.spec is None:
        return found
    fields = (*_DECIDED_AGAIN, "deadline_ms") if "deadline" in question.changes else _DECIDED_AGAIN
    return replace(found, spec=spec.model_copy(update={name: getattr(found.spec, name) for name in fields}))


def _to_examine(job: Job, request: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """What is not changed stays as it is, though the defaults have moved or the deadline has passed."""
    spec = job.spec
    fixed = {"timeout": f"{spec.timeout_ms}ms", "preemptible": spec.preemptible, "priority": job.priority}
    file: dict[str, Any] = request | fixed | dict.fromkeys(_SETTLED) | changes
    file["inputs"] = {name: at for name, at in request.get("inputs", {}).items() if not earlier_job(at)}
    if not spec.roles:
        resources = file.get("resources") or {}
        file["resources"] = _shares_kept(spec, request.get("resources", {}), resources) | resources
    return {key: value for key, value in file.items() if value is not None}


def _shares_kept(spec: JobSpec, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The cores and memory that it has by default, unless it wants other GPUs, whose share those are."""
    shares = {"cpu": f"{spec.claim.cpu_milli}m", "memory": f"{spec.claim.memory_bytes}B"}
    return {
        name: each for name, each in shares.items() if name not in old and old.get("gpu") == new.get("gpu")
    }
