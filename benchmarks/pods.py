"""Jobs through a real Kubernetes control plane. A stand-in kubelet finishes each pod without a process."""

import asyncio
import json
import os

import psutil

from benchmarks.driver import attached
from benchmarks.figures import Figure, scaled
from benchmarks.meters import CpuMeter, processes
from fabric_jobs.executor.kubernetes.pod.layout import COLLECT
from fabric_jobs.storage import open_store
from fabric_jobs.storage.layout import Replica
from fabric_schemas.manifest import Receipt
from tests.support.kube import ControlPlane
from tests.support.kube_nodes import gpu, node
from tests.support.kube_site import Site
from tests.support.servers import S3, Registry

CONFIG = {"pools": [{"name": "a100", "slices": {"share": False}}]}
JOB = {"command": ["true"], "resources": {"gpu": 1}}


async def _finish(container):
    """Of all that a pod's containers do, only the receipt is needed."""
    if container["name"] == COLLECT:
        order = json.loads([*container["command"], *container.get("args", [])][-1].replace("$$", "$"))
        key = Replica(order["job"], order["run"], order["replica"]).receipt
        await asyncio.to_thread(open_store(order["store"]).write, key, Receipt().model_dump_json().encode())


async def measure(folder, scale):
    jobs = scaled(1000, scale)
    (folder / "cluster").mkdir()
    with (
        S3(folder / "s3") as s3,
        Registry(folder / "registry") as registry,
        ControlPlane(folder / "cluster") as cluster,
    ):
        site = Site(folder, cluster, s3, registry, config=CONFIG, teams=("default",), instead=_finish)
        with site.installed() as system, system:
            os.environ.update(s3.environment)
            site.add_nodes(*(node(f"a100-{number}", "a100", gpus=[gpu()] * 8) for number in range(16)))
            async with attached(system) as driver:
                await driver.run([JOB] * 5)
                servers = {
                    name: psutil.Process(one.pid) for name, one in (cluster.servers | {"s3": s3}).items()
                }
                meter = CpuMeter(processes(system) | servers)
                seconds = await driver.run([JOB] * jobs)
                yield Figure(f"{jobs:,} jobs, each a pod with a DRA claim", jobs / seconds, "a second")
                yield meter.per(jobs, "job")
