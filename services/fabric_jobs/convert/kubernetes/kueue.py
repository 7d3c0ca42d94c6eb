"""Kueue's objects as an operator's file: flavors are pools, ClusterQueues teams, and cohorts departments."""

import math
from collections import Counter
from collections.abc import Iterator

from fabric_jobs.convert.draft import Draft
from fabric_jobs.convert.fields import Field
from fabric_jobs.convert.kubernetes.objects import (
    KUEUE,
    MODEL_LABELS,
    kind_of,
    level_of,
    quantity,
    taints,
    title,
)
from fabric_jobs.convert.kubernetes.quotas import Amounts, Key, Quotas, as_quota, read_quotas
from fabric_jobs.convert.rendering import units
from fabric_schemas.config.pools import HOST

_KINDS = {
    f"{KUEUE}/{kind.lower()}": kind
    for kind in (
        "ResourceFlavor",
        "ClusterQueue",
        "Cohort",
        "LocalQueue",
        "WorkloadPriorityClass",
        "Topology",
    )
}
_LONGEST_POOL_NAME = 50
_ADVICE = {
    "lendingLimit": "all of an idle guarantee is lent, to work that can be preempted",
    "queueingStrategy": "a blocked job reserves room, and others pass it if they do not delay it",
    "namespaceSelector": "a token says who may submit for a team",
    "stopPolicy": "to stop a team, give it a `limit` of 0",
    "flavorFungibility": "placement chooses the pool, and uses those with `on_demand` last",
    **dict.fromkeys(("admissionChecks", "admissionChecksStrategy"), "to buy machines, give a pool `grow`"),
}


def is_kueues(item: Field) -> bool:
    return kind_of(item) in _KINDS


def carry_queues(objects: list[Field], draft: Draft) -> None:
    named = [item.called(title(item)) for item in objects]
    ours = [item for item in named if is_kueues(item)]
    for other in (item for item in named if not is_kueues(item)):
        other.leave_out(draft, "is no part of an operator's file")
    by_kind: dict[str, dict[str, Field]] = {kind: {} for kind in _KINDS.values()}
    for item in ours:
        kind, name = _KINDS[kind_of(item)], item["metadata"]["name"].text()
        key = f"{item['metadata']['namespace'].text()}/{name}" if kind == "LocalQueue" else name
        if not name:
            item.refuse("has no `metadata.name`: give it one")
        if by_kind[kind].setdefault(key, item) is not item:
            item.refuse("is given twice: keep one")

    models = _carry_flavors(by_kind["ResourceFlavor"], draft)
    _carry_topology(by_kind["Topology"], draft)
    tree = _Tree(by_kind["ClusterQueue"], by_kind["Cohort"], models, draft)
    tree.carry()
    if missing := sorted(tree.flavors - by_kind["ResourceFlavor"].keys()):
        why = "its ResourceFlavor is not in the file, so it has no pool"
        draft.leave_out(draft.whole.about(", ".join(missing)), why)
    _carry_namespaces(list(by_kind["LocalQueue"].values()), tree.teams, draft)
    _carry_priorities(by_kind["WorkloadPriorityClass"], draft)
    for item in ours:
        item.leave_out_unread(draft, _ADVICE)


def _names(items: dict[str, Field], draft: Draft, longest: int = 63) -> dict[str, str]:
    names: dict[str, str] = {}
    for own, item in items.items():
        if (name := draft.name_for(own, item.place, longest)) in names.values():
            item.refuse(f"would be called {name}, as another is: rename one")
        names[own] = name
    return names


def _carry_flavors(flavors: dict[str, Field], draft: Draft) -> dict[str, str]:
    """Gives the GPU model of each flavor whose labels name one."""
    names, pools = _names(flavors, draft, _LONGEST_POOL_NAME), []
    models: dict[str, str] = {}
    # A node is in the first pool that selects it, so the narrowest come first.
    for own, flavor in sorted(
        flavors.items(), key=lambda pair: -len(pair[1]["spec"]["nodeLabels"].entries())
    ):
        name, spec = names[own], flavor["spec"]
        labels = {label: value.text() for label, value in spec["nodeLabels"].entries().items()}
        tolerated = taints(spec["tolerations"], draft)
        barring = [
            t for t in taints(spec["nodeTaints"], draft) if not {t, t.partition("=")[0]} & {*tolerated}
        ]
        pools.append({"name": name} | ({"taints": barring} if barring else {}))
        draft.put(("kubernetes", "pools", name, "selector"), labels, flavor.place)
        draft.put(("kubernetes", "pools", name, "tolerations"), tolerated, flavor.place)
        if not labels:
            draft.differs(
                flavor.place, f"a pool does not take just any node: label them fabric.dev/pool={name}"
            )
        if label := min(labels.keys() & MODEL_LABELS, default=None):
            models[own] = labels[label]
        spec.skip("topologyName")
    draft.put("pools", pools)
    return models


