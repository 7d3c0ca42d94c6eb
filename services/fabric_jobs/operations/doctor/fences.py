"""Whether the nodes that may share a GPU are proven to enforce each slice."""

from collections.abc import Sequence

from fabric_schemas.api.fleet import FenceStatus, FenceView
from fabric_schemas.findings import Finding, or_ok, warning

_FAULTS: dict[FenceStatus, str] = {
    "not_enforced": "let a probe pass its limit",
    "inconclusive": "gave a probe no clear answer",
    "audit_failed": "lack the software for a fence",
}


def judge_fences(fences: Sequence[FenceView]) -> list[Finding]:
    real, problems = [fence for fence in fences if not fence.stand_in], []
    for status, fault in _FAULTS.items():
        if nodes := [fence.node for fence in real if fence.status == status]:
            message = f"{len(nodes)} node(s) {fault}, so a slice there takes a whole GPU"
            fix = f"`fabctl fence {nodes[0]}` says what to mend. Or turn the pool's `slices.share` off."
            problems.append(warning("fences", message, fix))
    enforcing = sum(fence.status in ("verified", "mig") for fence in real)
    summary = f"{enforcing} of {len(real)} GPU nodes enforce slices" if real else "no real GPU nodes to check"
    return or_ok(problems, "fences", summary)
