"""What a later release might change, well or carelessly, as edits to a copy of the source."""

_JOBS, _TABLE = "fabric_schemas/events/jobs.py", "fabric_schemas/events/table.py"
_LIFECYCLE, _RULEBOOKS = "fabric_schemas/lifecycle.py", "fabric_jobs/state/rulebooks"

NEW_CANCELLING_EVENT = {
    _JOBS: [
        (
            "class Held(JobEvent):",
            'class Dropped(JobEvent):\n    kind = "job.dropped"\n    writers = ("gateway",)\n\n\n'
            "class Held(JobEvent):",
        )
    ],
    _TABLE: [("    jobs.Held,\n", "    jobs.Held,\n    jobs.Dropped,\n")],
    _LIFECYCLE: [("    jobs.Held: T", "    jobs.Dropped: Transition(_UNPLACED, _cancel),\n    jobs.Held: T")],
    f"{_RULEBOOKS}/v1.py": [("jobs.Held, ", "jobs.Held, jobs.Dropped, ")],
    "fabric_jobs/gateway/routes/actions.py": [
        ("import CancelRequested,", "import Dropped as CancelRequested,")
    ],
}

CARELESS_RULES = {
    _LIFECYCLE: [
        ("MAX_LOST_RUNS = 20", "MAX_LOST_RUNS = 21"),
        (
            "    stop = job.run.stop\n",
            "    stop = job.run.stop\n    if event.exit_code == 75:\n        return Fate(None)\n",
        ),
    ],
    "fabric_jobs/capacity/node_state.py": [
        ("node.memory_bytes - taken.memory_bytes", "node.memory_bytes - taken.memory_bytes - 2**20")
    ],
}
"""Exit code 75 gets a free retry and each node keeps back 1 MiB, with no new version of the rules."""

NEXT_RULES = {
    f"{_RULEBOOKS}/versions.py": [
        (
            "NEWEST_RULES = max(_RULEBOOKS)",
            """from dataclasses import replace
from fabric_schemas.lifecycle import Fate

def _fate(state, job, event, now_ms):
    is_free = event.exit_code == 75 and event.run == 1
    return Fate(None) if is_free else v2.RULEBOOK.fate(state, job, event, now_ms)

_RULEBOOKS[3] = replace(v2.RULEBOOK, fate=_fate)
NEWEST_RULES = 3""",
        )
    ]
}
"""The same free retry, as version 3."""

NEW_VALUES = {
    "fabric_schemas/events/runs.py": [('"stopped", "lost"]', '"stopped", "lost", "evicted"]')],
    "fabric_jobs/executor/reconciler.py": [
        (
            "_blaming_lost_node(await self._exit_of(assignment), assignment.lost_node)",
            'replace(how, ending="evicted") if (how := await self._exit_of(assignment)) '
            "and assignment.run.number == 1 else how",
        )
    ],
    "fabric_schemas/config/cloud.py": [
        ("Provider = Annotated[Literal[", 'Provider = Annotated[Literal["nimbus", ')
    ],
}
