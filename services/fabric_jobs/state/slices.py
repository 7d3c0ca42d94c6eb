"""What a run that asked for a part of a GPU is told, and metered for."""

from typing import Literal

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.shape_fit import asked_milli, slice_milli
from fabric_schemas.claim import WHOLE_GPU, Claim, Slot
from fabric_schemas.reasons.placement import SliceGranted


def describe_slice(claim: Claim, node: NodeState, slot: Slot) -> SliceGranted:
    device, slices = node.node.gpus[slot.devices[0]], node.shape.slices
    rounded_milli, metered_milli = slice_milli(claim, device, slices), slot.device_milli
    fence: Literal["probed", "mig", "whole", "none"]
    if slot.mig_profile:
        fence = "mig"
    elif slot.device_milli < WHOLE_GPU:
        fence = "probed"
    elif rounded_milli == WHOLE_GPU:
        fence = "whole"
    else:
        fence = "none"
        if slices.meter_unfenced == "slice":
            metered_milli = rounded_milli
    return SliceGranted(
        node=node.name,
        fence=fence,
        asked_milli=asked_milli(claim, device),
        granted_milli=slot.device_milli,
        granted_bytes=device.memory_bytes * slot.device_milli // WHOLE_GPU,
        metered_milli=metered_milli,
        mig_profile=slot.mig_profile,
    )