def _carry_topology(topologies: dict[str, Field], draft: Draft) -> None:
    for item in list(topologies.values())[1:]:
        item.leave_out(draft, "the fleet has one `topology`, which the first Topology became")
    for item in list(topologies.values())[:1]:
        labels = [level["nodeLabel"].text() for level in item["spec"]["levels"].elements()]
        levels = [{"name": level_of(label), "label": label} for label in reversed(labels)]
        draft.put("topology", [level for level in levels if level["name"] != HOST], item.place)


class _Tree:
    """ClusterQueues in cohorts, which may be in others."""

    def __init__(
        self, queues: dict[str, Field], cohorts: dict[str, Field], models: dict[str, str], draft: Draft
    ) -> None:
        self._queues, self._cohorts, self._models, self._draft = queues, cohorts, models, draft
        self._quotas = {name: read_quotas(item["spec"], draft) for name, item in queues.items()}
        self._shared = {name: read_quotas(item["spec"], draft) for name, item in cohorts.items()}
        self._cohort_of = {name: _either(item, "cohortName", "cohort") for name, item in queues.items()}
        self._parent_of = {name: _either(item, "parentName", "parent") for name, item in cohorts.items()}
        self.teams = _names(queues, draft)
        self.flavors = {flavor for quotas in self._quotas.values() for flavor, _ in quotas.nominal}

    def carry(self) -> None:
        used = {cohort: self._queues[queue] for queue, cohort in self._cohort_of.items() if cohort}
        departments = _names({name: self._cohorts.get(name, by) for name, by in used.items()}, self._draft)
        for cohort, department in departments.items():
            self._carry_cohort(cohort, ("departments", department))
        for unused in (item for name, item in self._cohorts.items() if name not in used):
            why = "has no ClusterQueue of its own, and departments are not nested. Its quota counts in limits"
            unused.leave_out(self._draft, why)
        for queue, team in self.teams.items():
            self._draft.content.setdefault("teams", {})[team] = {}
            self._draft.put(("teams", team, "department"), departments.get(self._cohort_of[queue]))
            self._carry_queue(queue, ("teams", team))

    def _carry_queue(self, name: str, at: tuple[str, str]) -> None:
        draft, item, quotas = self._draft, self._queues[name], self._quotas[name]
        spec, cohort = item["spec"], self._cohort_of[name]
        unlisted = math.inf if cohort else 0
        most = {key: own + quotas.borrowing_limit.get(key, unlisted) for key, own in quotas.nominal.items()}
        # Kueue gives a queue nothing of a flavor that it does not list.
        barred = {(flavor, "gpu"): 0 for flavor in self._models}
        self._put(at, item, guaranteed=+quotas.nominal, limit=barred | most if most else most)
        if not quotas.nominal:
            draft.differs(item.place, "has no quota, and here that means no limit: give the team one")
        kinds = [
            (resource, self._models.get(flavor) if resource == "gpu" else "") for flavor, resource in most
        ]
        if len(set(kinds)) < len(kinds):
            draft.differs(item.place, "its flavors' quotas are added up, and may be used in any pool")

        preemption = spec["preemption"]
        policies = [preemption[key].text() for key in ("reclaimWithinCohort", "withinClusterQueue")]
        policies.append(preemption["borrowWithinCohort"]["policy"].text())
        if set(policies) - {"", "Never"}:
            how = "only `preemptible` jobs are preempted, for a guarantee, a higher class or a fair share"
            draft.differs(preemption.place, how)
        if policies[1] not in ("", "Never") or self._is_reclaimed_from(name):
            draft.put((*at, "defaults", "preemptible"), True)
        elif cohort:
            draft.differs(item.place, "only its `preemptible` jobs borrow what others are guaranteed")
        spec.skip_usual(queueingStrategy="BestEffortFIFO", stopPolicy="None")
        spec["flavorFungibility"].skip_usual(whenCanPreempt="TryNextFlavor", whenCanBorrow="MayStopSearch")
        spec["flavorFungibility"].skip_usual(whenCanBorrow="Borrow")

    def _is_reclaimed_from(self, name: str) -> bool:
        roots = {queue: self._ancestry(cohort)[-1:] for queue, cohort in self._cohort_of.items()}
        return bool(roots[name]) and any(
            item["spec"]["preemption"]["reclaimWithinCohort"].peek() not in ("", "Never")
            for other, item in self._queues.items()
            if other != name and roots[other] == roots[name]
        )

    def _carry_cohort(self, name: str, at: tuple[str, str]) -> None:
        self._draft.content.setdefault("departments", {})[at[1]] = {}
        own, item = self._shared.get(name, Quotas()), self._cohorts.get(name)
        members = [self._quotas[queue].nominal for queue, cohort in self._cohort_of.items() if cohort == name]
        promised = sum(members, own.nominal) if +own.nominal else Counter[Key]()
        self._put(at, item, guaranteed=promised, limit=self._ceiling(name))
        if item and self._parent_of[name]:
            how = "departments are not nested: each is limited to what it could borrow, but not all together"
            self._draft.differs(item.place, how)

    def _ceiling(self, cohort: str) -> Amounts:
        """The most that a cohort could hold if all others were idle."""
        below: Counter[Key] = Counter()
        for quotas, start in self._holders():
            if cohort in self._ancestry(start):
                below.update(quotas.nominal)
        if not (parent := self._parent_of.get(cohort)):
            return below
        limits = self._shared[cohort].borrowing_limit
        return {
            key: min(most, below[key] + limits.get(key, math.inf))
            for key, most in self._ceiling(parent).items()
        }

    def _holders(self) -> Iterator[tuple[Quotas, str]]:
        yield from ((quotas, self._cohort_of[queue]) for queue, quotas in self._quotas.items())
        yield from ((quotas, cohort) for cohort, quotas in self._shared.items())

    def _ancestry(self, cohort: str) -> list[str]:
        path: list[str] = []
        while cohort:
            if cohort in path:
                self._cohorts[cohort].refuse("is its own ancestor, so Kueue disables it: change a parent")
            path.append(cohort)
            cohort = self._parent_of.get(cohort, "")
        return path

    def _put(self, at: tuple[str, str], item: Field | None, **quotas: Amounts) -> None:
        for key, amounts in quotas.items():
            self._draft.put((*at, key), as_quota(amounts, self._models), item.place if item else None)
        if item and (weight := item["spec"]["fairSharing"]["weight"]):
            milli = quantity(weight, milli=True)
            self._draft.put((*at, "weight"), units(milli or 1), weight.place)
            if not milli:
                self._draft.differs(weight.place, "the least weight is 0.001")


