"""From an assignment to the supervisor's order, and from the supervisor's ending to an exit."""

import math
from dataclasses import replace
from pathlib import Path

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.endings import failure_of
from fabric_jobs.executor.environment import Rendezvous, RunFolders, expanded_environment, run_environment
from fabric_jobs.executor.local.protocol import Entry, LocalOrder
from fabric_jobs.executor.local.workspace import ReplicaFolders, RunName, Workspace, make_shortcut
from fabric_jobs.executor.process.order import ReplicaOrder, exit_code, is_success
from fabric_schemas.claim import Claim
from fabric_schemas.reasons.executor import FolderDeleted, RunLost
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import MIB

DELETED = Exit("failed", FolderDeleted(), left_nothing=True)
"""Not lost: a job that does this to itself would be run again and again."""


def order_for(
    assignment: Assignment,
    workspace: Workspace,
    attempt: Path,
    inherited: dict[str, str],
    rendezvous: Rendezvous,
) -> LocalOrder:
    job, spec, shortcut = assignment.job, assignment.spec, make_shortcut(attempt)
    shared = str(workspace.checkpoints.of(job)), str(workspace.caches / job.team)
    limits = _limits(spec)

    def replica_order(replica: int) -> ReplicaOrder:
        at, short = ReplicaFolders.of(attempt, replica), ReplicaFolders.of(shortcut, replica)
        folders = RunFolders(str(at.inputs), str(at.outputs), str(at.scratch), *shared)
        env = inherited | {"HOME": str(short.home), "TMPDIR": str(short.scratch)}
        env |= run_environment(assignment, replica, folders, rendezvous) | _gpu_variables(assignment, replica)
        return {
            "folder": str(at.root),
            "own": str(short.own),
            "home": str(at.home),
            "working_dir": str(at.work / (spec.workdir or "")),
            "log": str(at.log),
            "env": env,
            "expanded_env": expanded_environment(spec),
        }

    return {
        "claim": str(workspace.claim(RunName.of(job, assignment.run))),
        "shortcut": str(shortcut),
        "setup": list(spec.setup),
        "entrypoint": [],  # the image is not used here
        "command": list(spec.command),
        "expand": spec.expand,
        "replicas": [replica_order(replica) for replica in range(spec.size)],
        "cache": shared[1],
        "timeout_ms": spec.timeout_ms,
        "grace_ms": assignment.grace_ms,
        "memory_bytes": limits.memory_bytes,
        "scratch_bytes": limits.scratch_bytes,
    }


def _limits(spec: JobSpec) -> Claim:
    """The supervisor has one limit for all replicas, whatever their roles."""
    return Claim(
        memory_bytes=max(claim.memory_bytes for claim in spec.claims),
        scratch_bytes=max(claim.scratch_bytes for claim in spec.claims),
    )


def gpu_ids(assignment: Assignment, replica: int) -> list[str]:
    """A real card by its UUID, since CUDA and the driver may number cards differently; else by index."""
    node, slot = assignment.nodes[replica], assignment.run.slots[replica]
    if node is None or node.stand_in:
        return [str(index) for index in slot.devices]
    cards = [node.gpus[index] for index in slot.devices if index < len(node.gpus)]
    if slot.mig_position is not None:
        return [each.uuid or "" for card in cards for each in card.mig_instances[slot.mig_position :][:1]]
    return [card.uuid or "" for card in cards]


def _gpu_variables(assignment: Assignment, replica: int) -> dict[str, str]:
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids(assignment, replica))}
    if limit_bytes := assignment.run.slots[replica].gpu_limit_bytes:
        variables["NVIDIA_GPU_MEMORY_LIMIT"] = str(math.ceil(limit_bytes / MIB))
    return variables


def exit_of(assignment: Assignment, entry: Entry) -> Exit:
    spec, ending, at_ms = assignment.spec, entry["ending"], entry["at_ms"]
    code = exit_code(ending["status"]) if "status" in ending else None
    if is_success(ending):
        return Exit("completed", exit_code=0, at_ms=at_ms)
    if ending["cause"] == "stopped":
        return Exit("stopped", exit_code=code, at_ms=at_ms)
    if ending["cause"] == "deleted":
        return replace(DELETED, at_ms=at_ms)
    if ending["cause"] == "abandoned":
        return Exit("lost", RunLost(detail=ending.get("detail", "")), at_ms=at_ms)
    replica = ending.get("replica") if spec.size > 1 else None
    bad_nodes = () if replica is None else (assignment.run.slots[replica].node,)
    reason = failure_of(ending, spec.model_copy(update={"claim": _limits(spec)}), replica)
    return Exit("failed", reason, code, bad_nodes, at_ms=at_ms)
