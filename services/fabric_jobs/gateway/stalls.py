"""For the doctor: the jobs and nodes that wait for an operator."""

from collections import defaultdict

from fabric_jobs.gateway.node_health import quarantine_view
from fabric_jobs.state.fold import State
from fabric_schemas.findings import Finding, or_ok, warning
from fabric_schemas.reasons.guide import guide
from fabric_schemas.records import Job


def judge_waits(state: State) -> list[Finding]:
    operators = {code: entry.remedy for code, entry in guide().items() if entry.move == "operator"}
    by_code: dict[str, list[Job]] = defaultdict(list)
    for job in state.jobs.values():
        if job.reason and job.reason.code in operators:
            by_code[job.reason.code].append(job)
    problems = []
    for code, jobs in by_code.items():
        first = min(jobs, key=lambda job: job.since_ms)
        assert first.reason
        message = f"{len(jobs):,} job(s) wait with {code}, and {first.id} the longest: {first.reason.message}"
        problems.append(warning("waits", message, operators[code]))
    return or_ok(problems, "waits", "no job waits for an operator")


def judge_quarantines(state: State) -> list[Finding]:
    nodes = [
        name for name, each in state.health.by_node.items() if each.is_blamed and name in state.ledger.nodes
    ]
    if not nodes:
        return []
    view = quarantine_view(state, nodes[0])
    assert view
    message = f"{len(nodes)} node(s) are in quarantine, such as {nodes[0]}: {view.message}"
    return [warning("nodes", message, f"`fabctl nodes {nodes[0]}` has the evidence. Repair the node.")]