def _either(item: Field, key: str, key_in_v1beta1: str) -> str:
    return item["spec"][key].text() or item["spec"][key_in_v1beta1].text()


def _carry_namespaces(local_queues: list[Field], teams: dict[str, str], draft: Draft) -> None:
    namespaces: dict[str, str] = {}
    for item in local_queues:
        queue, namespace = (
            item["spec"]["clusterQueue"].text(),
            item["metadata"]["namespace"].peek() or "default",
        )
        item["spec"].skip_usual(stopPolicy="None")
        if queue not in teams:
            item.leave_out(draft, f"its ClusterQueue, {queue}, is not in the file")
        elif (first := namespaces.setdefault(teams[queue], namespace)) != namespace:
            item.leave_out(
                draft, f"a team has one namespace, so {teams[queue]} has {first} and not {namespace}"
            )
    draft.put("kubernetes.namespaces", namespaces)


def _carry_priorities(classes: dict[str, Field], draft: Draft) -> None:
    """Only their order counts. A workload without a class has the value 0."""
    values = {name: item["value"].parsed(int) or 0 for name, item in classes.items()}
    if not values:
        return
    unnamed = "unclassed" if values.get("normal", 0) else "normal"
    values.setdefault(unnamed, 0)
    order = sorted(set(values.values()))
    for name, value in sorted(values.items(), key=lambda pair: -pair[1]):
        draft.put(("policy", "classes", name, "rank"), order.index(value) - order.index(0))
    draft.put("defaults.priority", None if unnamed == "normal" else unnamed)
    for item in classes.values():
        item.skip("description")
