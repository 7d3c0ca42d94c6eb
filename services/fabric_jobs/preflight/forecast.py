"""What `fabctl check` can foresee of a job that is possible: how its slice is kept, and what it would buy."""

from collections.abc import Iterator

from fabric_jobs.capacity.fit import fit
from fabric_jobs.state import State
from fabric_jobs.state.slices import describe_slice
from fabric_schemas.claim import Claim
from fabric_schemas.spec import JobSpec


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
        yield f"on nodes like {node.name}, {describe_slice(claim, node, slot).message}"
