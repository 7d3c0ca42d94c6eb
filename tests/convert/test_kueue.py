import json

import pytest

from tests.support.conversions import converted, left_out, refusal


def manifest(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def item(kind, name, *, namespace=None, value=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
        "value": value,
    }


def flavor(model, **spec):
    return item("ResourceFlavor", model.lower(), nodeLabels={"nvidia.com/gpu.product": model}, **spec)


def groups(resource="nvidia.com/gpu", **by_flavor):
    """Each quota is nominal, and then maybe its borrowing and lending limits."""
    keys = ("nominalQuota", "borrowingLimit", "lendingLimit")
    flavors = [
        {"name": name, "resources": [{"name": resource} | dict(zip(keys, quota, strict=False))]}
        for name, quota in by_flavor.items()
    ]
    return [{"coveredResources": [resource], "flavors": flavors}]


def queue(name, quotas, **spec):
    return item("ClusterQueue", name, resourceGroups=quotas, namespaceSelector={}, **spec)


def test_flavors_queues_and_a_cohort_become_pools_teams_and_a_department():
    conversion = converted(
        manifest(
            flavor("A100", nodeTaints=[{"key": "reserved", "value": "yes", "effect": "NoSchedule"}]),
            flavor("H100", nodeTaints=[{"key": "gpu"}], tolerations=[{"key": "gpu", "operator": "Exists"}]),
            queue(
                "vision",
                groups(a100=(8, 4), h100=(16, 0, 2)),
                cohortName="research",
                preemption={"reclaimWithinCohort": "Any"},
                fairSharing={"weight": "1500m"},
            ),
            queue("speech", groups(a100=(8,)), cohort="research", queueingStrategy="StrictFIFO"),
            item("LocalQueue", "main", namespace="cv", clusterQueue="vision"),
            item("LocalQueue", "main", namespace="cv-dev", clusterQueue="vision"),
        )
    )
    assert conversion.content == {
        "pools": [{"name": "a100", "taints": ["reserved=yes"]}, {"name": "h100"}],
        "departments": {"research": {"limit": {"gpu": 32, "models": {"A100": 16, "H100": 16}}}},
        "teams": {
            "vision": {
                "department": "research",
                "guaranteed": {"gpu": 24, "models": {"A100": 8, "H100": 16}},
                "limit": {"gpu": 28, "models": {"A100": 12, "H100": 16}},
                "weight": 1.5,
            },
            "speech": {
                "department": "research",
                "guaranteed": {"gpu": 8, "models": {"A100": 8}},
                "limit": {"models": {"H100": 0}},
                "defaults": {"preemptible": True},
            },
        },
        "kubernetes": {
            "pools": {
                "a100": {"selector": {"nvidia.com/gpu.product": "A100"}},
                "h100": {"selector": {"nvidia.com/gpu.product": "H100"}, "tolerations": ["gpu"]},
            },
            "namespaces": {"vision": "cv"},
        },
    }
    assert left_out(conversion) == [
        "LocalQueue/main",
        "ClusterQueue/vision.spec.resourceGroups[0].flavors[1].resources[0].lendingLimit",
        "ClusterQueue/speech.spec.queueingStrategy",
    ]


def test_a_queue_without_a_cohort_is_held_to_its_quota_unless_that_is_boundless():
    quotas = groups("cpu", x=("1500m",), y=(2,)) + groups("memory", x=("1000000000Gi",))
    teams = converted(manifest(queue("a.b", quotas))).content["teams"]
    assert teams == {"a-b": {"guaranteed": {"cpu": 3.5}, "limit": {"cpu": 3.5}}}


def test_a_nested_cohort_may_hold_what_it_could_borrow_from_the_tree():
    content = converted(
        manifest(
            item("Cohort", "company", resourceGroups=groups(x=(100,))),
            item("Cohort", "research", parentName="company", resourceGroups=groups(x=(4, 10))),
            item("Cohort", "product", parentName="company"),
            queue("vision", groups(x=(8,)), cohortName="research"),
            queue("search", groups(x=(16,)), cohortName="product"),
        )
    ).content
    assert content["departments"] == {
        "research": {"guaranteed": {"gpu": 12}, "limit": {"gpu": 22}},
        "product": {"limit": {"gpu": 128}},
    }


def test_priority_classes_keep_their_order_and_topology_its_levels():
    labels = ("example.com/topology-block", "example.com/rack", "kubernetes.io/hostname")
    content = converted(
        manifest(
            item("WorkloadPriorityClass", "urgent", value=1_000_000),
            item("WorkloadPriorityClass", "normal", value=100),
            item("WorkloadPriorityClass", "spare", value=-5),
            item("Topology", "default", levels=[{"nodeLabel": label} for label in labels]),
        )
    ).content
    ranks = {"urgent": 2, "normal": 1, "unclassed": 0, "spare": -1}
    assert content == {
        "topology": [{"name": "rack", "label": labels[1]}, {"name": "block", "label": labels[0]}],
        "policy": {"classes": {name: {"rank": rank} for name, rank in ranks.items()}},
        "defaults": {"priority": "unclassed"},
    }


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([queue("a", []), queue("a", [])], "ClusterQueue/a: is given twice"),
        ([queue("a.b", []), queue("a-b", [])], "would be called a-b, as another is"),
        ([queue("a", groups(x=("lots",)))], "nominalQuota: 'lots' is not a Kubernetes quantity"),
        ([queue("a", [], cohortName="c"), item("Cohort", "c", parentName="c")], "is its own ancestor"),
        ([], "the list has no items"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(items, message):
    assert message in refusal(manifest(*items))
