"""The variables that a run sees. They are the same on every back end."""

import math
from typing import NamedTuple

from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.process.termination import WIND_DOWN
from fabric_jobs.executor.process.watchdog import HEARTBEAT_FILE, HEARTBEAT_SECONDS
from fabric_schemas import tracing
from fabric_schemas.claim import WHOLE_GPU, Claim, Slot
from fabric_schemas.files.job import param_text, param_variable
from fabric_schemas.mig import profiles_of
from fabric_schemas.node import Node
from fabric_schemas.spec import JobSpec

GPU_OVERRIDES = ("NVIDIA_VISIBLE_DEVICES", "NVIDIA_GPU_MEMORY_LIMIT", "NVIDIA_GPU_MEMORY_REQUEST")
"""They would give a container GPUs, or GPU memory, that it was not allotted."""
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", *GPU_OVERRIDES)


class RunFolders(NamedTuple):
    inputs: str
    outputs: str
    scratch: str
    checkpoint: str
    cache: str


class Rendezvous(NamedTuple):
    """Where a run's workers reach the first of them."""

    host: str
    port: int


def run_environment(
    assignment: Assignment, replica: int, folders: RunFolders, rendezvous: Rendezvous
) -> dict[str, str]:
    """Defaults, then the job's own variables, then Fabric's. Making GPUs visible is left to the back end."""
    spec, slot, node = assignment.spec, assignment.run.slots[replica], assignment.nodes[replica]
    role, claim = spec.role_of(replica), spec.claim_of(replica)
    workers, to_expand = max(1, len(slot.devices)), expanded_environment(spec)
    variables = {
        "PYTHONUNBUFFERED": "1",
        "TRACEPARENT": tracing.traceparent(assignment.job.id, assignment.job.caller_traceparent),
        # Libraries size their thread pools by the machine, of which a worker may have only a little.
        "OMP_NUM_THREADS": str(max(1, math.ceil(claim.cpu_milli / 1000) // workers)),
        **_for_torchrun(assignment, replica, workers, rendezvous),
        **(_for_a_gang(spec.size, replica, workers) if spec.size > 1 else {}),
        **{name: value for name, value in spec.env.items() if name not in to_expand},
        "FABRIC_JOB_ID": assignment.job.id,
        "FABRIC_TEAM": assignment.job.team,
        "FABRIC_RUN": str(assignment.run.number),
        "FABRIC_REPLICA": str(replica),
        "FABRIC_REPLICAS": str(spec.size),
        **({"FABRIC_ROLE": role.name} if role else {}),
        "FABRIC_NODE": slot.node,
        "FABRIC_GPUS": ",".join(map(str, slot.devices)),
        "FABRIC_INPUT_DIR": folders.inputs,
        "FABRIC_OUTPUT_DIR": folders.outputs,
        "FABRIC_SCRATCH_DIR": folders.scratch,
        "FABRIC_CHECKPOINT_DIR": folders.checkpoint,
        "FABRIC_CACHE_DIR": folders.cache,
    }
    for name, value in spec.params.items():
        variables[param_variable(name)] = param_text(value)
    if spec.stuck_after_ms:
        variables[HEARTBEAT_FILE] = f"{folders.scratch}/.fabric-heartbeat"
        variables[HEARTBEAT_SECONDS] = str(spec.stuck_after_ms / 1000).removesuffix(".0")
    if budget_bytes := gpu_budget_bytes(claim, slot, node):
        variables["FABRIC_GPU_MEMORY_BYTES"] = str(budget_bytes)
    return variables


def expanded_environment(spec: JobSpec) -> dict[str, str]:
    """The job's variables that name others. Only where it starts are those of its image and secrets known."""
    return {
        name: text
        for name, text in spec.env.items()
        if spec.expand and "$" in text and name not in GPU_VARIABLES
    }


def gpu_budget_bytes(claim: Claim, slot: Slot, node: Node | None) -> int:
    """How much of each of its cards' memory a replica may use. Zero if that is not known."""
    if slot.gpu_limit_bytes or not (node and slot.devices and slot.devices[0] < len(node.gpus)):
        return slot.gpu_limit_bytes
    card = node.gpus[slot.devices[0]]
    if slot.mig_profile:
        place = slot.mig_profile, slot.mig_position
        return next(
            (each.memory_bytes for each in profiles_of(card) if (each.profile, each.position) == place), 0
        )
    if claim.is_slice and slot.device_milli == WHOLE_GPU:
        # It has the whole card for want of a fence, and should behave as it will once there is one.
        return max(
            claim.slice_bytes, claim.gpu_memory_bytes, card.memory_bytes * claim.gpu_milli // WHOLE_GPU
        )
    return card.memory_bytes * slot.device_milli // WHOLE_GPU


def _for_torchrun(
    assignment: Assignment, replica: int, workers: int, rendezvous: Rendezvous
) -> dict[str, str]:
    """torchrun takes each of its flags from a PET_ variable, so `torchrun train.py` needs none."""
    host, port = rendezvous.host, str(rendezvous.port)
    return {
        "PET_NNODES": str(assignment.spec.size),
        "PET_NODE_RANK": str(replica),
        "PET_NPROC_PER_NODE": str(workers),
        "PET_MASTER_ADDR": host,
        "PET_MASTER_PORT": port,
        "PET_SIGNALS_TO_HANDLE": f"SIGTERM,SIGINT,SIGHUP,SIGQUIT,{WIND_DOWN.name}",
        # It would kill its workers after 30 s, whatever the grace period.
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(math.ceil(assignment.grace_ms / 1000)),
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
    }


def _for_a_gang(replicas: int, replica: int, workers: int) -> dict[str, str]:
    return {
        # For a program that is one process for each replica. A launcher replaces them for its workers.
        "WORLD_SIZE": str(replicas),
        "RANK": str(replica),
        "NODE_RANK": str(replica),
        # Lightning takes a LOCAL_RANK to mean that somebody else has started a worker for each GPU.
        **({"LOCAL_RANK": "0"} if workers == 1 else {}),
        # The default of `num_nodes` in Lightning's Trainer and in its Fabric.
        "PL_TRAINER_NUM_NODES": str(replicas),
        "LT_NUM_NODES": str(replicas),
    }
