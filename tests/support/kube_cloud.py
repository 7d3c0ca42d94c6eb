"""A cloud behind the real API server, and a provisioner that has only the chart's rules."""

from functools import partial
from pathlib import Path

import yaml

from fabric_jobs.kube import Resource, condition
from fabric_jobs.provisioner.clouds.cluster import EVENTS
from fabric_jobs.provisioner.clouds.karpenter import NODE_CLAIMS
from tests.support.cloud import CATALOGUE
from tests.support.kube_nodes import SERVICE_ACCOUNTS, gpu, node
from tests.support.kube_pods import now
from tests.support.kube_site import RBAC
from tests.support.waiting import wait_until

CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
RULES = Path(__file__).parents[2] / "deploy/helm/fabric/files/provisioner-rbac.yaml"


class Controller:
    """Does what Karpenter or the cluster autoscaler would, when the test says."""

    def __init__(self, site):
        self.site, self.system = site, site.system
        self.selector = f"fabric.dev/installation={site.name}"

    def configure(self, provider, settings=(), **grow):
        pool = {
            "name": "burst",
            "slices": {"share": False},
            "grow": {"max": 4, "idle": "0s", "zones": "a", **grow},
        }
        cloud = {
            "provider": provider,
            "catalogue": CATALOGUE,
            "batch": "0s",
            "provisioning_request": {"namespace": self.site.name},
            **dict(settings),
        }
        others = [each for each in self.site.config["pools"] if each["name"] != pool["name"]]
        self.site.client.apply_config(self.site.config | {"pools": [*others, pool], "cloud": cloud})

    def objects(self, resource):
        return self.site.admin("list", resource, labels=self.selector)

    def one(self, resource, other_than=None):
        def only():
            found = self.objects(resource)
            return len(found) == 1 and name_of(found[0]) != name_of(other_than) and found[0]

        return self.until(only, f"one of {resource.plural}")

    def until(self, check, what):
        try:
            return wait_until(check, what)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.system.complaints()}") from None

    def until_all_is_given_back(self, *resources):
        self.until(lambda: not any(map(self.objects, resources)), "the objects to go")
        self.until(lambda: not self.site.client.capacity().machines, "the machines to go")

    def set_condition(self, resource, item, kind, status="True", **fields):
        changes = {"status": {"conditions": [{"type": kind, "status": status, **fields}]}}
        namespace = item["metadata"].get("namespace", "")
        self.site.admin("patch", resource, f"{name_of(item)}/status", namespace, changes=changes)

    def report(self, about, reason, message, namespace="default", kind="NodeClaim", source="karpenter"):
        event = {
            "metadata": {"generateName": f"{about}.", "namespace": namespace},
            "involvedObject": {"kind": kind, "name": about}
            | ({} if kind == "NodeClaim" else {"namespace": namespace}),
            "type": "Normal" if kind == "Pod" else "Warning",
            "source": {"component": source},
            "lastTimestamp": now(),
        }
        self.site.admin("create", EVENTS, event | {"reason": reason, "message": message})

    def report_scale_up(self, request, reason, message):
        self.report(f"{name_of(request)}-0-0", reason, message, self.site.name, "Pod", "cluster-autoscaler")

    def add_node(self, name, labels, gpus=1, taints=None):
        cards = [gpu("NVIDIA L4", "24Gi")] * gpus
        name = f"{self.site.name}-{name}"
        self.site.kubelet.add(node(name, "burst", gpus=cards, labels=labels, taints=taints))
        return name

    def launch(self, claim):
        self.set_condition(NODE_CLAIMS, claim, "Launched")
        return self.add_node(
            name_of(claim)[-11:], claim["metadata"]["labels"], taints=claim["spec"]["taints"]
        )


def name_of(item):
    return item and item["metadata"]["name"]


def is_served(site, name):
    return condition(site.admin("get", CRDS, name), "Established").get("status") == "True"


def install(site):
    for definition in yaml.safe_load_all((Path(__file__).parents[1] / "provisioner/crds.yaml").read_text()):
        site.admin("ensure", CRDS, definition)
        wait_until(partial(is_served, site, name_of(definition)), "the definition to be served")
    site.admin("create", SERVICE_ACCOUNTS, {"metadata": {"name": "provisioner", "namespace": site.name}})
    for provider, scopes in yaml.safe_load(RULES.read_text()).items():
        for scope, rules in scopes.items():
            kind = "Role" if scope == "namespace" else "ClusterRole"
            metadata = {"name": f"{site.name}-{provider}"} | (
                {"namespace": site.name} if kind == "Role" else {}
            )
            binding = {
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
                "subjects": [{"kind": "ServiceAccount", "namespace": site.name, "name": "provisioner"}],
            }
            for plural, body in ((f"{kind}s", {"rules": rules}), (f"{kind}bindings", binding)):
                site.admin("create", Resource(f"{RBAC}/v1", plural.lower()), {"metadata": metadata, **body})
    kubeconfig = site.cluster.service_account_kubeconfig(site.name, "provisioner")
    site.system.part("provisioner").env["FABRIC_KUBECONFIG"] = str(kubeconfig)
