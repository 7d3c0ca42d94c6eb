"""A stand-in for the kubelet and the network of the node that holds the chart's own pods.

Each pod's command runs as a process, with the variables and files that its manifest gives it. Each pod and
each Service has an address of its own on loopback, so every port stays as the chart has it.
"""

import asyncio
import base64
import contextlib
import itertools
import os
import random
import re
import sys
from pathlib import Path

from fabric_jobs.kube import Resource, key_of
from fabric_jobs.kube.objects import PODS, SERVICES
from tests.support.kube_pods import SECRETS, now
from tests.support.processes import Server

CONFIG_MAPS = Resource("v1", "configmaps")
# The chart's image of NATS is newer than the oldest that Fabric supports, which the other tests use.
PROGRAMS = {"nats-server": "nats-server-cluster"}


class ChartPods:
    def __init__(self, cluster, client, folder, node):
        self._cluster, self._client, self._folder, self._node = cluster, client, folder, node
        network = f"127.{random.randint(1, 254)}.{random.randint(1, 254)}"
        self._free = (f"{network}.{number}" for number in itertools.count(1))
        self._addresses, self._servers, self._ready, self._proxies = {}, {}, {}, {}

    def address(self, name):
        """Of a pod or a Service."""
        return self._addresses.get(name) or self._addresses.setdefault(name, next(self._free))

    def logs(self):
        return "\n".join(f"{name}: {server.log()[-600:]}" for name, server in self._servers.items())

    async def run(self):
        try:
            while True:
                for service in await self._client.list(SERVICES, "fabric"):
                    await self._proxy(service)
                for pod in await self._client.list(PODS):
                    if pod["spec"].get("nodeName") == self._node:
                        await self._tend(pod)
                await asyncio.sleep(0.3)
        finally:
            for server in self._servers.values():
                server.kill()
            for proxy in self._proxies.values():
                proxy.close()

    async def _tend(self, pod):
        namespace, name = key_of(pod)
        [container] = pod["spec"]["containers"]
        if "deletionTimestamp" in pod["metadata"]:
            self._ready.pop(name, None)
            await asyncio.to_thread(self._servers.pop(name).stop)
            await self._client.delete(PODS, name, namespace, grace_s=0)
        elif name not in self._servers:
            self._servers[name] = await self._prepare(pod, container)
        elif not self._servers[name].alive():
            self._servers[name].start(wait=False)
        elif name not in self._ready and await self._passes(name, container, container["readinessProbe"]):
            self._ready[name] = pod["metadata"]["labels"]
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": now()}
            status = {"phase": "Running", "conditions": [ready]}
            await self._client.patch(PODS, f"{name}/status", namespace, changes={"status": status})

    async def _prepare(self, pod, container):
        namespace, name = key_of(pod)
        folder, address = self._folder / name, self.address(name)
        mounts = {each["mountPath"]: folder / each["name"] for each in container.get("volumeMounts", ())}

        def localise(text):
            text = re.sub(
                r"([\w-]+)[\w.-]*(?=:(4222|6222|6379)\b)", lambda found: self.address(found[1]), text
            )
            text = text.replace("0.0.0.0", address).replace("port: 6222", f"listen: {address}:6222")
            paths = "|".join(map(re.escape, mounts)) or "$^"
            return re.sub(rf"(?<![\w/])({paths})\b", lambda found: str(mounts[found[1]]), text)

        env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath])}
        for volume in pod["spec"].get("volumes", ()):
            (folder / volume["name"]).mkdir(parents=True)
            if volume["name"].startswith("kube-api-access"):
                account = pod["spec"]["serviceAccountName"]
                env["FABRIC_KUBECONFIG"] = str(self._cluster.service_account_kubeconfig(namespace, account))
                continue
            for source in volume.get("projected", {}).get("sources", ()):
                for path, text in (await self._files(namespace, source)).items():
                    (folder / volume["name"] / path).write_text(localise(text))
        for source in container.get("envFrom", ()):
            env |= await self._secret(namespace, source["secretRef"]["name"])

        def expand(text):
            return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)

        for variable in container["env"]:
            env[variable["name"]] = localise(expand(await self._value(pod, variable)))
        program, *arguments = (localise(expand(word)) for word in container["command"])
        arguments += {"nats-server": ["--addr", address], "redis-server": ["--bind", address]}.get(
            program, []
        )
        command = [PROGRAMS.get(program, program), *arguments]
        return Server(folder, ["env", *command] if program.startswith("fabric-") else command, env=env)

    async def _value(self, pod, variable):
        source = variable.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            return (await self._secret(pod["metadata"]["namespace"], reference["name"]))[reference["key"]]
        return pod["metadata"]["name"] if source else variable["value"]

    async def _files(self, namespace, source):
        if "configMap" in source:
            return (await self._client.get(CONFIG_MAPS, source["configMap"]["name"], namespace))["data"]
        data = await self._secret(namespace, source["secret"]["name"])
        return {item["path"]: data[item["key"]] for item in source["secret"]["items"]}

    async def _secret(self, namespace, name):
        secret = await self._client.get(SECRETS, name, namespace)
        return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}

    async def _passes(self, name, container, probe):
        check = probe.get("httpGet") or probe["tcpSocket"]
        [port] = (each["containerPort"] for each in container["ports"] if each["name"] == check["port"])
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(self.address(name), port)
            with contextlib.closing(writer):
                if "path" not in check:
                    return True
                writer.write(f"GET {check['path']} HTTP/1.1\r\nHost: pod\r\n\r\n".encode())
                return b" 200 " in await reader.readline()
        return False

    async def _proxy(self, service):
        name, spec = service["metadata"]["name"], service["spec"]
        if name in self._proxies or spec["clusterIP"] == "None":
            return
        port = spec["ports"][0]["port"]

        async def copy(reader, writer):
            with contextlib.closing(writer):
                while data := await reader.read(65536):
                    writer.write(data)
                    await writer.drain()

        async def forward(reader, writer):
            pods = [pod for pod, labels in self._ready.items() if spec["selector"].items() <= labels.items()]
            with contextlib.closing(writer), contextlib.suppress(OSError, IndexError):
                from_pod, to_pod = await asyncio.open_connection(self.address(random.choice(pods)), port)
                await asyncio.gather(copy(reader, to_pod), copy(from_pod, writer))

        self._proxies[name] = await asyncio.start_server(forward, self.address(name), port)
