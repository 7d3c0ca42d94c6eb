"""What `fabctl check` can foresee of a job that is possible: how its slice is kept, and what it would buy."""

from collections.abc import Iterator
from typing import Literal

from fabric_jobs.capacity.fit import fit
from fabric_jobs.capacity.shape_fit import asked_milli, slice_milli
from fabric_jobs.state import State
from fabric_schemas.claim import WHOLE_GPU, Claim
from fabric_schemas.reasons.placement import SliceGranted
from fabric_schemas.spec import JobSpec

_Fence = Literal["probed", "mig", "none"]


def forecast(state: State, spec: JobSpec, pools: tuple[str, ...], now_ms: int) -> Iterator[str]:
    if spec.claim.is_slice:
        yield from _slices(state, spec.claim, pools)
    if quote := state.machines.supply.quote(spec, now_ms, pools):
        yield quote.message


def _slices(state: State, claim: Claim, pools: tuple[str, ...]) -> Iterator[str]:
    """One node speaks for all of its shape."""
    by_shape = {node.shape: node for node in state.ledger.nodes.values() if node.open}
    for node in by_shape.values():
        if node.node.pool not in pools or (slot := fit(claim, node.emptied())) is None:
            continue
        device = node.node.gpus[slot.devices[0]]
        fence: _Fence = "mig" if slot.mig_profile else "probed" if node.fenced else "none"
        discounted = fence == "none" and node.shape.slices.meter_unfenced == "slice"
        granted = SliceGranted(
            node=node.name,
            fence=fence,
            asked_milli=asked_milli(claim, device),
            granted_milli=slot.device_milli,
            granted_bytes=device.memory_bytes * slot.device_milli // WHOLE_GPU,
            metered_milli=slice_milli(claim, device, node.shape.slices) if discounted else slot.device_milli,
            mig_profile=slot.mig_profile,
        )
        yield f"on nodes like {node.name}, {granted.message}"
