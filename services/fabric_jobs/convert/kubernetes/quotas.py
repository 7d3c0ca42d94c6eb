"""Kueue's quotas, which are by flavor and resource, as Fabric's, which are by resource and GPU model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fabric_jobs.convert.draft import Draft
from fabric_jobs.convert.fields import Field
from fabric_jobs.convert.kubernetes.objects import quantity
from fabric_jobs.convert.rendering import size, units
from fabric_schemas.accelerators import built_in_vendors

Key = tuple[str, str]
"""A flavor, and one of `gpu`, `cpu` and `memory`."""
Amounts = Mapping[Key, float]
"""Thousandths of a GPU or of a core, or bytes. Infinite where there is no bound."""

# Kueue wants a quota for every resource that pods request, so operators write a huge one.
_BOUNDLESS = 2**53


@dataclass
class Quotas:
    """Of a ClusterQueue, or of a cohort itself."""

    nominal: Counter[Key] = field(default_factory=Counter)
    borrowing_limit: Counter[Key] = field(default_factory=Counter)


def read_quotas(spec: Field, draft: Draft) -> Quotas:
    quotas = Quotas()
    for group in spec["resourceGroups"].elements():
        group.skip("coveredResources")
        for flavor in group["flavors"].elements():
            flavor_name = flavor["name"].text()
            for entry in flavor["resources"].elements():
                name = entry["name"].text()
                if (resource := _resource(name)) is None:
                    entry.leave_out(draft, f"quotas are of whole GPUs, cores and memory, and not of {name}")
                    continue
                key, milli = (flavor_name, resource), resource != "memory"
                if (nominal := quantity(entry["nominalQuota"], milli=milli) or 0) >= _BOUNDLESS:
                    draft.differs(entry.place, f"so much {name} is taken to mean that there is no quota")
                quotas.nominal[key] += nominal
                if (limit := quantity(entry["borrowingLimit"], milli=milli)) is not None:
                    quotas.borrowing_limit[key] += limit
    return quotas


def _resource(name: str) -> str | None:
    if any(name == vendor.resource for vendor in built_in_vendors().values()):
        return "gpu"
    return name if name in ("cpu", "memory") else None


def as_quota(amounts: Amounts, models: Mapping[str, str]) -> dict[str, Any]:
    """Summed over flavors, and over those of each model. `models` is by flavor."""
    totals: dict[str, float] = {}
    by_model: dict[str, float] = {}
    for (flavor, resource), amount in amounts.items():
        totals[resource] = totals.get(resource, 0) + amount
        if resource == "gpu" and flavor in models:
            by_model[models[flavor]] = by_model.get(models[flavor], 0) + amount
    bounded = {resource: int(amount) for resource, amount in totals.items() if amount < _BOUNDLESS}
    quota: dict[str, Any] = {
        resource: size(amount) or 0 if resource == "memory" else units(amount)
        for resource, amount in bounded.items()
    }
    if of_models := {model: units(int(milli)) for model, milli in by_model.items() if milli < _BOUNDLESS}:
        quota["models"] = of_models
    return quota
