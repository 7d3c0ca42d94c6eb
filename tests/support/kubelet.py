"""A stand-in for the kubelets of a cluster: registers nodes, runs the pods bound to them, reports truly.

It lives on a thread of its own, so tests call it and block as they please.
"""

import asyncio
import contextlib
import ssl
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from fabric_jobs.kube import KubeClient, KubeUnreachableError, Mirror, key_of
from fabric_jobs.kube.objects import NODES, PODS, RESOURCE_SLICES
from tests.support.kube_pods import TICK_S, Pod, now


class Kubelet:
    def __init__(self, cluster, folder, *, instead=None, runs_pods=True):
        """With `instead`, no process is started: it is awaited with each container, which then succeeds."""
        # A pod's own paths are short, and a socket's must be.
        self._shortcut = TemporaryDirectory(dir="/tmp")
        self.folder = Path(self._shortcut.name, "pods")
        self.folder.symlink_to(folder)
        self.instead = instead
        self.pull_errors = {}
        """What the registry answers, by node and image name."""
        self.slow_to_start = set()
        """The containers, by name, that the runtime is still making."""
        self.driver = {}
        """The variables that put a stand-in GPU driver in a container that is given a fraction."""
        self.bound = []
        """Every pod that was ever bound here, as it first appeared."""
        self._cluster = cluster
        self._runs_pods = runs_pods
        self._nodes = set()
        self._lost = set()
        self._pods = {}
        self._tasks = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.call(self._start())
        return self

    def __exit__(self, *_):
        try:
            self.call(self._stop())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._shortcut.cleanup()

    def call(self, coroutine):
        """Run a request made with `self.client`, the cluster's administrator."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=240)

    def add(self, *nodes):
        """Register nodes, each given as a Node and its ResourceSlices."""

        async def add_all():
            await asyncio.gather(*(self._add(*node) for node in nodes))

        self.call(add_all())

    def lose(self, name):
        """Cut a node's power: its processes end, and nothing more is heard of them."""

        async def lose():
            self._lost.add(name)
            for uid, pod in self._pods.items():
                if pod.node == name:
                    self._tasks[uid].cancel()
            silent = {"type": "Ready", "status": "Unknown", "lastTransitionTime": now()}
            await self.client.patch(NODES, f"{name}/status", changes={"status": {"conditions": [silent]}})

        self.call(lose())

    def evict(self, name, message):
        """Evict a pod as under node pressure: with the least grace, and without deleting it."""
        [pod] = [pod for pod in self._pods.values() if pod.name == name]
        pod.eviction = {"reason": "Evicted", "message": message}
        self._loop.call_soon_threadsafe(pod.stopping.set)

    async def _start(self):
        self.client = KubeClient.connect(self._cluster.kubeconfig)
        self._port = 0
        self._server = None
        if hasattr(self._cluster, "certificate"):
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(self._cluster.certificate, self._cluster.private_key)
            app = web.Application()
            app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._serve_log)
            app.router.add_get("/exec/{namespace}/{pod}/{container}", self._serve_exec)
            self._server = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
            await self._server.setup()
            await web.TCPSite(self._server, "127.0.0.1", 0, ssl_context=tls).start()
            self._port = self._server.addresses[0][1]
        if self._runs_pods:
            mirror = Mirror(self.client, PODS, fields="spec.nodeName!=", on_change=self._pod_changed)
            self._tasks["watch"] = asyncio.create_task(mirror.run())

    async def _stop(self):
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        if self._server:
            await self._server.cleanup()
        await asyncio.gather(*(self.client.delete(NODES, name) for name in self._nodes))
        for resource in (RESOURCE_SLICES, PODS):
            ours = [
                item
                for item in await self.client.list(resource)
                if item["spec"].get("nodeName") in self._nodes
            ]
            await asyncio.gather(*(self._erase(resource, item) for item in ours))
        await self.client.close()

    async def _erase(self, resource, item):
        namespace, name = key_of(item)
        if item["metadata"].get("finalizers"):
            await self.client.patch(resource, name, namespace, changes={"metadata": {"finalizers": None}})
        await self.client.delete(resource, name, namespace, grace_s=0)

    async def _add(self, node, *slices):
        name = node["metadata"]["name"]
        self._nodes.add(name)
        for item in slices:
            await self.client.create(RESOURCE_SLICES, item)
        node["status"] |= {
            "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now()}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
        }
        await self.client.create(NODES, node)
        # Admission taints each new node as not ready, and the controller lifts that only every 5 s.
        await self.client.patch(NODES, name, changes={"spec": {"taints": node["spec"].get("taints")}})

    def _pod_changed(self, before, after):
        uid = (after or before)["metadata"]["uid"]
        node = (after or before)["spec"]["nodeName"]
        if node not in self._nodes or node in self._lost:
            return
        if after is None:
            self._pods.pop(uid, None)
            self._tasks[uid].cancel()
        elif uid in self._pods:
            self._pods[uid].update(after)
        else:
            self.bound.append(after)
            self._pods[uid] = Pod(self, after)
            self._tasks[uid] = asyncio.create_task(self._look_after(self._pods[uid]))

    async def _look_after(self, pod):
        async with asyncio.TaskGroup() as group:
            group.create_task(pod.run())
            finished = False
            while not finished:
                await pod.changed.wait()
                pod.changed.clear()
                finished = pod.finished
                if pod.stopping.is_set() and not finished:
                    continue  # nothing is heard of a pod while it is being stopped
                await self._insist(
                    self.client.patch,
                    PODS,
                    f"{pod.name}/status",
                    pod.namespace,
                    changes={"status": pod.status()},
                )
        while "deletionTimestamp" not in pod.manifest["metadata"]:  # noqa: ASYNC110
            await asyncio.sleep(TICK_S * 4)
        await self._insist(self.client.delete, PODS, pod.name, pod.namespace, grace_s=0)

    async def _insist(self, request, *arguments, **options):
        while True:
            with contextlib.suppress(KubeUnreachableError):
                return await request(*arguments, **options)
            await asyncio.sleep(0.5)

    def _container(self, request):
        namespace, name, wanted = request.match_info.values()
        [pod] = [pod for pod in self._pods.values() if (pod.namespace, pod.name) == (namespace, name)]
        [container] = [container for container in pod.init + pod.main if container.name == wanted]
        return container

    async def _serve_log(self, request):
        container, response = self._container(request), web.StreamResponse()
        if not container.log.exists():
            raise web.HTTPBadRequest(text="container is waiting to start")
        with container.log.open("rb") as log, contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while True:
                last = container.ended.is_set() or "follow" not in request.query
                await response.write(log.read())
                if last:
                    break
                await asyncio.sleep(TICK_S)
        return response

    async def _serve_exec(self, request):
        """As a runtime's streaming server does, to which the API server passes a WebSocket of version 4."""
        container, socket = self._container(request), web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        if "running" not in container.state:
            raise web.HTTPInternalServerError(text="container is not running")
        await socket.prepare(request)
        process = await container.execute(request.query.getall("command"))

        async def carry_output():
            with contextlib.suppress(ConnectionError):
                await socket.send_bytes(b"\1")
                while piece := await process.stdout.read(32 * 1024):
                    await socket.send_bytes(b"\1" + piece)
            await socket.close()

        output = asyncio.create_task(carry_output())
        try:
            with contextlib.suppress(ConnectionError):
                async for message in socket:
                    process.stdin.write(message.data[1:])
                    await process.stdin.drain()
        finally:
            process.stdin.close()  # a runtime does no more than this when its client goes
            output.cancel()
        return socket
