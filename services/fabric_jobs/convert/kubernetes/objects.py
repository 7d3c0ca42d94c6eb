"""What all Kubernetes objects have in common."""

from collections.abc import Iterator
from functools import partial

from fabric_jobs.convert.draft import Draft
from fabric_jobs.convert.fields import Field
from fabric_schemas.accelerators import built_in_vendors
from fabric_schemas.config.pools import HOST
from fabric_schemas.units import parse_kubernetes_quantity

KUEUE = "kueue.x-k8s.io"
HOSTNAME = "kubernetes.io/hostname"
MODEL_LABELS = frozenset(label for vendor in built_in_vendors().values() for label in vendor.model_labels)

_SET_BY_THE_SERVER = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
)


def objects_in(documents: list[Field]) -> Iterator[Field]:
    """With the items of a list, as `kubectl get -o yaml` prints several."""
    for document in documents:
        if document["kind"].text().lower().endswith("list"):
            yield from objects_in(document["items"].elements())
        else:
            document.skip("apiVersion", "status")
            document["metadata"].skip(*_SET_BY_THE_SERVER, "finalizers")
            document["metadata"]["annotations"].skip("kubectl.kubernetes.io/last-applied-configuration")
            yield document


def kind_of(item: Field) -> str:
    """With its group, in lower case: `batch/job`, or `pod`."""
    group = item["apiVersion"].peek().rpartition("/")[0]
    return f"{group}/{item['kind'].peek()}".lower().lstrip("/")


def title(item: Field) -> str:
    """Such as `ClusterQueue/research`."""
    metadata = item["metadata"]
    return f"{item['kind'].peek()}/{metadata['name'].peek() or metadata['generateName'].peek()}".rstrip("/")


def quantity(field: Field, *, milli: bool = False) -> int | None:
    return field.parsed(partial(parse_kubernetes_quantity, milli=milli))


def level_of(label: str) -> str:
    """`cloud.provider.com/topology-rack` is the level `rack`, in a job and in the operator's file alike."""
    name = label.rpartition("/")[2].rpartition("topology-")[2]
    return HOST if label == HOSTNAME else name


def taints(entries: Field, draft: Draft) -> list[str]:
    """Taints or tolerations, as `key` or `key=value`."""
    found = []
    for entry in entries.elements():
        key, value = entry["key"].text(), entry["value"].text()
        entry.skip("operator")
        if not key:
            entry.leave_out(draft, "each taint that is tolerated has to be named")
        elif entry["effect"].text() == "PreferNoSchedule":
            entry.leave_out(draft, "only taints that keep jobs off count here")
        else:
            found.append(f"{key}={value}" if value else key)
    return list(dict.fromkeys(found))
