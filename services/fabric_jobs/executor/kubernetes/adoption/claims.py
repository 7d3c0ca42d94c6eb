"""From a pod's spec to its claim. What placement could not honour is an objection, never dropped."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fabric_jobs.executor.kubernetes.outside import pod_total
from fabric_jobs.kube import Object
from fabric_schemas.accelerators import Vendor
from fabric_schemas.claim import WHOLE_GPU, Claim
from fabric_schemas.extended import is_extended

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_HOST = "kubernetes.io/hostname"


def claim_of(spec: Object, vendors: Mapping[str, Vendor]) -> Claim:
    asked = requests_of(spec)
    gpus: Object = {}
    for name, vendor, resource in _gpu_resources(asked, vendors):
        count, profile = asked.pop(resource), _profile(vendor, resource)
        gpus = {"mig_profile": profile} if profile else {"gpu_milli": count * WHOLE_GPU, "gpu_vendor": name}
    labels = dict(spec.get("nodeSelector") or {})
    labels |= {rule["key"]: rule["values"][0] for rule in _node_rules(spec) if _is_equality(rule)}
    return Claim(
        cpu_milli=asked["cpu"],
        memory_bytes=asked["memory"],
        scratch_bytes=asked["ephemeral-storage"],
        extended=tuple(sorted((name, amount) for name, amount in asked.items() if is_extended(name))),
        node_labels=tuple(sorted(labels.items())),
        tolerations=tuple(sorted(set(_tolerations(spec)))),
        **gpus,
    )


def requests_of(spec: Object) -> Counter[str]:
    """A limit stands for a request that is left out. The API server fills that in for pods only."""

    def filled(container: Object) -> Object:
        given = container.get("resources") or {}
        asked = (given.get("limits") or {}) | (given.get("requests") or {})
        return container | {"resources": {"requests": {name: str(each) for name, each in asked.items()}}}

    lists = {key: [filled(each) for each in spec.get(key) or ()] for key in ("containers", "initContainers")}
    return pod_total(spec | lists)


def is_one_per_node(spec: Object) -> bool:
    return any(term.get("topologyKey") == _HOST for term in _required(spec, "podAntiAffinity") or ())


def objections_to(spec: Object, vendors: Mapping[str, Vendor]) -> Iterator[str]:
    if spec.get("nodeName"):
        yield "it names its own node: remove nodeName"
    if spec.get("resourceClaims"):
        yield "Fabric cannot place DRA claims that others write: ask for GPUs under resources.limits"
    asked = requests_of(spec)
    found = list(_gpu_resources(asked, vendors))
    if len(found) > 1:
        yield f"it asks for {' and '.join(each[2] for each in found)}: ask for one kind of GPU"
    for _, vendor, resource in found:
        if resource != vendor.resource and (asked[resource] > 1 or not _profile(vendor, resource)):
            yield f"Fabric cannot place {asked[resource]} {resource}: ask for whole GPUs, or one MIG instance"
    terms = node_terms(spec)
    is_plain = len(terms) <= 1 and not any(term.get("matchFields") for term in terms)
    if not (is_plain and all(map(_is_equality, _node_rules(spec)))):
        yield "Fabric places by labels with one value each: write its node affinity so, or as preferred"
    between_pods = (
        *(_required(spec, "podAffinity") or ()),
        *(term for term in _required(spec, "podAntiAffinity") or () if term.get("topologyKey") != _HOST),
        *(
            rule
            for rule in spec.get("topologySpreadConstraints") or ()
            if rule.get("whenUnsatisfiable") == "DoNotSchedule"
        ),
    )
    if between_pods:
        yield "Fabric cannot place by rules between pods: make them preferred, or use fabric.dev/within"


def node_terms(spec: Object) -> list[Object]:
    """The alternatives of its required node affinity."""
    return list((_required(spec, "nodeAffinity") or {}).get("nodeSelectorTerms") or ())


def _required(spec: Object, kind: str) -> Any:
    return ((spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED)


def _node_rules(spec: Object) -> list[Object]:
    return [rule for term in node_terms(spec) for rule in term.get("matchExpressions") or ()]


def _is_equality(rule: Object) -> bool:
    return rule["operator"] == "In" and len(rule.get("values") or ()) == 1


def _gpu_resources(asked: Counter[str], vendors: Mapping[str, Vendor]) -> Iterator[tuple[str, Vendor, str]]:
    for resource in sorted(asked):
        yield from ((name, each, resource) for name, each in vendors.items() if each.counts_gpus(resource))


def _profile(vendor: Vendor, resource: str) -> str | None:
    before, has_profile, after = (vendor.partition_resource or "").partition("{profile}")
    if not has_profile or not resource.startswith(before) or resource.endswith(".shared"):
        return None
    return resource.removeprefix(before).removesuffix(after).replace(".me", "+me")


def _tolerations(spec: Object) -> Iterator[str]:
    for each in spec.get("tolerations") or ():
        if key := each.get("key"):
            yield f"{key}={each['value']}" if each.get("value") else key
