"""The policy in words, with the numbers that are in force."""

from collections.abc import Iterator

from fabric_jobs.policy import order, queue, shares
from fabric_jobs.policy.figures import estimate_record, team_figures
from fabric_jobs.policy.preemption import EARNED_BY_WAITING, LONGER_BY
from fabric_jobs.policy.situation import Situation
from fabric_jobs.state.usage import amount_of
from fabric_schemas.api.policy import Overpromise, PolicyView, Rule
from fabric_schemas.config.policy import Policy
from fabric_schemas.reasons.admission import bare_amount, named_amount
from fabric_schemas.units import format_duration as span


def statement(situation: Situation) -> PolicyView:
    return PolicyView(
        rules=tuple(Rule(name=name, text=text) for name, text in _rules(situation.policy).items()),
        settings=situation.policy,
        teams=tuple(team_figures(situation.state, situation.entitlements, situation.now_ms)),
        shortfalls=tuple(_overpromises(situation)),
        estimates=estimate_record(situation.state.history),
    )


def _rules(policy: Policy) -> dict[str, str]:
    classes = ", ".join(
        f"{name} (rank {each.rank}"
        + (f", timeout at most {span(each.max_timeout_ms)})" if each.max_timeout_ms else ")")
        for name, each in sorted(policy.classes.items(), key=lambda item: -item[1].rank)
    )
    idle = policy.idle
    return {
        "guarantee": "A job that fits in what its team or department is guaranteed goes first, and is never "
        "preempted for another team. Idle guarantee is lent to preemptible jobs only. No limit is passed.",
        "priority": f"Then a higher class goes first: {classes}. Money buys no place.",
        "deadline": f"A job leads its class once it has {span(policy.deadline_lead_ms)} of slack or less "
        "between its timeout and its deadline.",
        "overdue": f"A job that has waited {span(policy.overdue_ms)} leads its class, and after "
        f"{span(policy.starved_ms)} every class. Age takes a team no further than its fair share, and does "
        f"not count while it has over {order.FLOOD_JOBS} jobs in that class that need more than the fleet.",
        "fair_share": "Otherwise jobs go by their turn: their arrival, "
        f"{span(policy.handicap_ms)} later for each doubling of the timeout beyond {span(queue.SHORT_MS)}, "
        f"and {span(policy.gang_head_start_ms)} earlier for a gang. A team's turns are set back "
        f"{span(shares.SETBACK_PER_DOUBLING_MS)} for each doubling of its recent use for its weight, and "
        f"{span(shares.SETBACK_FOR_EXCESS_MS)} for {shares.FULL_EXCESS:.0%} more than its fair share. Use is "
        f"forgotten with a half-life of {span(policy.half_life_ms)}, and a job with a longer timeout gets "
        "that last setback as soon as its team holds its share.",
        "reservation": f"In each pool and class, the first {policy.reservations} blocked jobs reserve the "
        "room that timeouts will free soonest.",
        "backfill": "A later job may use reserved room if its timeout ends before the room is needed.",
        "preemption": "A preemptible run is stopped for a higher class, or for a guarantee that it borrowed, "
        "and only when the whole new placement is proven. The runs that lose the least work go, after at "
        f"least {span(policy.min_run_ms)} of running and with {span(policy.grace_ms)} of grace. A job is "
        f"preempted at most {policy.max_preemptions} times, keeps its age and spends no retry.",
        "rebalance": f"After {span(policy.rebalance_ms)} of waiting, a job of a team below its fair share, "
        "now or of late, may also displace preemptible runs of its class from teams above theirs, if they "
        f"have {LONGER_BY} times its timeout left, would lose less time than it has waited, and have run for "
        f"{EARNED_BY_WAITING:.0%} of their own wait."
        if policy.rebalance_ms is not None
        else "Fair share preempts nothing.",
        "overflow": "On-demand pools take what the others cannot, from teams that are allowed them.",
        "idle": f"A run whose GPUs are measured idle is warned after {span(idle.warn_ms)} and stopped after "
        f"{span(idle.stop_ms)}."
        if idle
        else "No run is stopped for idle GPUs.",
    }


def _overpromises(situation: Situation) -> Iterator[Overpromise]:
    for resource in situation.entitlements.promised_resources:
        promised = situation.entitlements.promised_to_others(None, resource)
        present = amount_of(situation.fleet.capacity, resource)
        if promised > present:
            message = (
                f"the guarantees add up to {named_amount(resource, promised)}, and the nodes that are up "
                f"have {bare_amount(resource, present)}: guaranteed work may wait until nodes return"
            )
            yield Overpromise(resource=resource, promised=promised, present=present, message=message)
