"""Rebuilding a job's trace."""

import asyncio

from fastapi import APIRouter

from fabric_jobs.gateway.access import require_read
from fabric_jobs.gateway.deps import Anyone, Live, NamedJob
from fabric_jobs.gateway.errors import Refusal, unavailable
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.traces import spans
from fabric_schemas import tracing
from fabric_schemas.api.traces import RebuiltTrace

router = APIRouter(prefix="/v1/jobs/{job}", tags=["traces"])


@router.post("/trace")
async def rebuild_trace(job: NamedJob, gateway: Live, caller: Anyone) -> RebuiltTrace:
    """Make the trace again from the log, and send it to the collector."""
    require_read(caller, job.team, "trace")
    made = list(spans.whole_trace(job, gateway.now_ms()))
    for run in job.runs:
        if run.stop and run.stop.displaced_by:
            winners = await gateway.view.jobs([run.stop.displaced_by])
            made += [spans.preemption(job, run, winner)[0] for winner in winners]
    await asyncio.to_thread(_send, made)
    return RebuiltTrace(trace_id=tracing.trace_id(job.id, job.caller_traceparent), spans=len(made))


def _send(made: list[spans.Span]) -> None:
    from fabric_jobs.traces.export import Exporter, ExportError, by_service  # slow to load, and seldom needed

    try:
        exporter = Exporter.from_environment()
        if exporter is None:
            raise StartError("The gateway has no collector: set OTEL_EXPORTER_OTLP_ENDPOINT for it")
        exporter.send(by_service(made))
    except StartError as error:
        raise Refusal(409, "no_collector", f"{error}.") from None
    except ExportError as error:
        raise unavailable("collector_down", f"Nothing was rebuilt: {error}.") from None
