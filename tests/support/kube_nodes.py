"""Nodes and ResourceSlices as a kubelet, GPU feature discovery and the DRA drivers publish them."""

import secrets

from fabric_jobs.kube import Resource

NAMESPACES = Resource("v1", "namespaces")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "deviceclasses")
GPU_DRIVER, NIC_DRIVER = "gpu.nvidia.com", "dra.net"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


def device_classes():
    of_type = f"device.driver == '{GPU_DRIVER}' && device.attributes['{GPU_DRIVER}'].type == "
    expressions = {
        "gpu.nvidia.com": of_type + "'gpu'",
        "mig.nvidia.com": of_type + "'mig'",
        "gpu.amd.com": "device.driver == 'gpu.amd.com'",
        NIC_DRIVER: f"device.driver == '{NIC_DRIVER}'",
    }
    return [
        {"metadata": {"name": name}, "spec": {"selectors": [{"cel": {"expression": expression}}]}}
        for name, expression in expressions.items()
    ]


def gpu(product="NVIDIA A100-SXM4-80GB", memory="80Gi", root=None, numa=None, **strings):
    attributes = {
        name: {"string": value} for name, value in {"type": "gpu", "productName": product, **strings}.items()
    }
    attributes |= {"driverVersion": {"version": "615.20.3"}, "cudaDriverVersion": {"version": "13.4.0"}}
    return {"attributes": attributes | _position(root, numa), "capacity": {"memory": {"value": memory}}}


def mig(profile, parent, memory="10Gi", **fields):
    return gpu(memory=memory, type="mig", profile=profile, parentUUID=parent, **fields)


def nic(root=None, numa=None):
    return {"attributes": {"dra.net/rdma": {"bool": True}} | _position(root, numa)}


def _position(root, numa):
    return ({PCIE_ROOT: {"string": root}} if root else {}) | (
        {} if numa is None else {"dra.net/numaNode": {"int": numa}}
    )


def node(name, pool, *, gpus=(), nics=(), cpu="16", memory="64Gi", labels=(), taints=None, **allocatable):
    """A Node followed by its ResourceSlices. A GPU's UUID is GPU-<node>-<index>."""
    room = {"cpu": cpu, "memory": memory, "ephemeral-storage": "500Gi", "pods": "1000", **allocatable}
    marks = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "fabric.dev/pool": pool,
        **dict(labels),
    }
    system = {
        "kubeletVersion": "v1.34.1",
        "containerRuntimeVersion": "containerd://2.1.4",
        "architecture": "amd64",
    }
    cards = [
        each
        | {"name": f"gpu-{n}", "attributes": {"uuid": {"string": f"GPU-{name}-{n}"}} | each["attributes"]}
        for n, each in enumerate(gpus)
    ]
    ports = [each | {"name": f"nic-{n}"} for n, each in enumerate(nics)]
    return (
        {
            "metadata": {"name": name, "labels": marks},
            "spec": {"taints": taints} if taints else {},
            "status": {"capacity": room, "allocatable": room, "nodeInfo": system},
        },
        *(
            resource_slice(name, driver, devices)
            for driver, devices in ((GPU_DRIVER, cards), (NIC_DRIVER, ports))
            if devices
        ),
    )


def plugin_node(name, pool, count, *, product="NVIDIA-A100-SXM4-80GB", labels=(), **fields):
    """A node whose GPUs come from the device plugin."""
    discovered = {
        "gpu.product": product,
        "gpu.count": str(count),
        "gpu.memory": "81920",
        "cuda.driver-version.full": "615.20.03",
        "cuda.runtime-version.full": "13.4",
    }
    labels = {f"nvidia.com/{key}": value for key, value in discovered.items()} | dict(labels)
    return node(name, pool, labels=labels, **{"nvidia.com/gpu": str(count)} | fields)


def resource_slice(name, driver, devices):
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    return {
        "metadata": {"name": f"{name}-{driver}"},
        "spec": {"driver": driver, "nodeName": name, "pool": pool, "devices": devices},
    }


async def prepare_namespace(client, name=None, labels=None):
    """Make a namespace that takes pods and claims, and give its name."""
    name = name or f"test-{secrets.token_hex(4)}"
    await client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}})
    await client.ensure(SERVICE_ACCOUNTS, {"metadata": {"name": "default", "namespace": name}})
    for device_class in device_classes():
        await client.ensure(DEVICE_CLASSES, device_class)
    return name
