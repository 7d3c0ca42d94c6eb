"""The real kube-scheduler, asked to allocate our claims on nodes that the executor's own code has read."""

import asyncio
from contextlib import asynccontextmanager

from fabric_jobs.capacity.ledger import NodeState
from fabric_jobs.executor.kubernetes.manifests import steered_to
from fabric_jobs.executor.kubernetes.nodes import describe
from fabric_jobs.executor.kubernetes.resource_claims import resource_claim
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.kube import Mirror, condition
from fabric_jobs.kube.objects import PODS, RESOURCE_CLAIMS
from fabric_schemas.config import Config
from tests.support import kube_nodes
from tests.support.kubelet import Kubelet
from tests.support.waiting import eventually

ISLAND = "gpu.nvidia.com/island"
CONFIG = Config.model_validate({"pools": [{"name": "dra"}], "kubernetes": {"nvlink_attribute": ISLAND}})


class Bench:
    """Its pods are never run, and are not Fabric's, so what each was given is outside use for the next."""

    def __init__(self, kube, kubelet, survey, pods, namespace):
        self.kube, self.kubelet, self.survey, self.pods, self.namespace = (
            kube,
            kubelet,
            survey,
            pods,
            namespace,
        )

    async def add(self, *nodes):
        await asyncio.to_thread(self.kubelet.add, *nodes)
        await eventually(lambda: all(self.sees(*each) for each in nodes))

    def sees(self, manifest, *slices):
        name = manifest["metadata"]["name"]
        facts = self.survey.facts(name)
        return facts and len(facts.slices) == len(slices) and self.state(name).ready

    def state(self, name):
        report = describe(self.survey.facts(name), CONFIG.pools[0], CONFIG)
        return NodeState(report.node, report.ready, outside=report.outside)

    async def schedule(self, name, node_name, wanted, slot=None):
        """The names of the devices that kube-scheduler allocates, or None if it refuses."""
        metadata = {"name": name, "namespace": self.namespace}
        devices = resource_claim(wanted, CONFIG.kubernetes, slot, slot and self.state(node_name).node)
        await self.kube.create(RESOURCE_CLAIMS, {"metadata": metadata, "spec": {"devices": devices}})
        requests = {"cpu": f"{wanted.cpu_milli}m", "memory": str(wanted.memory_bytes)}
        resources = {"requests": requests, "limits": {key: str(n) for key, n in wanted.extended}}
        spec = {
            "affinity": steered_to(node_name),
            "resourceClaims": [{"name": "devices", "resourceClaimName": name}],
            "containers": [{"name": "main", "image": "none", "resources": resources}],
        }
        await self.kube.create(PODS, {"metadata": metadata, "spec": spec})

        def verdict():
            scheduled = condition(self.pods.items.get((self.namespace, name), {}), "PodScheduled")
            assert scheduled.get("reason") != "SchedulerError", scheduled
            # Only these are answers about this node. Its caches may at first lack the node or the claim.
            refusals = ("cannot allocate all claims", "Insufficient")
            refused = any(words in scheduled.get("message", "") for words in refusals)
            return scheduled if scheduled.get("status") == "True" or refused else None

        if (await eventually(verdict, f"a verdict on {name}", 120))["status"] != "True":
            await self.kube.delete(PODS, name, self.namespace)
            return None

        def is_counted():
            facts, key = self.survey.facts(node_name), f"{self.namespace}/{name}"
            return all(
                any(each["name"] == key for each in found)
                for found in (facts.outside_pods, facts.outside_claims)
            )

        await eventually(is_counted)
        allocation = (await self.kube.get(RESOURCE_CLAIMS, name, self.namespace))["status"]["allocation"]
        return sorted(result["device"] for result in allocation["devices"]["results"])


@asynccontextmanager
async def running(*coroutines):
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()


@asynccontextmanager
async def bench_on(cluster, kube, tmp_path):
    namespace = await kube_nodes.prepare_namespace(kube)
    survey, pods = Survey(kube, lambda *_: None, lambda _: None), Mirror(kube, PODS, namespace=namespace)
    with Kubelet(cluster, tmp_path, runs_pods=False) as kubelet:
        async with running(survey.run("nobody"), pods.run()):
            await eventually(survey.synced.is_set)
            yield Bench(kube, kubelet, survey, pods, namespace)
