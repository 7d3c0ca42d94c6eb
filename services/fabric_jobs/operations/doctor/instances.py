"""Whether the running processes agree: on the versions, and on what the log says."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fabric_schemas import subjects
from fabric_schemas.api.instances import Instance
from fabric_schemas.findings import Finding, failed, ok, or_ok, warning

_TROUBLE_FIXES = {
    subjects.FACTS_STREAM: "Run `fabctl nats-config` again and reload NATS, if its users are those of 0.1.0.",
    "arbiter": "Upgrade this service.",
}


def judge_instances(instances: Sequence[Instance]) -> list[Finding]:
    if not instances:
        return []
    stuck = [
        failed(each.service, f"on {each.holder} it has stopped: {each.stuck}", "Upgrade this service.")
        for each in instances
        if each.stuck
    ]
    troubles = [
        warning(each.service, trouble, _fix_for(trouble)) for each in instances for trouble in each.troubles
    ]
    return [*stuck, *troubles, *_judge_arbiter(instances), *_judge_rules(instances), *_judge_views(instances)]


def _fix_for(trouble: str) -> str:
    fixes = (fix for word, fix in _TROUBLE_FIXES.items() if word in trouble)
    return next(fixes, "Check FABRIC_STORE, and this service's right to write there.")


def _judge_arbiter(instances: Sequence[Instance]) -> list[Finding]:
    if host := next((each for each in instances if each.hosts_arbiter), None):
        return [ok("arbiter", f"in the {host.service} on {host.holder}")]
    if not any(each.batch for each in instances):
        return []
    fix = "It moves within seconds of a restart. If this lasts, mend what is said of the services."
    return [failed("arbiter", "no process hosts it, so no event takes effect", fix)]


def _judge_rules(instances: Sequence[Instance]) -> list[Finding]:
    in_force, known = max(each.rules_in_force for each in instances), {each.rules for each in instances}
    summary = f"version {in_force} is in force"
    if len(known) > 1:
        older = ", ".join(dict.fromkeys(each.service for each in instances if each.rules < max(known)))
        fix = "Upgrade those and run `fabctl upgrade --finish`, or roll the others back."
        return [warning("rules", f"{summary}, and version {max(known)} is unknown to {older}", fix)]
    if max(known) > in_force:
        fix = "Run `fabctl upgrade --finish` once you no longer want to roll back."
        return [warning("rules", f"{summary}, and every process knows version {max(known)}", fix)]
    return [ok("rules", summary)]


def _judge_views(instances: Sequence[Instance]) -> list[Finding]:
    """Only views of the same place in the log can be compared, and of the same thing."""
    groups: dict[tuple[int, str], list[Instance]] = defaultdict(list)
    for each in instances:
        for part in each.view:
            groups[each.batch, part].append(each)
    differing: dict[str, list[str]] = defaultdict(list)
    for (_, part), group in groups.items():
        counts = Counter(each.view[part] for each in group)
        for each in group:
            if len(counts) > 1 and 2 * counts[each.view[part]] <= len(group):
                differing[f"the {each.service} on {each.holder}"].append(part)
    fix = "Its release reads the log differently. Run the others' release, and restart it."
    problems = [
        failed("views", f"{who} differs from the others on {' and '.join(parts)}", fix)
        for who, parts in differing.items()
    ]
    compared = {each.holder for group in groups.values() if len(group) > 1 for each in group}
    return or_ok(problems, "views", f"{len(compared)} of {len(instances)} processes were compared, and agree")
