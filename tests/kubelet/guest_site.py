"""A whole Fabric whose only node is the guest."""

import asyncio
import itertools
import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import obstore
from obstore.store import S3Store

from fabric_jobs.kube import Mirror, Resource, condition, key_of
from fabric_jobs.kube.objects import NODES, PODS
from fabric_schemas.api.access import token_digest
from tests.kubelet import images, machine
from tests.kubelet.machine import NODE
from tests.support.kube_site import Site
from tests.support.waiting import wait_until

SECRETS = Resource("v1", "secrets")
VOLUMES = Resource("v1", "persistentvolumes")
VOLUME_CLAIMS = Resource("v1", "persistentvolumeclaims")
POOL = "emulated"
CONFIG = {"pools": [{"name": POOL}], "teams": {"default": {}}, "policy": {"grace": "20s"}}
JOB_USER = 1000
OUTSIDER_TOKEN = "test-token-of-another-teams-submitter"
PATIENCE_S = 480


def _has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


class GuestSite(Site):
    """The stand-in kubelet is given no node here, and serves only as the administrator's client."""

    def __init__(self, folder, cluster, s3, registry, guest):
        super().__init__(folder, cluster, s3, registry, config=CONFIG, teams=CONFIG["teams"])
        self.guest = guest
        self.helper_image = self.push("helper", images.helper(folder))
        self.storage_secret = s3.environment | {"AWS_ENDPOINT_URL": machine.S3_URL}
        # Two replicas must fit, beside what is left of an earlier test's pod.
        self.config["defaults"] |= {"cpu": 0.9, "memory": "512Mi"}
        outsider = {
            "name": "sam",
            "role": "submitter",
            "teams": ["speech"],
            "digest": token_digest(OUTSIDER_TOKEN),
        }
        (folder / "access.json").write_text(json.dumps({"tokens": [outsider]}))
        self.gateway_env = {"FABRIC_ACCESS_FILE": folder / "access.json"}
        self.seen = []
        """Every version of every pod, since the test began."""
        self._volume_numbers = itertools.count(1)
        self._volumes = {}

    @contextmanager
    def running(self):
        with self.installed() as system, system, self._watching_pods():
            self._adopt_node()
            yield self

    def push(self, repository, image=None):
        """Give the image's reference. A job that names none gets busybox."""
        return images.push(self.registry, f"{self.name}/{repository}", image or images.busybox())

    def put(self, key, content):
        """Write an object to the bucket, and give its URL."""
        names = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION")
        settings = {name.lower(): self.s3.environment[name] for name in names}
        store = S3Store.from_url(self.bucket, config=settings, client_options={"allow_http": True})
        obstore.put(store, key, content)
        return f"{self.bucket}/{key}"

    def add_secret(self, name, values, team="default"):
        metadata = {"name": name, "namespace": self.namespace(team)}
        self.admin("create", SECRETS, {"metadata": metadata, "stringData": values})

    def add_volume(self, name, team="default"):
        """Make an empty, bound PersistentVolumeClaim that any user may write to."""
        number, namespace = next(self._volume_numbers), self.namespace(team)
        self._volumes[team, name] = path = f"{machine.VOLUMES}/{number}"
        size, common = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]}
        place = {"local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
        volume = {"metadata": {"name": f"volume-{number}"}, "spec": common | place | {"capacity": size}}
        wanted = common | {"volumeName": volume["metadata"]["name"], "resources": {"requests": size}}
        self.admin("create", VOLUMES, volume)
        self.admin(
            "create", VOLUME_CLAIMS, {"metadata": {"name": name, "namespace": namespace}, "spec": wanted}
        )
        wait_until(
            lambda: self.admin("get", VOLUME_CLAIMS, name, namespace)["status"]["phase"] == "Bound",
            f"claim {name} to be bound",
        )

    def read_volume(self, name, path, team="default"):
        """The text of a file on a claim, or None if there is no such file."""
        return self.guest.read(f"{self._volumes[team, name]}/{path}")

    def run(self, request):
        return self.until(self.system.submit(request))

    def until(self, job, *phases, timeout_s=PATIENCE_S):
        return self.system.until(job, *phases, timeout_s=timeout_s)

    def until_printed(self, job, text):
        self.until(job, "running")
        printed = itertools.accumulate(self.client.logs(job, follow=True))
        assert any(text in so_far for so_far in printed), f"job {job} never printed {text}"

    def until_container(self, job, name, *states):
        """Wait until the kubelet has reported a container `running` or `terminated`, as asked."""

        def reported():
            return any(
                container["name"] == name and container["state"].keys() & states
                for pod in self.seen
                if pod["metadata"]["annotations"]["fabric.dev/job"] == job
                for kind in ("initContainerStatuses", "containerStatuses")
                for container in pod["status"].get(kind, ())
            )

        wait_until(reported, f"{name} to be {' or '.join(states)}", PATIENCE_S)

    def log(self, job, **options):
        return "".join(self.client.logs(job, **options))

    def results(self, job):
        """What `fabctl download` fetches: the bytes of each file, by its path."""
        with tempfile.TemporaryDirectory() as folder:
            self.system.fabctl("download", job, folder)
            files = filter(Path.is_file, Path(folder).rglob("*"))
            return {str(file.relative_to(folder)): file.read_bytes() for file in files}

    def clear(self):
        """End whatever a failed test left, or the next would wait for the node."""
        for job in self.client.all_jobs():
            if not job.phase.is_final:
                self.client.cancel(job.id)
        pods = self.admin("list", PODS)
        for pod in pods:
            self.admin("delete", PODS, *reversed(key_of(pod)), grace_s=1)
        if not all(map(_has_ended, pods)):
            self._kill_the_jobs_processes()
        wait_until(lambda: not self._pods.items, "every pod to go", PATIENCE_S)

    def _kill_the_jobs_processes(self):
        """A kubelet that is waiting out a grace period does not heed a shorter one."""
        container = {
            "name": "kill",
            "image": self.image,
            "command": ["kill", "-KILL", "-1"],
            "securityContext": {"runAsUser": JOB_USER},
        }
        spec = {"nodeName": NODE, "hostPID": True, "restartPolicy": "Never", "containers": [container]}
        metadata = {"name": "janitor", "namespace": self.name}
        self.admin(
            "create", PODS, {"metadata": metadata, "spec": spec | {"automountServiceAccountToken": False}}
        )
        wait_until(
            lambda: _has_ended(self.admin("get", PODS, "janitor", self.name)), "the janitor", PATIENCE_S
        )
        self.admin("delete", PODS, "janitor", self.name)

    @contextmanager
    def _watching_pods(self):
        def note(_before, after):
            if after and "fabric.dev/job" in after["metadata"].get("annotations", {}):
                self.seen.append(after)

        async def watch():
            self._pods = Mirror(self.kubelet.client, PODS, on_change=note)
            return asyncio.create_task(self._pods.run())

        async def stop(task):
            task.cancel()
            await asyncio.wait([task])

        task = self.kubelet.call(watch())
        try:
            yield
        finally:
            self.kubelet.call(stop(task))

    def _adopt_node(self):
        """Do a cloud controller's part: give the node its address, and lift the taint that waits for it."""

        def is_ready():
            assert self.guest.alive(), f"the guest has stopped:\n{self.guest.log()[-3000:]}"
            return condition(self.admin("get", NODES, NODE) or {}, "Ready").get("status") == "True"

        wait_until(is_ready, f"the node to be ready; see {self.guest.log_file}", PATIENCE_S)
        addresses = [{"type": "InternalIP", "address": "127.0.0.1"}]
        self.admin("patch", NODES, f"{NODE}/status", changes={"status": {"addresses": addresses}})
        changes = {"metadata": {"labels": {"fabric.dev/pool": POOL}}, "spec": {"taints": None}}
        self.admin("patch", NODES, NODE, changes=changes)
        wait_until(lambda: self.reported(NODE).get("ready"), "the node in the log")
