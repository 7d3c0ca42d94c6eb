"""From what a pod shows to how its run ends, and whose fault that is."""

import re
import signal
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from fabric_jobs.executor.backend import Exit
from fabric_jobs.executor.endings import failure_of
from fabric_jobs.executor.kubernetes.names import VERDICT_ANNOTATION, RunId
from fabric_jobs.executor.kubernetes.pod.layout import (
    APPLICATION,
    COLLECT,
    PREPARE,
    PULL,
    STORE_IS_DOWN,
    TOOLS,
)
from fabric_jobs.executor.kubernetes.status import PodStatus, Step, clipped
from fabric_jobs.executor.process.order import Cause, Ending, exit_code, is_success
from fabric_jobs.kube import Object
from fabric_schemas.config.kubernetes import Deadlines
from fabric_schemas.events.runs import Exited
from fabric_schemas.reasons import Reason, executor, kubernetes
from fabric_schemas.spec import JobSpec

# The kubelet's words when a pod is over a limit of its own, as opposed to a node that runs short.
_OVER_ITS_SCRATCH = re.compile(r'EmptyDir volume "scratch" exceeds|ephemeral.* storage (usage exceeds|limit)')
_ENDING = TypeAdapter(Ending)
# A pod may outlive the executor that made it.
_CAUSES_OF_0_1_0: dict[str, Cause] = {"stopped": "stopped", "timeout": "timeout"}


def lost(reason: Reason, *bad_nodes: str) -> Exit:
    return Exit("lost", reason, bad_nodes=bad_nodes)


def trouble(status: PodStatus, spec: JobSpec, replica: int) -> Exit | None:
    """What has gone wrong with a replica that Fabric has not stopped, if anything."""
    ended, node = status.ended(APPLICATION), status.node
    which = replica if spec.size > 1 else None
    if spec.roles:
        spec = spec.model_copy(update={"claim": spec.claim_of(replica)})
    if has_succeeded(status):
        return None
    if detail := status.disruption:
        if _OVER_ITS_SCRATCH.search(detail):
            return Exit("failed", executor.OutOfScratch(limit_bytes=spec.claim.scratch_bytes, replica=which))
        return lost(kubernetes.PodEvicted(node=node, detail=detail), node)
    ended_unasked = ended and _ending(ended)["cause"] != "stopped"
    if status.is_deleted and not ended_unasked:
        return lost(kubernetes.PodDeleted(node=node, pod=status.pod["metadata"]["name"]))
    if ended and (reason := _application_failure(ended, spec, which)):
        # The kubelet says that it has evicted a pod only once all of its containers have ended.
        may_be_eviction = isinstance(reason, executor.Signalled) and not status.is_over
        return None if may_be_eviction else Exit("failed", reason, exit_code_of(status))
    return _helper_failure(status) if status.is_over else None


def has_succeeded(status: PodStatus) -> bool:
    """The application exited 0 unasked, and its outputs are in the store."""
    ended = status.ended(APPLICATION)
    return ended.get("exitCode") == 0 == status.ended(COLLECT).get("exitCode") and not ended.get("message")


def exit_code_of(status: PodStatus) -> int | None:
    """The command's own. The container's is never 0 for one that was told to stop."""
    ended = status.ended(APPLICATION)
    return exit_code(ending["status"]) if ended and "status" in (ending := _ending(ended)) else None


def _ending(ended: Object) -> Ending:
    """What the launcher said, or else what the container's end implies."""
    code, message = ended["exitCode"], ended.get("message", "")
    with suppress(ValidationError):
        said: Ending = _ENDING.validate_json(message)
        return said
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        return {"cause": "not_started", "detail": clipped(message)}
    if message == "not_found":
        return {"cause": "not_started", "detail": "the image has no such program"}
    status = 128 - code if code - 128 in signal.valid_signals() else code
    # TERM may come before the launcher is there to say so.
    unsaid: Cause = "stopped" if status == -signal.SIGTERM else "exit"
    return {"cause": _CAUSES_OF_0_1_0.get(message, unsaid), "status": status}


def _application_failure(ended: Object, spec: JobSpec, replica: int | None) -> Reason | None:
    ending = _ending(ended)
    if ended["exitCode"] and ended.get("reason") == "OOMKilled":
        return failure_of({"cause": "memory"}, spec, replica)
    if ending["cause"] == "stopped":
        return executor.Signalled(signal=signal.SIGTERM, replica=replica)
    return None if is_success(ending) else failure_of(ending, spec, replica)


def _helper_failure(status: PodStatus) -> Exit:
    node = status.node
    if status.ended(APPLICATION):
        detail = status.ended(COLLECT).get("message") or "the upload was cut short"
        return Exit("failed", kubernetes.OutputsNotSaved(node=node, detail=clipped(detail)), 0)
    for container in (TOOLS, PULL, PREPARE):
        ended = status.ended(container)
        if code := ended.get("exitCode"):
            detail = clipped(ended.get("message") or f"{container} ended with {ended.get('reason')} ({code})")
            if container == PREPARE:
                return Exit(
                    "lost" if code == STORE_IS_DOWN else "failed", executor.PreparationFailed(detail=detail)
                )
            reason = kubernetes.ContainerNotCreated(node=node, detail=detail)
            return Exit("failed", reason) if container == PULL else lost(reason, node)
    return lost(executor.RunLost(detail=f"its pod on {node} ended without a word"), node)


def allowed_ms(step: Step, deadlines: Deadlines) -> int | None:
    """How long a replica may take over a step before the gate."""
    return {
        Step.SCHEDULE: deadlines.schedule_ms,
        Step.PULL: deadlines.pull_ms,
        Step.PREPARE: deadlines.prepare_ms,
        Step.START: deadlines.pull_ms,
    }.get(step)


def overdue(status: PodStatus, spec: JobSpec, deadline_ms: int, *, others_got_further: bool) -> Exit:
    """The end of a start that has run out of time. It spends a retry only if the job is to blame."""
    reason = status.obstacle or kubernetes.StartTimedOut.model_validate(
        {"node": status.node, "step": status.step.name.lower(), "deadline_ms": deadline_ms}
    )
    jobs_fault = (
        status.step is Step.PREPARE
        or isinstance(reason, kubernetes.ContainerNotCreated)
        or (isinstance(reason, kubernetes.ImagePullFailed) and reason.image == spec.image)
    )
    # What works on another node is not the job's fault.
    return Exit(
        "failed" if jobs_fault and not others_got_further else "lost", reason, bad_nodes=(status.node,)
    )


def as_annotation(verdict: Exit, run: RunId) -> dict[str, str]:
    """Written on each pod before Fabric deletes it, or a new executor could not tell who did, and why."""
    return {VERDICT_ANNOTATION: Exited.model_validate(run._asdict() | vars(verdict)).model_dump_json()}


def annotated(pod: Object) -> Exit | None:
    try:
        event = Exited.model_validate_json(pod["metadata"]["annotations"][VERDICT_ANNOTATION])
    except (KeyError, ValidationError):
        return None
    return Exit(event.ending, event.reason, event.exit_code, event.bad_nodes)
