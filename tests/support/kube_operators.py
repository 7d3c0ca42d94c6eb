"""Stand-ins for the controllers of JobSet, Kubeflow's training operator and KubeRay, on the real API server.

Each does what its source does about `suspend`, the making of pods and Jobs, and the final status. The
definitions accept any fields.
"""

import asyncio
from contextlib import contextmanager, suppress
from copy import deepcopy

from fabric_jobs.kube import KubeError, Resource, condition
from fabric_jobs.kube.objects import PODS
from tests.support.kube_workloads import kubectl

JOBS = Resource("batch/v1", "jobs")


def owned(owner, api_version, kind, name, template):
    """Both Job templates and pod templates keep their labels and annotations."""
    metadata = owner["metadata"]
    reference = {"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"]}
    own = {"name": name, "namespace": metadata["namespace"]}
    own["ownerReferences"] = [reference | {"controller": True}]
    return {"metadata": template.get("metadata", {}) | own, "spec": deepcopy(template["spec"])}


class Operator:
    api_version = kind = ""

    def __init__(self, client):
        self.client = client
        self.resource = Resource(self.api_version, f"{self.kind.lower()}s")

    @classmethod
    def definition(cls):
        (group, version), plural = cls.api_version.split("/"), f"{cls.kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
        names = {"kind": cls.kind, "plural": plural}
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": names,
                "versions": [served | {"schema": schema}],
            },
        }

    async def run(self):
        while True:
            with suppress(KubeError):
                for item in await self.client.list(self.resource):
                    if "deletionTimestamp" not in item["metadata"]:
                        await self.reconcile(item, item["metadata"]["namespace"], item["metadata"]["name"])
            await asyncio.sleep(0.3)

    def child(self, item, name, template):
        return owned(item, self.api_version, self.kind, name, template)

    async def children(self, resource, item):
        found = await self.client.list(resource, item["metadata"]["namespace"])
        uid = item["metadata"]["uid"]
        return [each for each in found if uid in str(each["metadata"].get("ownerReferences"))]

    async def remove(self, resource, item):
        for each in await self.children(resource, item):
            path = resource.path(each["metadata"]["namespace"], each["metadata"]["name"])
            await self.client.request("DELETE", path, params={"propagationPolicy": "Background"})

    async def report(self, namespace, name, **status):
        await self.client.patch(self.resource, f"{name}/status", namespace, changes={"status": status})


class JobSets(Operator):
    """It makes its Jobs even while suspended, and on resuming gives them its templates' marks and gates."""

    api_version, kind = "jobset.x-k8s.io/v1alpha2", "JobSet"

    async def reconcile(self, item, namespace, name):
        suspend, jobs = item["spec"].get("suspend", False), await self.children(JOBS, item)
        if jobs and all(condition(job, "Complete") for job in jobs):
            await self.report(namespace, name, conditions=[{"type": "Completed", "status": "True"}])
            return
        existing = {job["metadata"]["name"]: job for job in jobs}
        for each in item["spec"]["replicatedJobs"]:
            for index in range(each["replicas"]):
                job = self.child(item, f"{name}-{each['name']}-{index}", each["template"])
                job["spec"]["suspend"] = suspend
                if (known := existing.get(job["metadata"]["name"])) is None:
                    await self.client.create(JOBS, job)
                elif known["spec"]["suspend"] != suspend:
                    pod = job["spec"]["template"]
                    gates = {"schedulingGates": pod["spec"].get("schedulingGates")}
                    changes = {"suspend": suspend, "template": {"metadata": pod["metadata"], "spec": gates}}
                    await self.client.patch(
                        JOBS, job["metadata"]["name"], namespace, changes={"spec": changes}
                    )


class PyTorchJobs(Operator):
    """It has succeeded when its master has, and by default leaves the other pods as they are."""

    api_version, kind = "kubeflow.org/v1", "PyTorchJob"

    async def reconcile(self, item, namespace, name):
        master = await self.client.get(PODS, f"{name}-master-0", namespace)
        if item["spec"].get("runPolicy", {}).get("suspend"):
            await self.remove(PODS, item)
        elif master and master["status"]["phase"] == "Succeeded":
            await self.report(namespace, name, conditions=[{"type": "Succeeded", "status": "True"}])
        else:
            for role, each in item["spec"]["pytorchReplicaSpecs"].items():
                for index in range(each.get("replicas", 1)):
                    pod = self.child(item, f"{name}-{role.lower()}-{index}", each["template"])
                    await self.client.ensure(PODS, pod)


class RayJobs(Operator):
    """It makes the submitter's Job only once the whole cluster runs, and removes the cluster at the end."""

    api_version, kind = "ray.io/v1", "RayJob"

    async def reconcile(self, item, namespace, name):
        spec, submitter = item["spec"], await self.client.get(JOBS, name, namespace)
        if submitter and condition(submitter, "Complete"):
            await self.report(namespace, name, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
            await self.remove(PODS, item)
            return
        if spec.get("suspend"):
            await self.remove(PODS, item)
            await self.remove(JOBS, item)
            return
        cluster = spec["rayClusterSpec"]
        templates = {f"{name}-head": cluster["headGroupSpec"]["template"]}
        for group in cluster["workerGroupSpecs"]:
            templates |= {
                f"{name}-{group['groupName']}-{n}": group["template"] for n in range(group["replicas"])
            }
        for pod, template in templates.items():
            await self.client.ensure(PODS, self.child(item, pod, template))
        if all(pod["status"]["phase"] == "Running" for pod in await self.children(PODS, item)):
            job = {"metadata": {"labels": item["metadata"].get("labels")}}
            job["spec"] = {"template": spec["submitterPodTemplate"]}
            await self.client.ensure(JOBS, self.child(item, name, job))


OPERATORS = (JobSets, PyTorchJobs, RayJobs)


@contextmanager
def operators(site):
    kubectl(site.cluster, "apply", "-f", "-", given=[each.definition() for each in OPERATORS])
    kubectl(site.cluster, "wait", "--for=condition=Established", "crd", "--all")

    async def start():
        return [asyncio.create_task(each(site.kubelet.client).run()) for each in OPERATORS]

    async def stop(tasks):
        for task in tasks:
            task.cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    tasks = site.kubelet.call(start())
    try:
        yield
    finally:
        ends = site.kubelet.call(stop(tasks))
        assert all(isinstance(end, asyncio.CancelledError) for end in ends), ends
