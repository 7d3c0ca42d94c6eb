"""What lies outside the log: processes on nodes, and a store. Both outlive any service."""

import asyncio
import hashlib
from dataclasses import dataclass, field

from fabric_jobs.executor.backend import Exit
from fabric_jobs.placement import cuda_probe
from fabric_jobs.storage import Entry, Missing, Store, Unavailable
from fabric_jobs.storage.layout import Replica
from fabric_schemas.events.machines import MACHINE_LABEL
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.manifest import File, Receipt
from fabric_schemas.reasons.executor import NodeLost, NonZeroExit
from fabric_schemas.records import Phase


class Disk:
    def __init__(self):
        self.files = {}
        self.is_down = False


class MemoryStore(Store):
    def __init__(self, disk, root):
        super().__init__(root)
        self._disk = disk

    @property
    def _files(self):
        if self._disk.is_down:
            raise Unavailable(self.root, "503")
        return self._disk.files

    def write(self, key, data, *, size_bytes=0):
        self._files[self.url(key)] = data if isinstance(data, bytes) else b"".join(data)

    def stream(self, key, offset=0):
        if self.url(key) not in self._files:
            raise Missing(self.url(key), "no such file")
        yield self._files[self.url(key)][offset:]

    def size(self, key):
        return len(self.read(key)) if self.url(key) in self._files else None

    def walk(self, prefix=""):
        found = [(url, data) for url, data in self._files.items() if url.startswith(f"{self.url(prefix)}/")]
        return iter([Entry(url.removeprefix(f"{self.root}/"), len(data)) for url, data in found])

    def delete(self, key):
        self._files.pop(self.url(key), None)

    def delete_tree(self, prefix):
        for entry in self.walk(prefix):
            self.delete(entry.key)


@dataclass
class Application:
    """All replicas of one run."""

    job: str
    run: int
    claim: object
    slots: tuple
    exit: Exit | None = None
    watchers: list = field(default_factory=list)


class Machines:
    """A job's command is `[seconds, exit code]`."""

    def __init__(self, scheduler, disk, nodes, on_start):
        self.nodes = {node.name: node for node in nodes}
        self.trouble = {}
        """By node: "gone", "unready", "bad_gpu" or "silent"."""
        self.applications = {}
        self.watchers = []
        self._scheduler, self._disk, self._on_start = scheduler, disk, on_start

    def start(self, assignment):
        job, run, spec = assignment.job.id, assignment.run, assignment.spec
        application = Application(job, run.number, spec.claim, run.slots)
        self._on_start(application)
        self.applications[job, run.number] = application
        seconds, exit_code = _probe(spec) if spec.claim.gpu_limit_bytes else map(float, spec.command)
        failure = Exit("failed", NonZeroExit(exit_code=int(exit_code)), int(exit_code))
        self._scheduler.after(
            seconds, self.end, application, failure if exit_code else Exit("completed", None, 0)
        )
        for node in run.nodes:
            if self.trouble.get(node) == "gone":
                self.lose_runs_on(node)
            elif self.trouble.get(node) == "silent":
                self._fail_on(node, application)
        return application

    def end(self, application, how):
        if application.exit is None:
            application.exit = how
            if how.ending != "lost":
                self._stage(application)
            _wake(application.watchers)

    def set_trouble(self, node, trouble):
        self.trouble[node] = trouble
        if trouble == "gone":
            self.lose_runs_on(node)
        for application in self.applications.values() if trouble == "silent" else ():
            self._fail_on(node, application)
        _wake(self.watchers)

    def _fail_on(self, node, application):
        """Half of a gang's failures do not say where they began."""
        if replicas := [index for index, slot in enumerate(application.slots) if slot.node == node]:
            replica = self._scheduler.random.choice([replicas[0], None])
            failure = Exit("failed", NonZeroExit(exit_code=134, replica=replica), 134)
            self._scheduler.after(self._scheduler.random.uniform(0, 0.3), self.end, application, failure)

    def upgrade(self, node):
        driver = f"{int(self.nodes[node].driver) + 1}"
        self.nodes[node] = self.nodes[node].model_copy(update={"driver": driver})
        _wake(self.watchers)

    def lose_runs_on(self, node):
        for application in self.applications.values():
            if any(slot.node == node for slot in application.slots):
                self.end(application, Exit("lost", NodeLost(node=node), bad_nodes=(node,)))

    def _stage(self, application):
        content = f"run {application.run}".encode()
        result = File(path="result", size_bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
        for index in range(len(application.slots)):
            replica = Replica(application.job, application.run, index)
            self._disk.files[f"store/{replica.outputs}/result"] = content
            receipt = Receipt(files=() if index else (result,))
            self._disk.files[f"store/{replica.receipt}"] = receipt.model_dump_json().encode()


def _probe(spec):
    is_over = int(spec.command[-1]) > spec.claim.gpu_limit_bytes
    return 0.3, cuda_probe.REFUSED if is_over else cuda_probe.ALLOCATED


def _wake(watchers):
    while watchers:
        watchers.pop()()


class Backend:
    """For the real reconciler. Like the real ones, it adopts what exists, and forgets it after its exit."""

    inside = None

    def __init__(self, service, machines, scheduler):
        self._service, self._machines, self._scheduler = service, machines, scheduler

    async def serve(self):
        while True:
            changed = asyncio.Event()
            self._machines.watchers.append(changed.set)
            while events := list(self._node_events()):
                await self._service.confirm_lease()
                await self._service.record(*events)
            await changed.wait()

    def _node_events(self):
        known = self._service.state.ledger.nodes
        for name, node in self._machines.nodes.items():
            trouble = self._machines.trouble.get(name)
            if trouble == "bad_gpu":
                first = node.gpus[0].model_copy(update={"healthy": False})
                node = node.model_copy(update={"gpus": (first, *node.gpus[1:])})
            if trouble == "gone":
                yield from [NodeRemoved(name=name)] if name in known else []
            elif name not in known or (known[name].node, known[name].ready) != (node, trouble != "unready"):
                yield NodeReported(node=node, ready=trouble != "unready")

    async def execute(self, assignment):
        assignment.report(Phase.PREPARING)
        await asyncio.sleep(self._scheduler.random.uniform(0, 0.3))
        await self._service.confirm_lease()
        application = self._machines.applications.get((assignment.job.id, assignment.run.number))
        if application is None:
            if assignment.stop.is_set():
                return Exit("stopped", left_nothing=True)
            application = self._machines.start(assignment)
        assignment.report(Phase.RUNNING)
        ended = asyncio.Event()
        application.watchers.append(ended.set)
        stopping = asyncio.create_task(self._stop_when_told(assignment, application))
        try:
            if application.exit is None:
                await ended.wait()
        finally:
            stopping.cancel()
        return application.exit

    async def _stop_when_told(self, assignment, application):
        await assignment.stop.wait()
        is_bought = any(node is None or MACHINE_LABEL in node.labels for node in assignment.nodes)
        grace_s = 0 if assignment.lost_node and is_bought else assignment.grace_ms / 1000
        self._scheduler.after(
            self._scheduler.random.uniform(0, grace_s), self._machines.end, application, Exit("stopped")
        )

    async def forget(self, assignment):
        self._machines.applications.pop((assignment.job.id, assignment.run.number), None)
