"""Waiting for a job or a sweep to end."""

import math
import time
from typing import Any

from fabric_jobs.client.calls import Call
from fabric_schemas.api.jobs import JobView, SweepView


def until_ended(name: str, poll_s: float, timeout_s: float | None) -> Call[Any]:
    """`name` is a step of a path. The call raises TimeoutError once the time is up."""
    deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)

    def poll(kind: type[JobView | SweepView]) -> Call[Any]:
        wait_s = max(0, min(poll_s, deadline - time.monotonic()))
        path, sweep = ("jobs", {"is_a_sweep": poll(SweepView)}) if kind is JobView else ("sweeps", {})
        return Call(
            "GET", f"/v1/{path}/{name}", kind, {"wait": wait_s}, takes_s=wait_s, then=again, if_refused=sweep
        )

    def again(view: JobView | SweepView) -> Call[Any] | None:
        if not view.phase.is_final and time.monotonic() >= deadline:
            raise TimeoutError(f"{view.id} is still {view.phase} after {timeout_s:g} s, and goes on.")
        return None if view.phase.is_final else poll(type(view))

    return poll(JobView)
