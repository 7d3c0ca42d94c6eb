"""The kubelet stand-in's container runtime: a pod's containers as local processes.

Nothing is mounted. Each volume is a folder, and its mount path is rewritten to that folder wherever a
container's command or environment names it. A pod's DNS name is rewritten to loopback in the same way.
"""

import asyncio
import base64
import contextlib
import os
import re
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path

import psutil

from fabric_jobs.executor.process.usage import disk_bytes
from fabric_jobs.kube import Resource, key_of
from fabric_jobs.kube.objects import SERVICES
from fabric_jobs.local.programs import find
from fabric_schemas.units import parse_kubernetes_quantity

SECRETS = Resource("v1", "secrets")
TICK_S = 0.05
LEAST_GRACE_S = 2


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class StartError(Exception):
    """Why a container is waiting, as a reason and a message."""


class Container:
    def __init__(self, spec, folder):
        self.spec = spec
        self.name = spec["name"]
        self.log = folder / f"{self.name}.log"
        self.message = folder / f"{self.name}.message"
        self.state = {"waiting": {"reason": "PodInitializing"}}
        self.process = None
        self.has_passed_probe = "startupProbe" not in spec
        self.ended = asyncio.Event()

    def status(self):
        running = "running" in self.state
        identity = {"name": self.name, "image": self.spec["image"], "imageID": "", "restartCount": 0}
        started = running and self.has_passed_probe
        return identity | {"state": self.state, "ready": started, "started": started}

    async def start(self, command, environment, folder):
        self.message.touch()
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *command,
                env=environment,
                cwd=folder,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.state = {"running": {"startedAt": now()}}

    async def execute(self, command):
        """Its arguments' paths are rewritten as the first process's were."""
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(
            *map(self.localise, command), env={}, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
        )

    async def supervise(self):
        """Wait for the first process to end, holding all of them to the memory limit."""
        limit = self.spec.get("resources", {}).get("limits", {}).get("memory")
        reason = None
        exited = asyncio.ensure_future(self.process.wait())
        while not (await asyncio.wait([exited], timeout=0.3))[0]:
            if limit and self._memory_bytes() > parse_kubernetes_quantity(limit):
                reason = "OOMKilled"
                self.kill()
        self.kill()
        code = exited.result() if exited.result() >= 0 else 128 - exited.result()
        self.finish(code, reason, self.message.read_text()[-4096:])

    def finish(self, code, reason=None, message=""):
        self.state = {
            "terminated": {
                "exitCode": code,
                "reason": reason or ("Error" if code else "Completed"),
                **({"message": message} if message else {}),
                "startedAt": self.state.get("running", {}).get("startedAt"),
                "finishedAt": now(),
            }
        }
        self.ended.set()

    async def stop(self, deadline):
        if self.process and not self.ended.is_set():
            with contextlib.suppress(OSError):
                if _would_hear_term(self.process.pid):
                    self.process.terminate()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self.ended.wait()
            self.kill()
            await self.ended.wait()

    def kill(self):
        if self.process and not self.ended.is_set():
            for process in self._processes():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(os.getpgid(process.pid), signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def _processes(self):
        with contextlib.suppress(psutil.Error):
            if self.process.returncode is None:
                first = psutil.Process(self.process.pid)
                return [first, *first.children(recursive=True)]
        return []

    def _memory_bytes(self):
        with contextlib.suppress(psutil.Error):
            return sum(process.memory_info().rss for process in self._processes())
        return 0


class Pod:
    """Init containers in turn, then the main ones; sidecars stop last, within the grace period."""

    def __init__(self, kubelet, manifest):
        self.kubelet = kubelet
        self.manifest = manifest
        self.namespace, self.name = key_of(manifest)
        self.node = manifest["spec"]["nodeName"]
        self.folder = kubelet.folder / manifest["metadata"]["uid"][:8]
        self.folder.mkdir()
        self.init = [Container(spec, self.folder) for spec in manifest["spec"].get("initContainers", [])]
        self.main = [Container(spec, self.folder) for spec in manifest["spec"]["containers"]]
        self.eviction = {}
        self.stopping = asyncio.Event()
        self.changed = asyncio.Event()
        self.finished = False
        self._supervisors = []
        self._starting = []
        self.update(manifest)

    def update(self, manifest):
        self.manifest = manifest
        if "deletionTimestamp" in manifest["metadata"]:
            self.stopping.set()
            return  # the volumes of a pod that is ending are not brought up to date
        for volume in manifest["spec"].get("volumes", []):
            folder = self._volume(volume["name"])
            folder.mkdir(exist_ok=True)
            for item in volume.get("downwardAPI", {}).get("items", []):
                annotation = item["fieldRef"]["fieldPath"].split("'")[1]
                (folder / "..new").write_text(manifest["metadata"].get("annotations", {}).get(annotation, ""))
                (folder / "..new").replace(folder / item["path"])

    def status(self):
        if self.finished:
            codes = {container.state.get("terminated", {}).get("exitCode") for container in self.main}
            phase = "Succeeded" if codes == {0} else "Failed"
        else:
            phase = "Pending" if any("waiting" in container.state for container in self.main) else "Running"
        # An evicted pod whose containers exit 0 loses its reason.
        return (self.eviction if phase == "Failed" else {}) | {
            "phase": phase,
            "initContainerStatuses": [container.status() for container in self.init],
            "containerStatuses": [container.status() for container in self.main],
        }

    async def run(self):
        work = asyncio.create_task(self._run_containers())
        stop = asyncio.create_task(self._until_stopped())
        try:
            await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
            work.cancel()
            # The kubelet finishes the pass that it is in, even if that starts a container.
            await asyncio.gather(*self._starting, return_exceptions=True)
            own_s = self.manifest["spec"]["terminationGracePeriodSeconds"]
            grace_s = (
                0 if self.eviction else self.manifest["metadata"].get("deletionGracePeriodSeconds", own_s)
            )
            deadline = asyncio.get_running_loop().time() + max(grace_s, LEAST_GRACE_S)
            for container in [*self.main, *reversed(self.init)]:
                await container.stop(deadline)
            # An eviction races with the removal of the runtime's records. Here the sidecar's end is lost.
            for container in self.init[-1:] if self.eviction else ():
                container.finish(137, "ContainerStatusUnknown")
            self.finished = True
            self.changed.set()
        finally:
            work.cancel()
            stop.cancel()
            for container in self.init + self.main:
                container.kill()
            await asyncio.gather(*self._supervisors)

    async def _until_stopped(self):
        """By a deletion, an eviction, or a volume that has passed its size."""
        limits = {
            volume["name"]: limit
            for volume in self.manifest["spec"].get("volumes", [])
            if (limit := volume.get("emptyDir", {}).get("sizeLimit"))
        }
        while not self.stopping.is_set():
            for name, limit in limits.items():
                if disk_bytes(str(self._volume(name))) > parse_kubernetes_quantity(limit):
                    message = f'Usage of EmptyDir volume "{name}" exceeds the limit "{limit}". '
                    self.eviction = {"reason": "Evicted", "message": message}
                    self.stopping.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 if limits else None):
                    await self.stopping.wait()

    async def _run_containers(self):
        for container in self.init:
            await self._start(container)
            if container.spec.get("restartPolicy") != "Always":
                await container.ended.wait()
                if container.state["terminated"]["exitCode"]:
                    return
        for container in self.main:
            await self._start(container)
        for container in self.main:
            await container.ended.wait()

    async def _start(self, container):
        while True:
            try:
                self._starting = [asyncio.create_task(self._try_to_start(container))]
                await asyncio.shield(self._starting[0])
                return
            except StartError as error:
                state = {"waiting": dict(zip(("reason", "message"), error.args, strict=True))}
                if container.state != state:
                    container.state = state
                    self.changed.set()
                await asyncio.sleep(TICK_S)

    async def _try_to_start(self, container):
        spec = container.spec
        while container.name in self.kubelet.slow_to_start:  # noqa: ASYNC110
            await asyncio.sleep(TICK_S)
        if error := self.kubelet.pull_errors.get((self.node, spec["image"].partition("@")[0])):
            raise StartError("ImagePullBackOff", f'Back-off pulling image "{spec["image"]}": {error}')
        if self.kubelet.instead:
            await self.kubelet.instead(spec)
            if container in self.main:
                container.state = {"running": {"startedAt": now()}}
                self._supervisors.append(asyncio.create_task(self._finish_past_the_gate(container)))
                self.changed.set()
            else:
                container.finish(0)
            return
        environment = await self._secrets(spec)
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        if "distroless" in spec["image"]:
            environment["PATH"] = "/nonexistent"
        annotations = self.manifest["metadata"].get("annotations", {})
        if limit := annotations.get(f"nvidia.com/container.{container.name}.gpu-memory.limit"):
            # As gpu-fractioning's plugin for the container runtime does.
            environment |= self.kubelet.driver | {"NVIDIA_GPU_MEMORY_LIMIT": limit.removesuffix("Mi")}
        localise = container.localise = await self._localiser(container)
        for variable in spec.get("env", []):
            environment[variable["name"]] = localise(_expand(variable.get("value", ""), environment))
        command = [localise(_expand(word, environment)) for word in spec["command"] + spec.get("args", [])]
        await container.start(command, environment, localise(spec.get("workingDir", str(self.folder))))
        self._supervisors.append(supervisor := asyncio.create_task(container.supervise()))
        supervisor.add_done_callback(lambda _: self.changed.set())
        if probe := spec.get("startupProbe"):
            self._supervisors.append(
                asyncio.create_task(self._probe(container, map(localise, probe["exec"]["command"])))
            )
        self.changed.set()

    async def _probe(self, container, command):
        command = list(command)
        while not container.ended.is_set() and not container.has_passed_probe:
            container.has_passed_probe = await (await asyncio.create_subprocess_exec(*command)).wait() == 0
            await asyncio.sleep(TICK_S * 4)
        self.changed.set()

    async def _finish_past_the_gate(self, container):
        while not ((self._volume("gate") / "open").read_text() or self.stopping.is_set()):  # noqa: ASYNC110
            await asyncio.sleep(TICK_S)
        container.finish(0)

    async def _secrets(self, spec):
        values = {}
        for source in spec.get("envFrom", []):
            reference = source["secretRef"]
            secret = await self.kubelet.client.get(SECRETS, reference["name"], self.namespace)
            if secret is None and not reference.get("optional"):
                raise StartError("CreateContainerConfigError", f'secret "{reference["name"]}" not found')
            values |= (secret or {}).get("data", {})
        return {name: base64.b64decode(value).decode() for name, value in values.items()}

    async def _localiser(self, container):
        places = {
            mount["mountPath"]: self._volume(mount["name"]) / mount.get("subPath", "")
            for mount in container.spec.get("volumeMounts", [])
        }
        places |= {
            container.spec["terminationMessagePath"]: container.message,
            "/bin/busybox": find("busybox"),
        }
        longest_first = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        mounted = re.compile(rf"(?<![\w/.-])({longest_first})(?![\w.-])")
        subdomain = self.manifest["spec"].get("subdomain")
        service = subdomain and await self.kubelet.client.get(SERVICES, subdomain, self.namespace)

        def localise(text):
            if service and self._is_published_by(service["spec"]):
                text = re.sub(rf"[\w-]+\.{subdomain}\.{self.namespace}\.svc", "127.0.0.1", text)
            return mounted.sub(lambda match: str(places[match[1]]), text)

        return localise

    def _is_published_by(self, service):
        selected = service["selector"].items() <= self.manifest["metadata"]["labels"].items()
        return selected and service["clusterIP"] == "None" and service.get("publishNotReadyAddresses")

    def _volume(self, name):
        volume = next(volume for volume in self.manifest["spec"]["volumes"] if volume["name"] == name)
        if claim := volume.get("persistentVolumeClaim"):
            return self.kubelet.folder / f"{self.namespace}-{claim['claimName']}"
        return self.folder / name


def _would_hear_term(pid):
    """The kernel discards a signal to a container's first process, unless that handles or blocks it."""
    masks = re.findall(r"Sig(?:Cgt|Blk):\s*(\w+)", Path(f"/proc/{pid}/status").read_text())
    return any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks)


def _expand(text, environment):
    """Kubernetes' rule: $(NAME) is a variable if it is defined, and $$ is a dollar sign."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[0] == "$$" else environment.get(match[1], match[0]),
        text,
    )
